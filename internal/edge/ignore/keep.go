// Package ignore carries out a work's ignoreFields: it gives the fields that they select the cluster's own values.
package ignore

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	workv1 "open-cluster-management.io/api/work/v1"
)

// untouched says which object it is and who owns it, or is the API server's to set.
var untouched = [][]string{
	{"apiVersion"}, {"kind"}, {"status"},
	{"metadata", "name"}, {"metadata", "namespace"}, {"metadata", "uid"}, {"metadata", "ownerReferences"},
	{"metadata", "resourceVersion"}, {"metadata", "generation"}, {"metadata", "managedFields"},
	{"metadata", "creationTimestamp"}, {"metadata", "deletionTimestamp"}, {"metadata", "deletionGracePeriodSeconds"},
}

// mergeKeys tell the elements of a list apart, in order of preference.
var mergeKeys = []string{"name", "containerPort", "port", "mountPath", "devicePath", "ip", "topologyKey", "key", "type"}

// Keep changes wanted so that each field which rule selects has the value that it has in current, or is absent
// if current lacks it. A list element that is new to the cluster keeps its fields, as a new object does.
// A nil current only checks the rule. After an error wanted is unchanged.
func Keep(ctx context.Context, wanted, current map[string]any, rule workv1.IgnoreField) error {
	documents := []any{lineUp(wanted, wanted)}
	if current != nil {
		documents = append(documents, lineUp(wanted, current))
	}
	selected, err := selectFields(ctx, rule, documents)
	if err != nil || current == nil {
		return err
	}
	kept := selected.keep(wanted, current).(map[string]any)
	for _, field := range untouched {
		if value, found, _ := unstructured.NestedFieldNoCopy(wanted, field...); !found {
			unstructured.RemoveNestedField(kept, field...)
		} else if err := unstructured.SetNestedField(kept, value, field...); err != nil {
			return err
		}
	}
	clear(wanted)
	maps.Copy(wanted, kept)
	return nil
}

// A selection is a tree of selected fields. Its steps are map keys, and indexes into lists that are lined up.
type selection struct {
	whole bool
	below map[any]*selection
}

// keep returns wanted with current's values in the selected fields. Nil stands for a field that is absent.
func (s *selection) keep(wanted, current any) any {
	if s == nil {
		return wanted
	} else if s.whole {
		return runtime.DeepCopyJSONValue(current)
	}
	shape := wanted
	if shape == nil {
		shape = current
	}
	switch shape.(type) {
	case map[string]any:
		if kept := s.keepInMap(as[map[string]any](wanted), as[map[string]any](current)); wanted != nil || len(kept) > 0 {
			return kept
		}
	case []any:
		if kept := s.keepInList(as[[]any](wanted), as[[]any](current)); wanted != nil || len(kept) > 0 {
			return kept
		}
	}
	return wanted
}

func (s *selection) keepInMap(wanted, current map[string]any) map[string]any {
	kept := map[string]any{}
	maps.Copy(kept, wanted)
	for step, below := range s.below {
		if key, isKey := step.(string); isKey {
			if kept[key] = below.keep(wanted[key], current[key]); kept[key] == nil {
				delete(kept, key)
			}
		}
	}
	return kept
}

func (s *selection) keepInList(wanted, current []any) []any {
	kept := []any{}
	var origins []int // of each kept element, its index in current
	for i, at := range pair(wanted, current) {
		switch below := s.below[i]; {
		case i >= len(wanted):
			// An element that only the cluster has is taken whole or not at all. It keeps its place, or pods would restart.
			if below != nil && below.whole {
				place := len(origins)
				for place > 0 && (origins[place-1] > at || origins[place-1] < 0) {
					place--
				}
				kept, origins = slices.Insert(kept, place, below.keep(nil, current[at])), slices.Insert(origins, place, at)
			}
		case at >= 0:
			kept, origins = append(kept, below.keep(wanted[i], current[at])), append(origins, at)
		case below == nil || !below.whole:
			kept, origins = append(kept, wanted[i]), append(origins, at)
		}
	}
	return kept
}

// lineUp copies current for jq, with its lists in the order of wanted's, so that an index means the same element in both.
func lineUp(wanted, current any) any {
	switch current := current.(type) {
	case map[string]any:
		lined := make(map[string]any, len(current))
		for key, value := range current {
			lined[key] = lineUp(as[map[string]any](wanted)[key], value)
		}
		return lined
	case []any:
		wanted, lined := as[[]any](wanted), []any{}
		for i, at := range pair(wanted, current) {
			switch {
			case i >= len(wanted):
				lined = append(lined, lineUp(nil, current[at]))
			case at < 0:
				lined = append(lined, lineUp(nil, wanted[i]))
			default:
				lined = append(lined, lineUp(wanted[i], current[at]))
			}
		}
		return lined
	case int64:
		return int(current) // gojq has no int64
	default:
		return current
	}
}

// pair returns, for each element of wanted, its index in current or -1, and then the indexes of the rest of current.
func pair(wanted, current []any) []int {
	key := mergeKey(wanted, current)
	identity := func(list []any, i int) string {
		if key == "" {
			return fmt.Sprint(i)
		}
		return fmt.Sprint(as[map[string]any](list[i])[key])
	}
	unpaired := map[string][]int{}
	for i := range current {
		id := identity(current, i)
		unpaired[id] = append(unpaired[id], i)
	}
	var pairs []int
	for i := range wanted {
		at := -1
		if id := identity(wanted, i); len(unpaired[id]) > 0 {
			at, unpaired[id] = unpaired[id][0], unpaired[id][1:]
		}
		pairs = append(pairs, at)
	}
	return append(pairs, slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(unpaired))...)))...)
}

// mergeKey returns a key that all of wanted has, if possible one whose values do not repeat. It is empty if there is none.
func mergeKey(wanted, current []any) (best string) {
	for _, key := range mergeKeys {
		if slices.ContainsFunc(wanted, func(element any) bool { return as[map[string]any](element)[key] == nil }) {
			continue
		}
		if !repeats(wanted, key) && !repeats(current, key) {
			return key
		} else if best == "" {
			best = key
		}
	}
	return best
}

func repeats(list []any, key string) bool {
	seen := map[string]bool{}
	for _, element := range list {
		seen[fmt.Sprint(as[map[string]any](element)[key])] = true
	}
	return len(seen) < len(list)
}

// as returns the zero T for a value of another type.
func as[T any](value any) T {
	typed, _ := value.(T)
	return typed
}
