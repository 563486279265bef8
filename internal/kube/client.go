// Package kube reads and writes a Kubernetes API, be it the hub's or an edge's: caches that
// decode straight into the caller's types, and the one writer that turns decisions into requests.
package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

const requestTimeout = 30 * time.Second

// A Client speaks JSON to an API server, whatever the kind.
type Client struct {
	// AroundWrite makes each write by calling send, and may delay or refuse it. Replace it only before the first write.
	AroundWrite func(ctx context.Context, to Target, send func(context.Context) error) error

	rest *rest.RESTClient
	log  *slog.Logger
}

// NewClient returns a client without a rate limit.
func NewClient(config *rest.Config, log *slog.Logger) (*Client, error) {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})

	config = rest.CopyConfig(config)
	config.QPS = -1
	config.UserAgent = "ocm-mqtt-bridge"
	config.WarningHandlerWithContext = rest.NoWarnings{} // about API versions, which a user cannot change; one comes with every reply
	config.DisableCompression = true                     // the server's CPU is the limit, not the link to it
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, err
	}
	atOnce := func(ctx context.Context, _ Target, send func(context.Context) error) error { return send(ctx) }
	return &Client{AroundWrite: atOnce, rest: client, log: log}, nil
}

func (c *Client) request(method string, r Resource, namespace string) *rest.Request {
	return c.rest.Verb(method).AbsPath(r.root()).NamespaceIfScoped(namespace, namespace != "").Resource(r.Resource)
}

// body runs a request. Unlike Result.Raw, it returns the server's own reason for a failure.
func body(ctx context.Context, request *rest.Request) ([]byte, error) {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Raw()
}

// Get returns the JSON of one object, read from the server now.
func (c *Client) Get(ctx context.Context, r Resource, namespace, name string) ([]byte, error) {
	return body(ctx, c.request(http.MethodGet, r, namespace).Name(name).Timeout(requestTimeout))
}

// Ready fails while the API server is out of reach or still starting.
func (c *Client) Ready(ctx context.Context) error {
	_, err := c.Raw(ctx, "/readyz")
	if apierrors.IsInternalError(err) {
		return errors.New("the API server is not ready")
	}
	return err
}

// Raw returns what the API server answers to a GET of path.
func (c *Client) Raw(ctx context.Context, path string) ([]byte, error) {
	return body(ctx, c.rest.Get().AbsPath(path).Timeout(requestTimeout))
}

// Resources returns what the server has in one API version. The error is NotFound if it lacks that version.
func (c *Client) Resources(ctx context.Context, version schema.GroupVersion) ([]metav1.APIResource, error) {
	reply, err := c.Raw(ctx, Resource{GroupVersionResource: version.WithResource("")}.root())
	if err != nil {
		return nil, err
	}
	list, err := JSON[metav1.APIResourceList](reply)
	if err != nil {
		return nil, fmt.Errorf("reading the API server's resources in %s: %w", version, err)
	}
	return list.APIResources, nil
}

// Serves reports whether the server has the resource.
func (c *Client) Serves(ctx context.Context, r Resource) (bool, error) {
	resources, err := c.Resources(ctx, r.GroupVersion())
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return slices.ContainsFunc(resources, func(served metav1.APIResource) bool { return served.Name == r.Resource }), err
}

// JSON decodes an object into its Kubernetes type. It is the usual Source.Decode.
func JSON[T any](data []byte) (*T, error) {
	object := new(T)
	return object, json.Unmarshal(data, object)
}
