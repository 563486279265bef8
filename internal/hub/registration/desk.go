package registration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/link"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/certificate"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	deskWorkers = 4
	// maxWaitingRequests bounds the memory that senders without a cluster can take.
	maxWaitingRequests = 20_000
)

// A desk answers the requests for certificates on one link. It keeps the newest of each
// sender, and tries it once: an edge repeats what gets no answer.
type desk struct {
	service *Service
	link    *link.Link
	pace    *rate.Limiter
	queue   *queue.Queue[queue.Key]
	waiting *queue.Latest[*wire.Event]
}

func newDesk(s *Service, name string, pace *rate.Limiter) *desk {
	d := &desk{service: s, pace: pace, waiting: queue.NewLatest[*wire.Event](), queue: queue.NewMeasured[queue.Key](name, s.config.Metrics, s.config.Log)}
	s.parts.workers = append(s.parts.workers, func(ctx context.Context) { d.queue.Run(ctx, deskWorkers, d.serve) })
	return d
}

// receive leaves all cryptography to the workers, so that no heartbeat waits behind it.
func (d *desk) receive(event *wire.Event) error {
	key := clusterKey(event.Cluster)
	if len(event.Payload) > trust.MaxRequestBytes {
		return fmt.Errorf("%w: a request for a certificate may have %d bytes", wire.ErrOversize, trust.MaxRequestBytes)
	} else if d.waiting.Len() >= maxWaitingRequests || !d.waiting.Put(key, event, len(event.Payload)) {
		return wire.ErrBacklogFull
	}
	d.queue.Add(key)
	return nil
}

func (d *desk) serve(ctx context.Context, key queue.Key) error {
	if d.waiting.Get(key) == nil || d.pace.Wait(ctx) != nil {
		return nil //nolint:nilerr // the service is stopping
	}
	request := d.waiting.Get(key)
	defer d.waiting.Done(key, request)

	grant, err := d.service.grant(ctx, request, d == d.service.applications)
	answer := wire.AnswerTo(request, wire.SpecUpdate)
	if err == nil {
		answer.Payload, err = json.Marshal(grant)
	} else if _, faulty := errors.AsType[wire.Fault](err); faulty {
		d.link.Refuse(wire.Certificates, request.Cluster, err)
		answer, err = wire.RefusalOf(request, err), nil
	}
	if err == nil {
		_, err = d.link.Send(ctx, answer)
	}
	if err != nil && ctx.Err() == nil {
		d.service.config.Log.Warn("could not answer a request for a certificate", "sender", request.Cluster, "error", err)
	}
	return nil
}

// grant decides a request, stores the result, and only then signs. On the join topics the sender is anonymous, and the request names the cluster.
func (s *Service) grant(ctx context.Context, event *wire.Event, anonymous bool) (*trust.Grant, error) {
	issuer := s.issuer.Load()
	if issuer == nil {
		return &trust.Grant{NoIssuer: true, AskAgain: int64(time.Hour.Seconds())}, nil
	}
	asked, err := trust.OpenRequest(event.Payload)
	if err != nil {
		return nil, err
	}
	if anonymous {
		event = &wire.Event{Cluster: asked.Cluster}
	}
	var decision certificate.Decision
	var refusal error
	decide := func(record *identity.Edge) *identity.Edge {
		token := s.tokens.Get("", asked.VoucherKeyID)
		held := certificate.Held{Issuer: issuer, Identity: record, Token: token, Spent: s.tokenUses.spent(token, record.Name)}
		decision, refusal = certificate.HandleRequest(s.request(event), asked, held, s.bridgeNamespaces()...)
		return decision.Record
	}
	err = s.editIdentity(ctx, event.Cluster, decide)
	if decision.Create != nil {
		err = s.joinByToken(ctx, asked, func(record *identity.Edge) (certificate.Decision, error) { decide(record); return decision, refusal })
		if err == nil {
			err = s.editIdentity(ctx, event.Cluster, decide)
		}
	}
	switch {
	case refusal != nil && anonymous:
		return nil, fmt.Errorf("%w (it asked for the cluster %s)", refusal, asked.Cluster)
	case refusal != nil:
		return nil, refusal
	case err != nil:
		return nil, err
	case decision.Record == nil:
		return nil, errors.New("the cluster was deleted as soon as it was created")
	}

	// Edges that were installed together drift apart.
	grant := &trust.Grant{AskAgain: int64(wait.Jitter(decision.AskAgain, 0.1).Seconds()) + 1}
	if asked.Bundle != issuer.Bundle.BundleID() {
		grant.Bundle, grant.Successors = issuer.Bundle, issuer.Successors
	}
	if decision.Issue {
		grant.Certificate, grant.JoinCertificate, err = issuer.Issue(identity.Subject(event.Cluster, decision.Record.Box()), asked.PublicKey, time.Now())
		s.config.Log.Info("issued a certificate", "cluster", event.Cluster, "key", asked.KeyID)
	}
	return grant, err
}
