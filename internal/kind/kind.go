// Package kind is how the bridge declares a kind of hub object. The checks at startup,
// ocm-bridge doctor and the choice of caches to run all follow from these declarations.
package kind

import (
	"cmp"
	"context"
	"slices"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// A Need says how much it matters that the hub serves a kind.
type Need int

// The needs.
const (
	Required   Need = iota // the bridge does not start without its CRD
	Optional               // a CRD that the operator can install to turn its feature on
	Incidental             // nothing to install: it is part of Kubernetes, or another version of a CRD
)

// A Kind is a resource that the bridge uses on the hub.
type Kind struct {
	Resource kube.Resource
	Need     Need
	// Feature names, in the plural, what is off without the resource. Kinds that share one are off together.
	Feature string
	// Rights are the least that the kind takes. One without a Resource is on the kind's own.
	Rights []kube.Access
}

// Rights returns every right that kinds take, on a hub that serves them all.
func Rights(kinds []Kind) (rights []kube.Access) {
	for _, kind := range kinds {
		for _, right := range kind.Rights {
			right.Resource = cmp.Or(right.Resource, kind.Resource)
			rights = append(rights, right)
		}
	}
	return rights
}

// A Survey is what one hub serves of the declared kinds.
type Survey struct {
	kinds  []Kind
	served map[kube.Resource]bool
}

// Ask finds out which of kinds are served. serves is the method of a kube.Client.
func Ask(ctx context.Context, serves func(context.Context, kube.Resource) (bool, error), kinds []Kind) (Survey, error) {
	survey := Survey{kinds, map[kube.Resource]bool{}}
	for _, kind := range kinds {
		served, err := serves(ctx, kind.Resource)
		if err != nil {
			return Survey{}, err
		}
		survey.served[kind.Resource] = served
	}
	return survey, nil
}

// Serves reports whether the hub has a declared resource.
func (s Survey) Serves(resource kube.Resource) bool { return s.served[resource] }

// Missing returns the kinds that the hub does not serve. Of several versions of one resource, it returns the first.
func (s Survey) Missing() (missing []Kind) {
	for _, kind := range s.kinds {
		sameResource := func(other Kind) bool { return other.Resource.GroupResource() == kind.Resource.GroupResource() }
		if !s.served[kind.Resource] && !slices.ContainsFunc(missing, sameResource) {
			missing = append(missing, kind)
		}
	}
	return missing
}

// On reports whether the hub serves resource, and all others that its feature takes.
func (s Survey) On(resource kube.Resource) bool {
	for _, kind := range s.kinds {
		if kind.Resource == resource && kind.Feature != "" &&
			slices.ContainsFunc(s.kinds, func(other Kind) bool { return other.Feature == kind.Feature && !s.served[other.Resource] }) {
			return false
		}
	}
	return s.served[resource]
}

// Rights returns the rights that the bridge needs on this hub.
func (s Survey) Rights() []kube.Access {
	return slices.DeleteFunc(Rights(s.kinds), func(right kube.Access) bool { return !s.served[right.Resource] })
}
