package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/eclipse/paho.golang/paho"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	addonclient "open-cluster-management.io/api/client/addon/clientset/versioned/typed/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/agent"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	clusterConnected = v1alpha1.ConditionConnected
	clusterAvailable = clusterv1.ManagedClusterConditionAvailable
	clusterJoined    = clusterv1.ManagedClusterConditionJoined
)

// A member is a cluster on the registration topics, as the hub's administrator sees it.
type member struct {
	f    *fleet
	name string
}

// newMember only picks a name.
func (f *fleet) newMember() member { return member{f, f.clusterName()} }

// addMember creates a served cluster whose heartbeats are leaseSeconds apart.
func (f *fleet) addMember(leaseSeconds int32) member {
	f.t.Helper()
	m := f.newMember()
	f.createCluster(m.name, func(c *clusterv1.ManagedCluster) { c.Spec.LeaseDurationSeconds = leaseSeconds })
	return m
}

func (m member) fetch() (*clusterv1.ManagedCluster, error) {
	return m.f.hub.clusters.Get(m.f.ctx, m.name, metav1.GetOptions{})
}

func (m member) await(what string, check func(*clusterv1.ManagedCluster) error) (cluster *clusterv1.ManagedCluster) {
	m.f.t.Helper()
	eventually(m.f.t, what, func() (err error) {
		if cluster, err = m.fetch(); err != nil {
			return err
		}
		return check(cluster)
	})
	return cluster
}

// get waits until the cluster exists.
func (m member) get() *clusterv1.ManagedCluster {
	m.f.t.Helper()
	return m.await("the cluster exists", func(*clusterv1.ManagedCluster) error { return nil })
}

func (m member) absent() error {
	_, err := m.fetch()
	return expect(apierrors.IsNotFound(err), "getting cluster %s gives %v", m.name, err)
}

func (m member) accept(accepted bool) {
	m.f.t.Helper()
	m.f.patchCluster(m.name, fmt.Sprintf(`{"spec":{"hubAcceptsClient":%t}}`, accepted))
}

func conditionIs(conditions []metav1.Condition, kind string, status metav1.ConditionStatus) error {
	return expect(meta.IsStatusConditionPresentAndEqual(conditions, kind, status), "want %s=%s in %+v", kind, status, conditions)
}

func (m member) has(kind string, status metav1.ConditionStatus) error {
	cluster, err := m.fetch()
	if err != nil {
		return err
	}
	return conditionIs(cluster.Status.Conditions, kind, status)
}

func (m member) awaitCondition(kind string, status metav1.ConditionStatus) {
	m.f.t.Helper()
	eventually(m.f.t, "the cluster has its condition", func() error { return m.has(kind, status) })
}

func (m member) online() error {
	return errors.Join(m.has(clusterConnected, "True"), m.has(clusterAvailable, "True"), m.has(clusterJoined, "True"))
}

func (m member) awaitOnline() {
	m.f.t.Helper()
	eventually(m.f.t, "the cluster is online", m.online)
}

func (m member) leases() coordinationclient.LeaseInterface {
	config := rest.CopyConfig(m.f.hub.Config)
	config.ContentType = "application/json" // the embedded hub's Lease is a custom resource
	return coordinationclient.NewForConfigOrDie(config).Leases(m.name)
}

func (m member) awaitLease() (lease *coordinationv1.Lease) {
	m.f.t.Helper()
	eventually(m.f.t, "the cluster has a lease", func() (err error) {
		lease, err = m.leases().Get(m.f.ctx, objects.LeaseName, metav1.GetOptions{})
		return err
	})
	return lease
}

func (m member) addOns() addonclient.ManagedClusterAddOnInterface {
	return addonclient.NewForConfigOrDie(m.f.hub.Config).ManagedClusterAddOns(m.name)
}

func (m member) createAddOn(name string, labels map[string]string) *objects.AddOn {
	m.f.t.Helper()
	addOn, err := m.addOns().Create(m.f.ctx, &addonv1alpha1.ManagedClusterAddOn{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}, metav1.CreateOptions{})
	must(m.f.t, err)
	return addOn
}

func (m member) patchAddOn(name, patch string, subresource ...string) *objects.AddOn {
	m.f.t.Helper()
	addOn, err := m.addOns().Patch(m.f.ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	must(m.f.t, err)
	return addOn
}

func (m member) awaitAddOnHealth(name string, status metav1.ConditionStatus) (addOn *objects.AddOn) {
	m.f.t.Helper()
	eventually(m.f.t, "add-on "+name+" has its condition", func() (err error) {
		if addOn, err = m.addOns().Get(m.f.ctx, name, metav1.GetOptions{}); err != nil {
			return err
		}
		return conditionIs(addOn.Status.Conditions, "Available", status)
	})
	return addOn
}

// conditionPatch is a merge patch that replaces an object's conditions with one.
func conditionPatch(kind, status string) string {
	return fmt.Sprintf(`{"status":{"conditions":[{"type":%q,"status":%q,"reason":"Test","message":"","lastTransitionTime":"2026-01-01T00:00:00Z"}]}}`, kind, status)
}

// A library is pkg/agent running in the test's process.
type library struct {
	*agent.Agent
	f    *fleet
	stop func() // says goodbye, if the link is up
}

func (m member) startLibrary(edits ...func(*agent.Config)) *library {
	m.f.t.Helper()
	config := agent.Config{Cluster: m.name, Source: m.f.source, Broker: broker.Config{URL: m.f.broker.URL}}
	for _, edit := range edits {
		edit(&config)
	}
	a, err := agent.New(config)
	must(m.f.t, err)
	ctx, cancel := context.WithCancel(m.f.ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := a.Run(ctx); err != nil {
			m.f.t.Error(err)
		}
	})
	l := &library{a, m.f, func() { cancel(); running.Wait() }}
	m.f.t.Cleanup(l.stop)
	return l
}

// viaAddr connects a library through a proxy or a tap.
func viaAddr(addr string) func(*agent.Config) {
	return func(config *agent.Config) { config.Broker.URL = "mqtt://" + addr }
}

func (l *library) addOns() addonclient.ManagedClusterAddOnInterface {
	return l.AddOns().AddonV1alpha1().ManagedClusterAddOns(l.Cluster().Name)
}

// patchAddOn waits until the library has the add-on, and patches its status.
func (l *library) patchAddOn(name, patch string) {
	l.f.t.Helper()
	eventually(l.f.t, "the library takes the patch", func() error {
		if !l.Accepted() {
			return errors.New("the cluster is not accepted")
		}
		_, err := l.addOns().Patch(l.f.ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
		return err
	})
}

// A scriptedAgent sends exactly the events that a test writes, and records the hub's.
type scriptedAgent struct {
	member
	conn *broker.Conn

	mu       sync.Mutex
	received []*wire.Event
}

func (m member) script() *scriptedAgent {
	m.f.t.Helper()
	s := &scriptedAgent{member: m}
	s.conn = m.f.dial(m.f.ctx, broker.Options{
		Subscriptions: []string{wire.RegistrationTopics(m.f.source).SourceEvents.For(m.name)},
		OnMessage: func(message *paho.Publish) {
			event, err := wire.Decode(message)
			if err != nil {
				m.f.t.Errorf("the hub sent a bad event: %v", err)
				return
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.received = append(s.received, event)
		},
	})
	return s
}

// send publishes payload, which is JSON text or a value to encode.
func (s *scriptedAgent) send(kind wire.Kind, action wire.Action, payload any) {
	s.f.t.Helper()
	event := &wire.Event{Kind: kind, Action: action, Source: "script"}
	if text, ok := payload.(string); ok {
		event.Payload = []byte(text)
	} else {
		var err error
		event.Payload, err = json.Marshal(payload)
		must(s.f.t, err)
	}
	s.sendEvent(event)
}

func (s *scriptedAgent) sendEvent(event *wire.Event) {
	s.f.t.Helper()
	message, err := event.Encode(wire.RegistrationTopics(s.f.source).AgentEvents.For(s.name))
	must(s.f.t, err)
	_, err = s.conn.Publish(s.f.ctx, message)
	must(s.f.t, err)
}

// take removes and returns the first recorded event of a type that holds text, or nil.
func (s *scriptedAgent) take(kind wire.Kind, action wire.Action, text string) *wire.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.received, func(e *wire.Event) bool {
		return e.Kind == kind && e.Action == action && strings.Contains(e.ResourceID+e.Refusal+string(e.Payload), text)
	})
	if i < 0 {
		return nil
	}
	event := s.received[i]
	s.received = slices.Delete(s.received, i, i+1)
	return event
}

func (s *scriptedAgent) next(kind wire.Kind, action wire.Action, text string) (event *wire.Event) {
	s.f.t.Helper()
	eventually(s.f.t, fmt.Sprintf("the hub sends %s %s with %q", kind.Label(), action, text), func() error {
		event = s.take(kind, action, text)
		return expect(event != nil, "it has not")
	})
	return event
}

// refused sends a request, and requires a refusal for fault that mentions cause.
func (s *scriptedAgent) refused(kind wire.Kind, action wire.Action, payload any, fault wire.Fault, cause string) {
	s.f.t.Helper()
	s.send(kind, action, payload)
	if err := s.next(kind, wire.Refused, "").Refused(); !errors.Is(err, fault) || !strings.Contains(err.Error(), cause) {
		s.f.t.Errorf("%s %.200v was refused with %q, want %s and %q", action, payload, err, fault, cause)
	}
}
