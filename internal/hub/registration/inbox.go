package registration

import (
	"context"
	"errors"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// request returns an event that has just arrived in the form that handlers take.
func (s *Service) request(event *wire.Event) handlers.Request {
	r := handlers.Request{Event: event, Source: s.config.Source, Cluster: s.config.Clusters.Get("", event.Cluster), Now: time.Now()}
	if r.Cluster != nil {
		r.SentBy = r.Cluster.UID
	}
	return r
}

// An admitted request has passed its handler once, and waits to be stored.
type admitted struct {
	handlers.Request
	namespace, name string // of the hub's object
}

// An inbox holds the newest request of one type for each object, until it is stored or refused.
type inbox struct {
	service *Service
	queue   *queue.Queue[queue.Key] // its workers call settle
	waiting *queue.Latest[*admitted]
}

func newInbox(s *Service) *inbox { return &inbox{service: s, waiting: queue.NewLatest[*admitted]()} }

func (in *inbox) put(request *admitted) error {
	key := queue.Key{Cluster: request.Event.Cluster, Name: request.name}
	if !in.waiting.Put(key, request, len(request.Event.Payload)) {
		return wire.ErrBacklogFull
	}
	in.queue.Add(key)
	return nil
}

// settle stores the request that waits under key, if one does. It refuses a
// request that is at fault, and returns only an error that is worth another attempt.
func (in *inbox) settle(key queue.Key, store func(*admitted) error) error {
	request := in.waiting.Get(key)
	if request == nil {
		return nil
	}
	if err := store(request); err != nil {
		if _, faulty := errors.AsType[wire.Fault](err); !faulty && !queue.IsPermanent(err) {
			return err
		}
		in.service.link.Refuse(request.Event.Kind, key.Cluster, err)
		in.service.tell(request.Event, err)
	}
	in.waiting.Done(key, request)
	return nil
}

// A handler returns an object as the request would leave it. It gets the hub's object from find.
type handler[P any] func(r handlers.Request, find func(namespace, name string) P) (P, error)

// An editor is the inbox of requests that change an existing object. It asks the handler when a request
// arrives, so that a bad one cannot displace a good one that waits, and again for each attempt to write.
type editor[T any, P object[T]] struct {
	*inbox
	cache  *kube.Cache[P]
	verb   kube.Verb
	handle handler[P]
}

func newEditor[T any, P object[T]](s *Service, cache *kube.Cache[P], verb kube.Verb, handle handler[P]) *editor[T, P] {
	return &editor[T, P]{newInbox(s), cache, verb, handle}
}

// receive admits an event and queues it.
func (e *editor[T, P]) receive(event *wire.Event) error {
	request, err := e.admit(event)
	if err != nil {
		return err
	}
	return e.put(request)
}

func (e *editor[T, P]) admit(event *wire.Event) (*admitted, error) {
	r := e.service.request(event)
	wanted, err := e.handle(r, e.cache.Get)
	if err != nil {
		return nil, err
	}
	return &admitted{r, wanted.GetNamespace(), wanted.GetName()}, nil
}

// store is the work of the editor's queue.
func (e *editor[T, P]) store(ctx context.Context, key queue.Key) error {
	return e.storeAmended(ctx, key, func(wanted P) P { return wanted })
}

// storeAmended is store with a change of the bridge's own in the same write.
func (e *editor[T, P]) storeAmended(ctx context.Context, key queue.Key, amend func(P) P) error {
	return e.settle(key, func(request *admitted) error {
		return edit(ctx, e.cache, e.verb, request.namespace, request.name, func(held P) (P, error) {
			r := e.service.request(request.Event)
			r.SentBy = request.SentBy
			wanted, err := e.handle(r, func(string, string) P { return held })
			if err != nil {
				return nil, err
			}
			return amend(wanted), nil
		})
	})
}
