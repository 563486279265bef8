package registration

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/link"
	"github.com/ocm-mqtt-bridge/bridge/internal/kind"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// declarations lists the kinds. Their objects go to an edge in this order.
func declarations(features Features) []declaration {
	return []declaration{
		clusterKind(),
		namespaceKind(),
		leaseKind(),
		addOnKind(),
		addOnV1beta1Kind(),
		profileKind(features.ProfileNamespace),
		eventKind(features.ProfileNamespace),
		identityKind(features),
		tokenKind(features),
		lockoutKind(features),
	}
}

// Kinds returns the kinds that the service uses on the hub.
func Kinds(features Features) (kinds []kind.Kind) {
	for _, declared := range declarations(features) {
		if declared.Resource != (kube.Resource{}) {
			kinds = append(kinds, declared.Kind)
		}
	}
	return kinds
}

// A declaration is all that the service knows about one kind.
type declaration struct {
	kind.Kind // zero if no setting asks for the kind
	// routes lists what an edge can ask for. They stay when the kind is off, so that the edge gets an answer.
	routes routes
	// setUp adds the kind's caches, queues and listeners to a service, with the functions below.
	setUp func(*Service)
}

type routes map[link.Route]receiver

// A receiver is a link.Handler: it must only decide and queue. An error goes back to the edge.
type receiver func(*Service, *wire.Event) error

// forbid is the receiver of a request that no edge may make.
func forbid(rule string) receiver {
	return func(*Service, *wire.Event) error { return fmt.Errorf("%w: %s", wire.ErrForbidden, rule) }
}

// parts is what the declarations have set up.
type parts struct {
	caches    []kube.Runner
	listeners []func()                // each starts listening to a cache, which only the leader does
	workers   []func(context.Context) // each runs a queue
	loads     []func() int            // of the queues that write to the hub
	feeds     []feed
}

// object is a pointer to the Kubernetes type T.
type object[T any] interface {
	*T
	kube.Object
	metav1.Object
}

// addCache returns a cache of source, which runs if its kind is on.
func addCache[T any, P object[T]](s *Service, source kube.Source[P], changed func(kube.Change[P])) *kube.Cache[P] {
	source.Decode = func(data []byte) (P, error) {
		decoded, err := kube.JSON[T](data)
		P(decoded).SetManagedFields(nil)
		return decoded, err
	}
	cache := kube.NewCache(s.config.Client, source)
	if s.config.Hub.On(source.Resource) {
		s.parts.caches = append(s.parts.caches, cache)
		addListener(s, cache, changed)
	}
	return cache
}

func addListener[P kube.Object](s *Service, cache *kube.Cache[P], changed func(kube.Change[P])) {
	s.parts.listeners = append(s.parts.listeners, func() { cache.OnChange(changed) })
}

type clusterChange = kube.Change[*clusterv1.ManagedCluster]

// addClusterListener tells changed about the clusters that are ours, or were until the change.
func addClusterListener(s *Service, changed func(name string, change clusterChange)) {
	addListener(s, s.config.Clusters, func(change clusterChange) {
		if handlers.Ours(change.Old, s.config.Source) || handlers.Ours(change.New, s.config.Source) {
			changed(change.Object().Name, change)
		}
	})
}

// addQueue returns a queue of writes to the hub. Queues share the hub's write slots in proportion to their workers.
func addQueue[K comparable](s *Service, name string, workers int, work func(context.Context, K) error) *queue.Queue[K] {
	q := queue.NewMeasured[K](name, s.config.Metrics, s.config.Log)
	s.parts.workers = append(s.parts.workers, func(ctx context.Context) { q.Run(ctx, workers, work) })
	s.parts.loads = append(s.parts.loads, q.Load)
	return q
}

// addTimedQueue is addQueue for work that returns when to run again, or zero to wait for a change.
func addTimedQueue[K comparable](s *Service, name string, workers int, work func(context.Context, K) (time.Duration, error)) (q *queue.Queue[K]) {
	q = addQueue(s, name, workers, func(ctx context.Context, key K) error {
		again, err := work(ctx, key)
		if again > 0 {
			q.AddAfter(key, again)
		}
		return err
	})
	return q
}

// addSendQueue returns a queue of the clusters to which there is something to publish.
func addSendQueue(s *Service, name string, send func(ctx context.Context, cluster string) error) *queue.Queue[string] {
	const senders = 32 // above the 20 publishes that Mosquitto lets a client have in flight
	q := queue.NewMeasured[string](name, s.config.Metrics, s.config.Log)
	s.parts.workers = append(s.parts.workers, func(ctx context.Context) {
		q.Run(ctx, senders, func(ctx context.Context, cluster string) error {
			if err := send(ctx, cluster); !errors.Is(err, broker.ErrDown) {
				return err
			}
			return nil // linkUp starts over
		})
	})
	return q
}

// addFeed keeps edges supplied with one kind of object.
func addFeed(s *Service, f feed) { s.parts.feeds = append(s.parts.feeds, f) }
