package registration

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kind"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/certificate"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	// renewalsPerSecond spreads a fleet that asks at once. A renewal is two requests and one write.
	renewalsPerSecond = 200
	// issuerInterval is how often the issuer's files are read again.
	issuerInterval = 5 * time.Second
)

func identityKind(features Features) declaration {
	declared := declaration{
		routes: routes{{Kind: wire.Certificates, Action: wire.SpecCreate}: func(s *Service, event *wire.Event) error { return s.renewals.receive(event) }},
		setUp: func(s *Service) {
			s.identities = addCache(s, kube.Source[*identity.Edge]{Resource: kube.Identities}, func(change kube.Change[*identity.Edge]) {
				s.tokenUses.note(change.Object().Status.Token, change.Object().Name)
			})
			s.renewals = newDesk(s, "renewals", rate.NewLimiter(renewalsPerSecond, renewalsPerSecond/10))
			s.nudgeQueue = addSendQueue(s, "renewal_nudges", func(ctx context.Context, cluster string) error {
				_, err := s.link.Send(ctx, &wire.Event{Kind: wire.Certificates, Action: wire.StatusResyncRequest, Cluster: cluster})
				return err
			})
			if features.IssuerDir != "" {
				addTimedQueue(s, "issuer", 1, s.syncIssuer).Add(identity.IssuerName(s.config.Source))
			}
		},
	}
	if features.IssuerDir != "" || features.Lockouts.Name != "" {
		declared.Kind = kind.Kind{Resource: kube.Identities, Need: kind.Required, Rights: []kube.Access{
			{Verbs: []string{"get", "list", "watch", "create", "update"}},
		}}
	}
	return declared
}

// identity returns a copy of a name's record, or a new one. The broker's list wins, since a restored record may have forgotten a lock-out.
func (s *Service) identity(name string, held *identity.Edge) *identity.Edge {
	record := identity.NewEdge(name)
	if held != nil {
		*record = *held
	}
	record.Spec.Box = max(record.Spec.Box, s.lockedOut()[name])
	return record
}

// editIdentity stores what decide makes of a name's record, unless that is nil or the same.
func (s *Service) editIdentity(ctx context.Context, name string, decide func(*identity.Edge) *identity.Edge) error {
	return s.identities.Apply(ctx, "", name, func(held *identity.Edge) *kube.Write[*identity.Edge] {
		switch wanted := decide(s.identity(name, held)); {
		case wanted == nil, held != nil && held.Spec == wanted.Spec && equality.Semantic.DeepEqual(held.Status, wanted.Status):
			return nil
		case held == nil:
			return &kube.Write[*identity.Edge]{Verb: kube.Create, Body: wanted}
		default:
			return &kube.Write[*identity.Edge]{Verb: kube.Update, Body: wanted}
		}
	})
}

func (s *Service) readIssuer() error {
	if s.config.IssuerDir == "" {
		return nil
	}
	issuer, err := pki.ReadIssuer(s.config.IssuerDir, s.config.EdgeLifetime)
	if err != nil {
		return fmt.Errorf("--issuer: %w", err)
	}
	s.issuer.Store(issuer)
	return nil
}

// syncIssuer follows the issuer's files, and says on the hub which CAs the edges should have.
func (s *Service) syncIssuer(ctx context.Context, name string) (time.Duration, error) {
	if err := s.readIssuer(); err != nil {
		s.config.Log.Error("keeping the issuer that was read before", "error", err)
	}
	issuer := s.issuer.Load()
	return issuerInterval, s.editIdentity(ctx, name, func(record *identity.Edge) *identity.Edge {
		record.Status = identity.EdgeStatus{Expires: metav1.NewTime(issuer.Chain[0].NotAfter), Signer: issuer.SignerID(), Bundle: issuer.Bundle.BundleID()}
		return record
	})
}

func (s *Service) outdated(cluster string) bool {
	return s.issuer.Load() != nil && certificate.Outdated(s.identities.Get("", cluster), s.identities.Get("", identity.IssuerName(s.config.Source)))
}

// nudgeIfOutdated follows a heartbeat, so new CAs reach a fleet spread over one interval, and an edge that was away when it returns.
func (s *Service) nudgeIfOutdated(cluster string) {
	if s.outdated(cluster) {
		s.nudgeQueue.Add(cluster)
	}
}

// UpdateGauges counts the served clusters by their certificates.
func (s *Service) UpdateGauges() {
	counts, behind := map[certificate.State]float64{}, 0.0
	for _, cluster := range s.config.Clusters.All() {
		if handlers.Served(cluster, s.config.Source) {
			counts[certificate.StateOf(s.identities.Get("", cluster.Name), s.config.EdgeLifetime, time.Now())]++
			if s.outdated(cluster.Name) {
				behind++
			}
		}
	}
	for _, state := range []certificate.State{certificate.Valid, certificate.Expiring, certificate.Expired, certificate.Unknown} {
		s.config.Metrics.EdgeCertificates.WithLabelValues(string(state)).Set(counts[state])
	}
	s.config.Metrics.EdgesBehindCA.Set(behind)
}
