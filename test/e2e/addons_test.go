package e2e

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	addonv1beta1 "open-cluster-management.io/api/addon/v1beta1"
	"open-cluster-management.io/api/client/addon/informers/externalversions"

	"github.com/ocm-mqtt-bridge/bridge/pkg/agent"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func TestOCMsInformersFollowAddOnsOverMQTT(t *testing.T) {
	f := newFleet(t)
	b := f.startBridge()
	m, tap := f.addMember(60), f.startTap()
	link := f.proxy(tap.Addr().String())
	m.createAddOn("first", map[string]string{"team": "a"})
	m.createAddOn("other", map[string]string{"team": "b"})
	f.addMember(60).createAddOn("neighbours", map[string]string{"team": "a"})
	tap.dropNext(1, func(m message) bool { return m.Kind == wire.AddOns && m.Action == wire.SpecResyncResponse })

	l := m.startLibrary(viaAddr(link.Addr))
	factory := externalversions.NewSharedInformerFactoryWithOptions(l.AddOns(), 0,
		externalversions.WithTweakListOptions(func(options *metav1.ListOptions) { options.LabelSelector = "team=a" }))
	alpha, beta := factory.Addon().V1alpha1().ManagedClusterAddOns().Lister(), factory.Addon().V1beta1().ManagedClusterAddOns().Lister()
	factory.Start(f.ctx.Done())
	sees := func(want ...string) {
		t.Helper()
		eventually(t, "the listers have the add-ons", func() error {
			alphas, _ := alpha.List(labels.Everything())
			betas, _ := beta.List(labels.Everything())
			var names []string
			for _, addOn := range alphas {
				names = append(names, addOn.Name)
			}
			slices.Sort(names)
			return expect(slices.Equal(names, want) && len(betas) == len(want), "they have %v, and %d in v1beta1", names, len(betas))
		})
	}
	sees("first")
	m.createAddOn("second", map[string]string{"team": "a"})
	m.patchAddOn("other", `{"metadata":{"labels":{"team":"a"}}}`)
	sees("first", "other", "second")
	must(t, m.addOns().Delete(f.ctx, "first", metav1.DeleteOptions{}))
	m.patchAddOn("other", `{"metadata":{"labels":{"team":"b"}}}`)
	sees("second")

	link.Cut()
	must(t, m.addOns().Delete(f.ctx, "second", metav1.DeleteOptions{}))
	m.createAddOn("while-edge-away", map[string]string{"team": "a"})
	link.Restore()
	sees("while-edge-away")

	b.Kill()
	must(t, m.addOns().Delete(f.ctx, "while-edge-away", metav1.DeleteOptions{}))
	m.createAddOn("while-bridge-away", map[string]string{"team": "a"})
	b.restart()
	sees("while-bridge-away")
}

func TestAnAddOnStatusSetOfflineArrivesLaterAndUndoesNothing(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	m, link := f.addMember(60), f.proxy(f.broker.Addr)
	m.createAddOn("logs", nil)
	l := m.startLibrary(viaAddr(link.Addr))
	l.patchAddOn("logs", conditionPatch("Available", "False"))
	m.awaitAddOnHealth("logs", "False")

	link.Cut()
	eventually(t, "the edge is offline", func() error { return expect(!l.Connected(), "it is not") })
	l.patchAddOn("logs", conditionPatch("Available", "True"))
	m.patchAddOn("logs", conditionPatch("Configured", "True"), "status")
	m.patchAddOn("logs", `{"status":{"namespace":"from-the-hub"}}`, "status")
	link.Restore()
	addOn := m.awaitAddOnHealth("logs", "True")
	must(t, errors.Join(conditionIs(addOn.Status.Conditions, "Configured", "True"), expect(addOn.Status.Namespace == "from-the-hub", "it is %+v", addOn)))

	// The last of a burst wins, even if it equals what the hub held before.
	for _, status := range []string{"False", "True", "Unknown", "False", "True"} {
		l.patchAddOn("logs", conditionPatch("Available", status))
	}
	l.patchAddOn("logs", `{"status":{"addOnMeta":{"displayName":"done"}}}`)
	eventually(t, "the burst has arrived", func() error {
		return expect(m.awaitAddOnHealth("logs", "True").Status.AddOnMeta.DisplayName == "done", "it has not")
	})
}

func TestAnAddOnsOwnProcessDoesNotSpeakForTheCluster(t *testing.T) {
	f := newFleet(t)
	b := f.startBridge()
	m := f.addMember(60)
	m.createAddOn("logs", nil)
	l := m.startLibrary(func(config *agent.Config) { config.AddOnsOnly = true })
	l.patchAddOn("logs", conditionPatch("Available", "True"))
	m.awaitAddOnHealth("logs", "True")

	_, err := l.AddOns().AddonV1beta1().ManagedClusterAddOns(m.name).Patch(f.ctx, "logs", types.JSONPatchType,
		[]byte(`[{"op":"replace","path":"/status/conditions/0/status","value":"False"}]`), metav1.PatchOptions{}, "status")
	must(t, err)
	m.awaitAddOnHealth("logs", "False")
	l.stop()
	if conditions := m.get().Status.Conditions; len(conditions) > 0 || b.metric("events_total", "kind=lease") > 0 {
		t.Errorf("it sent heartbeats, or the cluster has %+v", conditions)
	}
}

func TestAnEdgeSetsOnlyTheStatusOfItsOwnCurrentAddOns(t *testing.T) {
	f := newFleet(t)
	s := f.addMember(60).script()
	outdated := s.createAddOn("logs", nil)
	current := s.patchAddOn("logs", `{"metadata":{"labels":{"team":"a"}}}`)
	f.startBridge()

	s.refused(wire.AddOns, wire.StatusUpdate, outdated, wire.ErrOutdated, "has changed")
	s.refused(wire.AddOns, wire.StatusUpdate, `{"metadata":{"name":"logs"}}`, wire.ErrOutdated, "has changed")
	s.refused(wire.AddOns, wire.StatusUpdate, `{"metadata":{"name":"invented"}}`, wire.ErrNotFound, "invented")
	for _, action := range []wire.Action{wire.SpecCreate, wire.SpecUpdate, wire.SpecDelete} {
		s.refused(wire.AddOns, action, current, wire.ErrForbidden, "only the status")
	}
	with := func(rest string) string {
		return `{"metadata":{"name":"logs","resourceVersion":"` + current.ResourceVersion + `","labels":{"team":"mine"}},` + rest[1:]
	}
	s.refused(wire.AddOns, wire.StatusUpdate, with(conditionPatch("Available", "Maybe")), wire.ErrMalformed, "Maybe")
	s.refused(wire.AddOns, wire.StatusUpdate, with(`{"status":{"relatedObjects":7}}`), wire.ErrMalformed, "relatedObjects")
	s.refused(wire.AddOns, wire.StatusUpdate, with(strings.Replace(conditionPatch("Available", "True"), "2026-01-01T00:00:00Z", "9999-12-31T23:59:59-12:00", 1)), wire.ErrMalformed, "year")

	s.send(wire.AddOns, wire.StatusUpdate, with(`{"spec":{"installNamespace":"mine"},`+conditionPatch("Available", "True")[1:]))
	if stored := s.awaitAddOnHealth("logs", "True"); stored.Labels["team"] != "a" || stored.Generation != current.Generation {
		t.Errorf("more than the status changed: %+v", stored)
	}
	if _, err := s.addOns().Get(f.ctx, "invented", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("getting an add-on that the edge invented gives %v", err)
	}
}

func TestAnEdgeThatAsksForV1beta1AddOnsGetsAndSetsThem(t *testing.T) {
	f := newFleet(t)
	s := f.addMember(60).script()
	s.createAddOn("logs", nil)
	s.patchAddOn("logs", `{"status":{"addOnConfiguration":{"crName":"only-in-v1alpha1"},"registrations":[{"signerName":"example.com/signer"}]}}`, "status")
	f.startBridge()

	s.send(wire.AddOnsV1beta1, wire.SpecResyncRequest, wire.Holdings{"stale-uid": "1"}.SpecResync())
	s.next(wire.AddOnsV1beta1, wire.SpecDelete, "stale-uid")
	var addOn addonv1beta1.ManagedClusterAddOn
	must(t, json.Unmarshal(s.next(wire.AddOnsV1beta1, wire.SpecResyncResponse, "customSigner").Payload, &addOn))
	if addOn.APIVersion != addonv1beta1.GroupVersion.String() {
		t.Errorf("the add-on is in %s", addOn.APIVersion)
	}

	addOn.Status.Conditions = []metav1.Condition{{Type: "Available", Status: "True", Reason: "Test"}}
	s.send(wire.AddOnsV1beta1, wire.StatusUpdate, addOn)
	if stored := s.awaitAddOnHealth("logs", "True").Status; stored.AddOnConfiguration.CRName == "" || len(stored.Registrations) != 1 { //nolint:staticcheck // it must survive
		t.Errorf("the status lost fields: %+v", stored)
	}
	s.next(wire.AddOnsV1beta1, wire.SpecUpdate, "Available")
	must(t, s.addOns().Delete(f.ctx, "logs", metav1.DeleteOptions{}))
	s.next(wire.AddOnsV1beta1, wire.SpecDelete, string(addOn.UID))
	if alpha := s.take(wire.AddOns, wire.SpecUpdate, ""); alpha != nil {
		t.Error("the add-on was sent in both versions")
	}
}
