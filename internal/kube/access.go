package kube

import (
	"context"
	jsonv1 "encoding/json"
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
	reviews := resource(authorizationv1.GroupName, "v1", "selfsubjectaccessreviews", "SelfSubjectAccessReview")
	question, err := jsonv1.Marshal(authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: verb, Group: need.Resource.Group, Resource: need.Resource.Resource,
			Subresource: need.Subresource, Namespace: need.Namespace, Name: need.Name,
		},
	}})
	if err != nil {
		return false, err
	}
	reply, err := body(ctx, c.request(http.MethodPost, reviews, "").Body(question).Timeout(requestTimeout))
	if err != nil {
		return false, err
	}
	review, err := JSON[authorizationv1.SelfSubjectAccessReview](reply)
	return review.Status.Allowed, err
}
