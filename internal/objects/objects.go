// Package objects is what the hub, the edge and the commands all know about hub objects:
// their shared names and limits, how to read one from an edge, and how to edit a copy. It does no I/O.
package objects

import (
	"cmp"
	jsonv1 "encoding/json"
	"slices"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// With returns a copy of finalizers that ends in name.
func With(finalizers []string, name string) []string {
	return append(Without(finalizers, name), name)
}

// Without returns a copy of finalizers that lacks name.
func Without(finalizers []string, name string) []string {
	return slices.DeleteFunc(slices.Clone(finalizers), func(finalizer string) bool { return finalizer == name })
}

// WithConditions returns a copy of conditions with updates set. Those whose status changes get the time now.
func WithConditions(conditions []metav1.Condition, now time.Time, updates ...metav1.Condition) []metav1.Condition {
	conditions = slices.Clone(conditions)
	for _, update := range updates {
		update.LastTransitionTime = metav1.NewTime(now).Rfc3339Copy()
		meta.SetStatusCondition(&conditions, update)
	}
	return conditions
}

// Stamped returns the condition to store: stored itself if it already says what want does.
func Stamped(want, stored *metav1.Condition, generation int64, now metav1.Time) *metav1.Condition {
	if want == nil {
		return nil
	}
	stamped := *want
	stamped.ObservedGeneration, stamped.LastTransitionTime = generation, now
	if stored != nil {
		if stamped.LastTransitionTime = stored.LastTransitionTime; stamped == *stored {
			return stored
		}
	}
	return &stamped
}

// Storable refuses the years around 0 and 9999, which Go writes in a form that it cannot read back.
func Storable(t metav1.Time) bool { return t.UTC().Year() >= 1 && t.UTC().Year() <= 9000 }

// MergePatch returns the JSON merge patch that turns from into to. Unlike a
// whole object, it leaves alone the fields that this build does not know.
func MergePatch[T any](from, to T) ([]byte, error) {
	before, errBefore := jsonv1.Marshal(from)
	after, errAfter := jsonv1.Marshal(to)
	if err := cmp.Or(errBefore, errAfter); err != nil {
		return nil, err
	}
	return jsonpatch.CreateMergePatch(before, after)
}

// ApplyMergePatch returns a patched copy of value.
func ApplyMergePatch[T any](value T, patch []byte) (patched T, err error) {
	document, err := jsonv1.Marshal(value)
	if err == nil {
		document, err = jsonpatch.MergePatch(document, patch)
	}
	if err == nil {
		err = jsonv1.Unmarshal(document, &patched)
	}
	return patched, err
}
