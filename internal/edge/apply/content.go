package apply

import (
	"context"
	"encoding/base64"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/ignore"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/live"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// digestPrefix tells our value of the hash annotation from that of OCM's agent.
const digestPrefix = "sha256-"

// content returns the manifest as it is sent. What only the cluster can set is left out, so that an exported object works too.
func (m *Manifest) content(ref live.Ref) (*unstructured.Unstructured, error) {
	content := &unstructured.Unstructured{}
	if err := kubejson.Unmarshal(m.json, &content.Object); err != nil {
		return nil, err
	}
	delete(content.Object, "status")
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "selfLink"} {
		unstructured.RemoveNestedField(content.Object, "metadata", field)
	}
	content.SetNamespace(ref.Namespace)
	if ref.Kind.String() == "clusterroles.rbac.authorization.k8s.io" && content.Object["aggregationRule"] != nil {
		delete(content.Object, "rules") // a controller fills them in
	}
	if ref.Kind.Resource == kube.Secrets {
		return content, encodeStringData(content.Object)
	}
	return content, nil
}

// encodeStringData does what the API server would. Left to it, we would own no key of data, and could neither remove nor repair one.
func encodeStringData(secret map[string]any) error {
	if secret["stringData"] == nil {
		return nil
	}
	plain, isMap := secret["stringData"].(map[string]any)
	if !isMap {
		return fmt.Errorf("stringData is a %T, and must be a map", secret["stringData"])
	}
	encoded := map[string]any{}
	for key, value := range plain {
		text, isText := value.(string)
		if !isText {
			return fmt.Errorf("stringData.%s is not a string: put it in quotes", key)
		}
		encoded[key] = base64.StdEncoding.EncodeToString([]byte(text))
	}
	delete(secret, "stringData")
	overlay(secret, map[string]any{"data": encoded})
	return nil
}

// wanted is content with the cluster's own values in the fields that the manifest's config ignores.
func (m *Manifest) wanted(ctx context.Context, r *resource) (*unstructured.Unstructured, error) {
	wanted, err := m.content(r.ref)
	rules := m.Settings(r.ref).ignoreFields
	if err != nil || len(rules) == 0 {
		return wanted, err
	}
	const key = workv1.ManifestConfigSpecHashAnnotationKey
	stamp := r.meta().Annotations[key]
	edited := strings.HasPrefix(stamp, digestPrefix) && stamp != digestPrefix+m.Digest
	for _, rule := range rules {
		var current map[string]any // nil only checks the rule
		if r.current != nil && (rule.Condition != workv1.IgnoreFieldsConditionOnSpokeChange || !edited) {
			current = r.current.Content().Object
		}
		if err := ignore.Keep(ctx, wanted.Object, current, rule); err != nil {
			return nil, Failure{workv1.AppliedManifestSSAIgnoreFieldError, err}
		}
	}
	overlay(wanted.Object, map[string]any{"metadata": map[string]any{"annotations": map[string]any{key: digestPrefix + m.Digest}}})
	return wanted, nil
}

// combine returns what m's field manager should apply. Works that share a manager would remove each
// other's fields, so it is all of their manifests, and the newest spec wins where they differ.
// It is nil if a newer manifest is in another API version. overriddenBy is set if not all of m is in it.
func (a *Applier) combine(ctx context.Context, r *resource, m *Manifest) (combined *unstructured.Unstructured, overriddenBy *Manifest, err error) {
	own, err := m.wanted(ctx, r)
	if err != nil {
		return nil, nil, err
	}
	sharers := slices.DeleteFunc(a.claims.on(r.ref), func(other *Manifest) bool {
		settings := other.Settings(r.ref)
		return other != m && (!settings.updates() || settings.manager != m.Settings(r.ref).manager || !a.mayWrite(ctx, other, r))
	})
	if len(sharers) <= 1 {
		return own, nil, nil
	}
	if newest := sharers[len(sharers)-1]; newest.Version != m.Version {
		return nil, newest, nil
	}
	combined = &unstructured.Unstructured{Object: map[string]any{}}
	for i, other := range sharers {
		part, err := other.wanted(ctx, r)
		if err != nil || other.Version != m.Version {
			continue // its own work reports that
		}
		overlay(combined.Object, part.Object)
		if overriddenBy == nil && i > slices.Index(sharers, m) && !contains(combined.Object, own.Object) {
			overriddenBy = other
		}
	}
	return combined, overriddenBy, nil
}

// overlay merges maps key by key. Anything else, a list too, replaces what is under it.
func overlay(base, top map[string]any) {
	for key, value := range top {
		under, underIsMap := base[key].(map[string]any)
		if over, overIsMap := value.(map[string]any); underIsMap && overIsMap {
			overlay(under, over)
		} else if _, present := base[key]; value != nil || !present {
			base[key] = runtime.DeepCopyJSONValue(value)
		}
	}
}

// contains reports whether whole has every value that part sets.
func contains(whole, part map[string]any) bool {
	for key, value := range part {
		inner, wholeIsMap := whole[key].(map[string]any)
		if wanted, partIsMap := value.(map[string]any); wholeIsMap && partIsMap {
			if !contains(inner, wanted) {
				return false
			}
		} else if value != nil && key != workv1.ManifestConfigSpecHashAnnotationKey && !reflect.DeepEqual(whole[key], value) {
			return false
		}
	}
	return true
}
