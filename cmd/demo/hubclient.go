package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/ocm-mqtt-bridge/bridge/examples"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// hubClient does what a user would do with kubectl.
type hubClient struct{ rest rest.Interface }

func at(request *rest.Request, r kube.Resource, namespace string) *rest.Request {
	return request.AbsPath("apis", r.Group, r.Version).NamespaceIfScoped(namespace, namespace != "").Resource(r.Resource)
}

// apply applies a file of examples/ after replacing old text with new, pair by pair.
func (c hubClient) apply(ctx context.Context, r kube.Resource, file string, oldNew ...string) error {
	text, err := examples.FS.ReadFile(file)
	if err != nil {
		return err
	}
	text = []byte(strings.NewReplacer(oldNew...).Replace(string(text)))
	var object metav1.PartialObjectMetadata
	if err := yaml.Unmarshal(text, &object); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	// As kubectl's manager, so that a user's own `kubectl apply --server-side` meets no conflict.
	return at(c.rest.Patch(types.ApplyPatchType), r, object.Namespace).Name(object.Name).
		Param("fieldManager", "kubectl").Param("force", "true").Body(text).Do(ctx).Error()
}

// accept creates a cluster, or accepts one that has asked to join.
func (c hubClient) accept(ctx context.Context, cluster string) error {
	return c.apply(ctx, kube.Clusters, "cluster.yaml", "edge-1", cluster, "env: prod", "env: "+envs[cluster])
}

func (c hubClient) delete(ctx context.Context, r kube.Resource, namespace, name string) error {
	return at(c.rest.Delete(), r, namespace).Name(name).Do(ctx).Error()
}

// hubObject is what the table shows of a cluster, a work or a reference.
type hubObject struct {
	metav1.ObjectMeta `json:"metadata"`

	Kind   string
	Spec   struct{ HubAcceptsClient bool }
	Status struct {
		Conditions         []metav1.Condition
		TemplateGeneration int64
	}
}

func (c hubClient) list(ctx context.Context, r kube.Resource) ([]hubObject, error) {
	data, err := at(c.rest.Get(), r, "").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var list struct{ Items []hubObject }
	err = json.Unmarshal(data, &list)
	return list.Items, err
}
