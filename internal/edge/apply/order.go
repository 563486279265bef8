package apply

import (
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// Resources are applied in waves, and removed in the opposite order.
const (
	foundations = iota // what other resources live in, or are instances of
	inputs             // what pods and bindings name
	wiring
	workloads
	customResources // their operators are among the workloads
	gates           // they would send the requests above to a server that is not running yet
	waves
)

var waveOfKind = map[string]int{
	"Namespace": foundations, "CustomResourceDefinition": foundations, "PriorityClass": foundations,
	"StorageClass": foundations, "RuntimeClass": foundations, "IngressClass": foundations,

	"ServiceAccount": inputs, "Secret": inputs, "ConfigMap": inputs, "PersistentVolume": inputs, "PersistentVolumeClaim": inputs,
	"Role": inputs, "ClusterRole": inputs, "ResourceQuota": inputs, "LimitRange": inputs, "NetworkPolicy": inputs,

	"RoleBinding": wiring, "ClusterRoleBinding": wiring, "Service": wiring,

	"APIService": gates, "MutatingWebhookConfiguration": gates, "ValidatingWebhookConfiguration": gates,
	"ValidatingAdmissionPolicyBinding": gates, "MutatingAdmissionPolicyBinding": gates,
}

// Wave returns the turn of a kind.
func Wave(group, kind string) int {
	if builtIn := !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io"); !builtIn {
		return customResources
	}
	if wave, special := waveOfKind[kind]; special {
		return wave
	}
	return workloads
}

// InWaves sorts items into the waves in which they are applied, leaving out the empty ones.
func InWaves[T any](items []T, wave func(T) int) [][]T {
	sorted := make([][]T, waves)
	for _, item := range items {
		sorted[wave(item)] = append(sorted[wave(item)], item)
	}
	return slices.DeleteFunc(sorted, func(wave []T) bool { return len(wave) == 0 })
}

// Together calls do for each item of a wave, a few at a time.
func Together[T any](wave []T, do func(T)) {
	var group errgroup.Group
	group.SetLimit(8)
	for _, item := range wave {
		group.Go(func() error {
			do(item)
			return nil
		})
	}
	_ = group.Wait()
}
