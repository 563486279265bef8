package engine

import (
	"github.com/ocm-mqtt-bridge/bridge/internal/hub/registration"
	"github.com/ocm-mqtt-bridge/bridge/internal/hub/works"
	"github.com/ocm-mqtt-bridge/bridge/internal/kind"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// Kinds returns every kind that a bridge uses on the hub.
func Kinds(config Config) []kind.Kind {
	kinds := registration.Kinds(config.Features)
	for _, declared := range workKinds(config.TemplateNamespaces) {
		kinds = append(kinds, declared.Kind)
	}
	if namespace := config.LeaderElectionNamespace; namespace != "" {
		kinds = append(kinds, kind.Kind{Resource: kube.Leases, Need: kind.Incidental, Rights: []kube.Access{
			{Namespace: namespace, Name: leaderLease(config.Source), Verbs: []string{"get", "update"}},
			{Namespace: namespace, Verbs: []string{"create"}},
		}})
	}
	return kinds
}

// Needs returns every right that a bridge uses, on a hub that has every kind.
func Needs(config Config) []kube.Access { return kind.Rights(Kinds(config)) }

// A workKind is a kind that the work service and fan-out share.
type workKind struct {
	kind.Kind
	caches func(*works.Caches) []kube.Runner // they run if the kind is on
}

func workKinds(templateNamespaces []string) []workKind {
	var templateRights, revisionRights []kube.Access
	for _, namespace := range templateNamespaces {
		templateRights = append(templateRights,
			kube.Access{Namespace: namespace, Verbs: []string{"get", "list", "watch", "patch"}},
			kube.Access{Namespace: namespace, Subresource: "status", Verbs: []string{"patch"}},
			kube.Access{Namespace: namespace, Resource: kube.Events, Verbs: []string{"create"}})
		revisionRights = append(revisionRights, kube.Access{Namespace: namespace, Verbs: []string{"get", "list", "watch", "create", "delete"}})
	}
	return []workKind{{
		Kind: kind.Kind{Resource: kube.Works, Need: kind.Required, Rights: []kube.Access{
			{Verbs: []string{"get", "list", "watch", "patch", "delete"}},
			{Subresource: "status", Verbs: []string{"update", "patch"}},
		}},
		caches: func(c *works.Caches) []kube.Runner { return []kube.Runner{c.Works} },
	}, {
		Kind: kind.Kind{Resource: kube.References, Need: kind.Optional, Feature: "templates", Rights: []kube.Access{
			{Verbs: []string{"get", "list", "watch", "patch", "create", "delete"}},
			{Subresource: "status", Verbs: []string{"update", "patch"}},
		}},
		caches: func(c *works.Caches) []kube.Runner { return []kube.Runner{c.References} },
	}, {
		Kind: kind.Kind{Resource: kube.Templates, Need: kind.Optional, Feature: "templates", Rights: templateRights},
		caches: func(c *works.Caches) (caches []kube.Runner) {
			for _, cache := range c.Templates {
				caches = append(caches, cache)
			}
			return caches
		},
	}, {
		Kind: kind.Kind{Resource: kube.Revisions, Need: kind.Incidental, Feature: "templates", Rights: revisionRights},
		caches: func(c *works.Caches) (caches []kube.Runner) {
			for _, cache := range c.Revisions {
				caches = append(caches, cache)
			}
			return caches
		},
	}}
}
