package main

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

type (
	key    struct{ namespace, name string }
	fields = map[string]any
)

// object is the little that the benchmark reads of any kind. Decoding more would take CPU from the hub.
type object struct {
	Metadata struct {
		Namespace       string   `json:"namespace"`
		Name            string   `json:"name"`
		ResourceVersion string   `json:"resourceVersion"`
		Generation      int64    `json:"generation"`
		Finalizers      []string `json:"finalizers"`
	} `json:"metadata"`
	Status struct {
		Conditions         []metav1.Condition `json:"conditions"`
		TemplateGeneration int64              `json:"templateGeneration"`
		Key                string             `json:"key"` // of an EdgeIdentity
		Expires            time.Time          `json:"expires"`
		Version            struct {
			Kubernetes string `json:"kubernetes"`
		} `json:"version"`
		ResourceStatus struct {
			Manifests []struct {
				Feedback workv1.StatusFeedbackResult `json:"statusFeedback"`
			} `json:"manifests"`
		} `json:"resourceStatus"`
	} `json:"status"`
	gone bool // a view saw its deletion
}

// feedback returns the integers that a work's feedback rules gave.
func (o *object) feedback() (values []int64) {
	for _, m := range o.Status.ResourceStatus.Manifests {
		for _, v := range m.Feedback.Values {
			if v.Value.Integer != nil {
				values = append(values, *v.Value.Integer)
			}
		}
	}
	return values
}

func (o *object) key() key { return key{o.Metadata.Namespace, o.Metadata.Name} }

// apiClient is the bare client. It shares no code with the bridge's, which it is the yardstick for.
type apiClient struct {
	rest   rest.Interface
	writes atomic.Int64
}

func newAPIClient(config *rest.Config) (*apiClient, error) {
	config = rest.CopyConfig(config)
	config.DisableCompression = true
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &apiClient{rest: client.RESTClient()}, nil
}

func (c *apiClient) request(method string, r kube.Resource, namespace string) *rest.Request {
	request := c.rest.Verb(method)
	if r.Group != "" {
		request.AbsPath("apis", r.Group, r.Version)
	}
	return request.NamespaceIfScoped(namespace, namespace != "").Resource(r.Resource)
}

func (c *apiClient) write(ctx context.Context, request *rest.Request, contentType string, body fields) (*object, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	c.writes.Add(1)
	result := request.SetHeader("Content-Type", contentType).Body(data).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	reply, _ := result.Raw() // its error is the one above
	written := new(object)
	return written, json.Unmarshal(reply, written)
}

// identify completes body with its kind and name.
func identify(r kube.Resource, k key, body fields) fields {
	metadata, _ := body["metadata"].(fields)
	if metadata == nil {
		metadata = fields{}
	}
	metadata["name"] = k.name
	body["apiVersion"], body["kind"], body["metadata"] = r.APIVersion(), r.Kind, metadata
	return body
}

func (c *apiClient) create(ctx context.Context, r kube.Resource, k key, body fields) (*object, error) {
	return c.write(ctx, c.request(http.MethodPost, r, k.namespace), "application/json", identify(r, k, body))
}

func (c *apiClient) patch(ctx context.Context, r kube.Resource, k key, body fields) (*object, error) {
	return c.write(ctx, c.request(http.MethodPatch, r, k.namespace).Name(k.name), string(types.MergePatchType), body)
}

func (c *apiClient) delete(ctx context.Context, r kube.Resource, k key) error {
	c.writes.Add(1)
	return c.request(http.MethodDelete, r, k.namespace).Name(k.name).Do(ctx).Error()
}

// putStatus is the cheapest status write that keeps other tools' field ownership: a PUT without the spec.
func (c *apiClient) putStatus(ctx context.Context, r kube.Resource, o *object, status any) (*object, error) {
	body := identify(r, o.key(), fields{"metadata": fields{"resourceVersion": o.Metadata.ResourceVersion}, "status": status})
	request := c.request(http.MethodPut, r, o.Metadata.Namespace).Name(o.Metadata.Name).SubResource("status")
	return c.write(ctx, request, "application/json", body)
}

// each lists the objects of all namespaces, a page at a time.
func (c *apiClient) each(ctx context.Context, r kube.Resource, visit func(jsontext.Value) error) error {
	for next := ""; ; {
		data, err := c.request(http.MethodGet, r, "").Param("limit", "500").Param("continue", next).DoRaw(ctx)
		if err != nil {
			return err
		}
		var page struct {
			Metadata metav1.ListMeta  `json:"metadata"`
			Items    []jsontext.Value `json:"items"`
		}
		if err := json.Unmarshal(data, &page); err != nil {
			return err
		}
		for _, item := range page.Items {
			if err := visit(item); err != nil {
				return err
			}
		}
		if next = page.Metadata.Continue; next == "" {
			return nil
		}
	}
}
