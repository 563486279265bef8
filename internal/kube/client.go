// Package kube reads and writes the hub's API: caches that decode straight into
// the caller's types, and the one writer that turns decisions into requests.
package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/ocm-mqtt-bridge/bridge/pkg/metrics"
)

// A Client speaks JSON to the hub, whatever the kind.
type Client struct {
	// Fence, if set before the first write, is asked before each. An error stops it.
	Fence func() error

	rest    *rest.RESTClient
	lanes   lanes
	probes  singleflight.Group
	metrics *metrics.Metrics
	log     *slog.Logger
}

// NewClient returns a client that limits its concurrent writes by how the hub copes, not by a fixed rate.
func NewClient(config *rest.Config, m *metrics.Metrics, log *slog.Logger) (*Client, error) {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	c := &Client{lanes: lanes{newLane(), newLane(), newLane()}, metrics: m, log: log}

	config = rest.CopyConfig(config)
	config.QPS = -1
	config.UserAgent = "ocm-mqtt-bridge"
	config.WarningHandlerWithContext = rest.NoWarnings{} // about API versions, which a user cannot change; one comes with every reply
	config.DisableCompression = true                     // the hub's CPU is the limit, not the link to it
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return timed{next, c.responsive} })
	var err error
	if c.rest, err = rest.UnversionedRESTClientFor(config); err != nil {
		return nil, err
	}
	m.Observe("hub_write_concurrency", "Concurrent hub writes allowed now, besides those for leases and clusters. It falls when the hub is slow or says 429.", nil,
		func() float64 { return float64(c.lanes.bulk.current()) })
	return c, nil
}

func (c *Client) request(method string, r Resource, namespace string) *rest.Request {
	return c.rest.Verb(method).AbsPath(r.root()).NamespaceIfScoped(namespace, namespace != "").Resource(r.Resource)
}

// body runs a request. Unlike Result.Raw, it returns the hub's own reason for a failure.
func body(ctx context.Context, request *rest.Request) ([]byte, error) {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Raw()
}

// Get returns the JSON of one object, read from the hub now.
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

// Serves reports whether the hub has the resource.
func (c *Client) Serves(ctx context.Context, r Resource) (bool, error) {
	reply, err := body(ctx, c.rest.Get().AbsPath(r.root()).Timeout(requestTimeout))
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	var list metav1.APIResourceList
	if err := json.Unmarshal(reply, &list); err != nil {
		return false, fmt.Errorf("reading the hub's resources in %s: %w", r.APIVersion(), err)
	}
	return slices.ContainsFunc(list.APIResources, func(served metav1.APIResource) bool { return served.Name == r.Resource }), nil
}

// JSON decodes an object into its Kubernetes type. It is the usual Source.Decode.
func JSON[T any](data []byte) (*T, error) {
	object := new(T)
	return object, json.Unmarshal(data, object)
}
