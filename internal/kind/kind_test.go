package kind_test

import (
	"context"
	"strings"
	"testing"

	"github.com/ocm-mqtt-bridge/bridge/internal/kind"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

func TestAMissingResourceTurnsOffItsFeatureAndItsRights(t *testing.T) {
	get := []string{"get"}
	kinds := []kind.Kind{
		{Resource: kube.Works, Rights: []kube.Access{{Verbs: get}}},
		{Resource: kube.References, Need: kind.Optional, Feature: "templates", Rights: []kube.Access{{Verbs: get}}},
		{Resource: kube.Templates, Need: kind.Optional, Feature: "templates", Rights: []kube.Access{{Verbs: get}, {Resource: kube.Events, Verbs: get}}},
		{Resource: kube.Events, Need: kind.Incidental},
	}
	for missing, want := range map[kube.Resource]struct{ on, rights string }{
		kube.Profiles:   {"ManifestWork ReferenceWork ManifestWorkReplicaSet Event", "ManifestWork ReferenceWork ManifestWorkReplicaSet Event"},
		kube.References: {"ManifestWork Event", "ManifestWork ManifestWorkReplicaSet Event"},
		kube.Events:     {"ManifestWork ReferenceWork ManifestWorkReplicaSet", "ManifestWork ReferenceWork ManifestWorkReplicaSet"},
	} {
		survey, err := kind.Ask(t.Context(), func(_ context.Context, r kube.Resource) (bool, error) { return r != missing, nil }, kinds)
		if err != nil {
			t.Fatal(err)
		}
		var on, rights []string
		for _, declared := range kinds {
			if survey.On(declared.Resource) {
				on = append(on, declared.Resource.Kind)
			}
		}
		for _, right := range survey.Rights() {
			rights = append(rights, right.Resource.Kind)
		}
		if strings.Join(on, " ") != want.on || strings.Join(rights, " ") != want.rights {
			t.Errorf("without %s, %v are on with rights to %v, want %+v", missing, on, rights, want)
		}
	}
}
