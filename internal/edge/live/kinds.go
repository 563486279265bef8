package live

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// ErrNoKind means that the cluster does not serve a kind.
var ErrNoKind = errors.New("the cluster has no such kind")

// A Kind is a kind of object that the cluster serves, in one version.
type Kind struct {
	kube.Resource
	Namespaced bool
}

type kindKey struct {
	version schema.GroupVersion
	name    string
}

// Kind finds a kind by its name or by its plural. It asks the cluster about one API version at
// a time, and only for what it does not know, so an aggregated API that is down harms no other.
func (c *Cluster) Kind(ctx context.Context, version schema.GroupVersion, name string) (Kind, error) {
	if kind, known := c.kinds.Load(kindKey{version, name}); known {
		return kind.(Kind), nil
	}
	_, err, _ := c.discovering.Do(version.String(), func() (any, error) { return nil, c.discover(ctx, version) })
	if kind, known := c.kinds.Load(kindKey{version, name}); known {
		return kind.(Kind), nil
	}
	if err == nil || apierrors.IsNotFound(err) {
		return Kind{}, fmt.Errorf("%w: %s in %s", ErrNoKind, name, version)
	}
	return Kind{}, fmt.Errorf("asking for the kinds in %s: %w", version, err)
}

func (c *Cluster) discover(ctx context.Context, version schema.GroupVersion) error {
	resources, err := c.client.Resources(ctx, version)
	for _, served := range resources {
		if !strings.Contains(served.Name, "/") {
			kind := Kind{kube.Resource{GroupVersionResource: version.WithResource(served.Name), Kind: served.Kind}, served.Namespaced}
			c.kinds.Store(kindKey{version, served.Kind}, kind)
			c.kinds.Store(kindKey{version, served.Name}, kind)
		}
	}
	return err
}

// KindInAnyVersion is Kind for an object that was applied long ago, in a version that may have been removed since.
func (c *Cluster) KindInAnyVersion(ctx context.Context, version schema.GroupVersion, name string) (Kind, error) {
	kind, err := c.Kind(ctx, version, name)
	if !errors.Is(err, ErrNoKind) || version.Group == "" {
		return kind, err
	}
	reply, groupErr := c.client.Raw(ctx, "/apis/"+version.Group)
	if apierrors.IsNotFound(groupErr) {
		return kind, err
	} else if groupErr != nil {
		return kind, groupErr
	}
	group, groupErr := kube.JSON[metav1.APIGroup](reply)
	for _, served := range group.Versions {
		if kind, err = c.Kind(ctx, schema.GroupVersion{Group: version.Group, Version: served.Version}, name); !errors.Is(err, ErrNoKind) {
			break
		}
	}
	return kind, errors.Join(err, groupErr)
}

// ForgetKind makes the next use of a kind ask the cluster again, after a request for it found nothing.
func (c *Cluster) ForgetKind(kind Kind) {
	c.kinds.Delete(kindKey{kind.GroupVersion(), kind.Kind})
	c.kinds.Delete(kindKey{kind.GroupVersion(), kind.Resource.Resource})
}
