package testbed

import (
	"context"
	"fmt"
	"path"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Restore puts custom resources, Leases and Namespaces straight into the hub's etcd, as restoring
// a backup does. Unlike a create, that keeps their UIDs, generations, statuses and deletion timestamps.
func (h *Hub) Restore(ctx context.Context, objects []unstructured.Unstructured) error {
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{h.etcdURL}, Logger: zap.NewNop()})
	if err != nil {
		return err
	}
	defer etcd.Close()
	for _, object := range objects {
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		if h.Real && resource.Group == coordinationv1.GroupName {
			resource.Group = "" // a built-in kind is stored without its group
		}
		stored := object.DeepCopy()
		stored.SetResourceVersion("")
		data, err := stored.MarshalJSON()
		if err == nil {
			_, err = etcd.Put(ctx, path.Join("/registry", resource.Group, resource.Resource, object.GetNamespace(), object.GetName()), string(data))
		}
		if err != nil {
			return fmt.Errorf("restore %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}
