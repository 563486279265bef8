package registration

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
)

// edit writes the difference between a cached object and what decide makes of it,
// provided that the hub's object is still the same. decide returns nil to change
// nothing, and is not asked about an object that is gone.
func edit[T any, P object[T]](ctx context.Context, cache *kube.Cache[P], verb kube.Verb, namespace, name string, decide func(P) (P, error)) error {
	var failed error
	err := cache.Apply(ctx, namespace, name, func(held P) *kube.Write[P] {
		if held == nil {
			return nil
		}
		var wanted P
		if wanted, failed = decide(held); failed != nil || wanted == nil || equality.Semantic.DeepEqual(held, wanted) {
			return nil
		}
		// Without its version in the base, the patch carries it as a precondition.
		base := *held
		P(&base).SetResourceVersion("")
		var patch []byte
		if patch, failed = objects.MergePatch(P(&base), wanted); failed != nil {
			return nil
		}
		return &kube.Write[P]{Verb: verb, Body: json.RawMessage(patch)}
	})
	if failed != nil {
		return failed
	}
	return err
}

// create makes wanted, unless the cache already has an object of its name.
func create[T any, P object[T]](ctx context.Context, cache *kube.Cache[P], wanted P) error {
	return cache.Apply(ctx, wanted.GetNamespace(), wanted.GetName(), func(held P) *kube.Write[P] {
		if held != nil {
			return nil
		}
		return &kube.Write[P]{Verb: kube.Create, Body: wanted}
	})
}
