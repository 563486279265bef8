package kube

import (
	"cmp"
	"context"
	jsonv1 "encoding/json"
	"net/url"

	authenticationv1 "k8s.io/api/authentication/v1"
)

// A Request is any call about one object or a collection, for what Write cannot say.
type Request struct {
	Method          string
	Resource        Resource
	Namespace, Name string
	Query           url.Values
	ContentType     string // JSON if empty
	Body            any    // encoded as JSON
	As              string // a user to impersonate
}

// Do makes a request and returns the reply. It does not pass AroundWrite.
func (c *Client) Do(ctx context.Context, r Request) ([]byte, error) {
	encoded, err := jsonv1.Marshal(r.Body)
	if err != nil {
		return nil, err
	}
	request := c.request(r.Method, r.Resource, r.Namespace).Body(encoded).Timeout(requestTimeout).
		SetHeader("Content-Type", cmp.Or(r.ContentType, "application/json"))
	if r.Name != "" {
		request.Name(r.Name)
	}
	for key := range r.Query {
		request.Param(key, r.Query.Get(key))
	}
	if r.As != "" {
		request.SetHeader(authenticationv1.ImpersonateUserHeader, r.As)
	}
	return body(ctx, request)
}
