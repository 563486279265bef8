package apply

import (
	"cmp"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/live"
)

// claims has the manifests of every live work by the resource that they name. A
// work claims its resources as soon as it arrives, before the cluster has said which kinds have namespaces.
type claims struct {
	mu        sync.RWMutex
	specs     map[string]*Spec
	manifests map[claimKey]map[string][]*Manifest // by namespace
}

type claimKey struct{ group, kind, name string }

func (m *Manifest) claimKey() (claimKey, string) {
	return claimKey{m.Group, m.Kind, m.Name}, cmp.Or(m.Namespace, metav1.NamespaceDefault)
}

// set replaces a work's claims, or drops them if spec is nil. It returns the other works that share a resource with it.
func (c *claims) set(work string, spec *Spec) (sharers []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.specs[work]; old != nil {
		for _, m := range old.Manifests {
			key, namespace := m.claimKey()
			rest := slices.DeleteFunc(slices.Clone(c.manifests[key][namespace]), func(other *Manifest) bool { return other == m })
			if c.manifests[key][namespace] = rest; len(rest) == 0 {
				delete(c.manifests[key], namespace)
			}
			if len(c.manifests[key]) == 0 {
				delete(c.manifests, key)
			}
			for _, other := range rest {
				sharers = append(sharers, other.spec.Work)
			}
		}
	}
	if delete(c.specs, work); spec == nil {
		return sharers
	}
	c.specs[work] = spec
	for _, m := range spec.Manifests {
		key, namespace := m.claimKey()
		if c.manifests[key] == nil {
			c.manifests[key] = map[string][]*Manifest{}
		}
		for _, other := range c.manifests[key][namespace] {
			sharers = append(sharers, other.spec.Work)
		}
		c.manifests[key][namespace] = append(c.manifests[key][namespace], m)
	}
	return sharers
}

// on returns the manifests of a resource, from the oldest spec to the newest.
func (c *claims) on(ref live.Ref) (manifests []*Manifest) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	byNamespace := c.manifests[claimKey{ref.Kind.Group, ref.Kind.Kind, ref.Name}]
	if ref.Kind.Namespaced {
		manifests = slices.Clone(byNamespace[ref.Namespace])
	} else {
		for _, some := range byNamespace {
			manifests = append(manifests, some...)
		}
	}
	slices.SortFunc(manifests, func(a, b *Manifest) int {
		return cmp.Or(cmp.Compare(a.spec.serial, b.spec.serial), cmp.Compare(a.spec.Work, b.spec.Work), cmp.Compare(a.Ordinal, b.Ordinal))
	})
	return manifests
}

// first returns the manifest that matches, of the work that comes first by name, or nil.
func (c *claims) first(match func(*Manifest) bool) (found *Manifest) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for work, spec := range c.specs {
		if found == nil || work < found.spec.Work {
			if i := slices.IndexFunc(spec.Manifests, match); i >= 0 {
				found = spec.Manifests[i]
			}
		}
	}
	return found
}
