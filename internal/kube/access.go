package kube

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// An Access is a set of rights that the bridge needs on one resource.
type Access struct {
	Resource    Resource
	Subresource string
	Namespace   string // empty for all
	Name        string // empty for all
	Verbs       []string
}

func (a Access) String() string {
	target := a.Resource.String()
	if a.Subresource != "" {
		target += "/" + a.Subresource
	}
	if a.Name != "" {
		target += " named " + a.Name
	}
	if a.Namespace != "" {
		target += " in namespace " + a.Namespace
	}
	return strings.Join(a.Verbs, ", ") + " " + target
}

// Denied returns the part of needs that our identity lacks. A hub without
// access reviews, such as one that serves only custom resources, denies nothing.
func (c *Client) Denied(ctx context.Context, needs []Access) ([]Access, error) {
	var denied []Access
	for _, need := range needs {
		lacking := need
		lacking.Verbs = nil
		for _, verb := range need.Verbs {
			allowed, err := c.allowed(ctx, need, verb)
			if apierrors.IsNotFound(err) {
				return nil, nil
			} else if err != nil {
				return nil, fmt.Errorf("checking permissions: %w", err)
			}
			if !allowed {
				lacking.Verbs = append(lacking.Verbs, verb)
			}
		}
		if len(lacking.Verbs) > 0 {
			denied = append(denied, lacking)
		}
	}
	return denied, nil
}

func (c *Client) allowed(ctx context.Context, need Access, verb string) (bool, error) {
	return c.review(ctx, "selfsubjectaccessreviews", authorizationv1.SubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: verb, Group: need.Resource.Group, Resource: need.Resource.Resource,
			Subresource: need.Subresource, Namespace: need.Namespace, Name: need.Name,
		},
	})
}

// Allows reports whether another user may do something.
func (c *Client) Allows(ctx context.Context, user string, groups []string, what authorizationv1.ResourceAttributes) (bool, error) {
	return c.review(ctx, "subjectaccessreviews", authorizationv1.SubjectAccessReviewSpec{User: user, Groups: groups, ResourceAttributes: &what})
}

func (c *Client) review(ctx context.Context, plural string, spec authorizationv1.SubjectAccessReviewSpec) (bool, error) {
	reply, err := c.Do(ctx, Request{
		Method: http.MethodPost, Resource: resource(authorizationv1.GroupName, "v1", plural, ""), Body: map[string]any{"spec": spec},
	})
	if err != nil {
		return false, err
	}
	review, err := JSON[authorizationv1.SubjectAccessReview](reply)
	return review.Status.Allowed, err
}
