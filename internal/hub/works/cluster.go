package works

import (
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/delivery"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// A cluster is a served ManagedCluster.
type cluster struct {
	name string
	uid  types.UID

	// mu is never held across I/O, since the broker's goroutine takes it.
	mu      sync.Mutex
	edge    *delivery.Edge
	object  *clusterv1.ManagedCluster  // for its labels and annotations
	placed  map[string]map[string]bool // the names of OCM's own copies, by template
	link    rollout.Link               // as last reported
	crowded bool                       // its works may be too many for the agent to list
}

// newCluster connects a state machine to the service.
func (s *Service) newCluster(object *clusterv1.ManagedCluster) *cluster {
	c := &cluster{name: object.Name, uid: object.UID, object: object, placed: map[string]map[string]bool{}}
	key := func(name string) queue.Key { return queue.Key{Cluster: c.name, Name: name} }
	destination := work.Destination{
		ClusterUID: c.uid, TemplateNamespaces: s.Caches.Namespaces, Template: s.Caches.Template, Turn: s.Turn,
		Placed:   func(template *work.Template) bool { return c.placed[template.PlacedBy()] != nil },
		Revision: func(namespace, name string) *work.Revision { return s.Caches.Revisions[namespace].Get(namespace, name) },
		Cluster:  func() *metav1.ObjectMeta { return &c.object.ObjectMeta },
	}
	c.edge = delivery.New(delivery.Config{
		Cluster: c.name, ClusterUID: c.uid, AuditInterval: s.AuditInterval, StrayGrace: s.StrayGrace,
		Cached: func(name string) (*work.Work, *work.Work) {
			return s.Caches.Works.Get(c.name, name), s.Caches.References.Get(c.name, name)
		},
		Destination: func() work.Destination {
			destination.MaxPacketSize = int(s.packetLimit.Load())
			return destination
		},
		StatusWaits: func(name string) bool { return s.pending.Get(key(name)) != nil },
		QueueStatus: func(name string, report *work.Report) bool { return s.queueStatus(key(name), report) },
		OnVerdict:   func(name string) { s.writes.Add(key(name)) },
		OnStrays:    func() { s.noteSoon(c.name) },
		OnDelivered: func(took time.Duration) { s.Metrics.DeliverySeconds.Observe(took.Seconds()) },
		OnStep: func(name string, step delivery.Step, reason delivery.Reason) {
			s.Metrics.DeliverySteps.WithLabelValues(string(step), string(reason)).Inc()
			s.Log.Debug("taking a step for a work", "cluster", c.name, "name", name, "step", step, "reason", reason)
		},
	}, time.Now())
	return c
}
