package e2e

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	inventory "sigs.k8s.io/cluster-inventory-api/apis/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/profile"
)

type clusterProfile = inventory.ClusterProfile

// Every test's bridge keeps its profiles in the default namespace, so they all share it.
const profileNamespace = "bridge-inventory"

func (f *fleet) profiles(namespace string) dynamic.ResourceInterface {
	config := rest.CopyConfig(f.hub.Config)
	config.WarningHandlerWithContext = rest.NoWarnings{}
	return dynamic.NewForConfigOrDie(config).Resource(inventory.GroupVersion.WithResource("clusterprofiles")).Namespace(namespace)
}

func (m member) awaitProfile(what string, check func(*clusterProfile) error) (profile *clusterProfile) {
	m.f.t.Helper()
	eventually(m.f.t, "of the ClusterProfile, "+what, func() error {
		object, err := m.f.profiles(profileNamespace).Get(m.f.ctx, m.name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		data, _ := object.MarshalJSON()
		profile = new(clusterProfile)
		must(m.f.t, json.Unmarshal(data, profile))
		return check(profile)
	})
	return profile
}

func (m member) noProfile() error {
	_, err := m.f.profiles(profileNamespace).Get(m.f.ctx, m.name, metav1.GetOptions{})
	return expect(apierrors.IsNotFound(err), "getting the profile gives %v", err)
}

func profileHealthy(status metav1.ConditionStatus) func(*clusterProfile) error {
	return func(p *clusterProfile) error {
		return conditionIs(p.Status.Conditions, inventory.ClusterConditionControlPlaneHealthy, status)
	}
}

func profileOf(source string) func(*clusterProfile) error {
	return func(p *clusterProfile) error {
		return expect(p.Labels[v1alpha1.SourceLabel] == source, "its labels are %v", p.Labels)
	}
}

func TestAServedClusterHasAProfileThatIsRepaired(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	pending, m := f.newMember(), f.addMember(60)
	pending.startLibrary()
	pending.get()
	f.patchCluster(m.name, `{"metadata":{"labels":{"cluster.open-cluster-management.io/clusterset":"shops"}}}`)
	must(t, m.startLibrary().SetStatus(clusterv1.ManagedClusterStatus{
		Version:       clusterv1.ManagedClusterVersion{Kubernetes: "v1.34.3"},
		ClusterClaims: []clusterv1.ManagedClusterClaim{{Name: "region", Value: "north"}},
	}))
	right := func(p *clusterProfile) error {
		return errors.Join(profileHealthy("True")(p), conditionIs(p.Status.Conditions, "Joined", "True"), profileOf(f.source)(p),
			expect(p.Spec.DisplayName == m.name && p.Spec.ClusterManager.Name == profile.Manager &&
				p.Labels[inventory.LabelClusterManagerKey] == profile.Manager && p.Labels[inventory.LabelClusterSetKey] == "shops" &&
				p.Status.Version.Kubernetes == "v1.34.3" && slices.Equal(p.Status.Properties, []inventory.Property{{Name: "region", Value: "north"}}), "it is %+v", p))
	}
	m.awaitProfile("it is right", right)
	must(t, pending.noProfile())
	if f.hub.Real { // the embedded hub has no Events
		eventually(t, "an Event is recorded", func() error {
			events, err := f.hub.Kube.CoreV1().Events(profileNamespace).List(f.ctx, metav1.ListOptions{FieldSelector: "reason=Synced,involvedObject.name=" + m.name})
			return errors.Join(err, expect(err != nil || len(events.Items) > 0, "there is none"))
		})
	}

	profiles := f.profiles(profileNamespace)
	_, err := profiles.Patch(f.ctx, m.name, types.MergePatchType, []byte(`{"metadata":{"labels":{"mine":"kept","`+
		v1alpha1.SourceLabel+`":null,"`+inventory.LabelClusterManagerKey+`":null}},"spec":{"displayName":"drifted"}}`), metav1.PatchOptions{})
	must(t, err)
	_, err = profiles.Patch(f.ctx, m.name, types.MergePatchType, []byte(`{"status":{"version":null,"conditions":null,"properties":null,`+
		`"accessProviders":[{"name":"kept","cluster":{"server":"https://example.com"}}]}}`), metav1.PatchOptions{}, "status")
	must(t, err)
	if repaired := m.awaitProfile("it is repaired", right); repaired.Labels["mine"] != "kept" || len(repaired.Status.AccessProviders) != 1 {
		t.Errorf("the repair removed what others set: %+v", repaired)
	}
	must(t, profiles.Delete(f.ctx, m.name, metav1.DeleteOptions{}))
	m.awaitProfile("it is made again", right)
}

func TestAProfileGoesWithItsClusterEvenWhileTheBridgeIsDown(t *testing.T) {
	f := newFleet(t)
	b := f.startBridge()
	live, missed := f.addMember(60), f.addMember(60)
	live.awaitProfile("it exists", profileOf(f.source))
	missed.awaitProfile("it exists", profileOf(f.source))
	must(t, f.hub.clusters.Delete(f.ctx, live.name, metav1.DeleteOptions{}))
	eventually(t, "the profile is gone", live.noProfile)
	b.Kill()
	must(t, f.hub.clusters.Delete(f.ctx, missed.name, metav1.DeleteOptions{}))
	b.restart()
	eventually(t, "the profile is gone", missed.noProfile)
}

func TestOtherManagersProfilesAreLeftAlone(t *testing.T) {
	f := newFleet(t)
	namespace, m := f.source+"-inventory", f.newMember()
	b := f.startBridge("--profile-namespace", namespace)
	profiles, first := f.profiles(namespace), f.addMember(60)
	eventually(t, "a profile is in a namespace that did not exist", func() error {
		_, err := profiles.Get(f.ctx, first.name, metav1.GetOptions{})
		return err
	})

	versions := map[string]string{}
	for _, name := range []string{m.name, "no-such-cluster"} {
		foreign, err := profiles.Create(f.ctx, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": inventory.GroupVersion.String(), "kind": "ClusterProfile",
			"metadata": map[string]any{"name": name, "labels": map[string]any{v1alpha1.SourceLabel: f.source}},
			"spec":     map[string]any{"clusterManager": map[string]any{"name": "another"}},
		}}, metav1.CreateOptions{})
		must(t, err)
		versions[name] = foreign.GetResourceVersion()
	}
	f.createCluster(m.name)
	b.awaitLog("another manager's ClusterProfile")
	must(t, f.hub.clusters.Delete(f.ctx, m.name, metav1.DeleteOptions{}))
	consistently(t, 2*time.Second, "they are untouched", func() error {
		for name, version := range versions {
			if now, err := profiles.Get(f.ctx, name, metav1.GetOptions{}); err != nil || now.GetResourceVersion() != version {
				return errors.Join(errors.New(name+" changed"), err)
			}
		}
		return nil
	})
}

func TestTwoBridgesShareAProfileNamespaceAndHandOverACluster(t *testing.T) {
	f := newFleet(t)
	g := f.otherSource()
	a, b := f.startBridge(), g.startBridge()
	staying, moving := f.addMember(60), f.addMember(60)
	kept := staying.awaitProfile("it exists", profileOf(f.source))
	moving.awaitProfile("it exists", profileOf(f.source))
	f.patchCluster(moving.name, `{"metadata":{"labels":{"`+v1alpha1.SourceLabel+`":"`+g.source+`"}}}`)
	moving.awaitProfile("it has moved", profileOf(g.source))

	writes := func() float64 { return a.metric("hub_writes_total") + b.metric("hub_writes_total") }
	eventually(t, "both bridges are at rest", func() error {
		before := writes()
		time.Sleep(time.Second)
		return expect(writes() == before, "they still write")
	})
	moving.awaitProfile("it stays moved", profileOf(g.source))
	if now := staying.awaitProfile("it stays", profileOf(f.source)); now.ResourceVersion != kept.ResourceVersion {
		t.Errorf("the other bridge touched %+v", now)
	}
}
