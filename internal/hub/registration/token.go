package registration

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ocm-mqtt-bridge/bridge/internal/clustername"
	"github.com/ocm-mqtt-bridge/bridge/internal/hub/link"
	"github.com/ocm-mqtt-bridge/bridge/internal/kind"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/certificate"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// applicantQuota is for each connection, so that one which floods takes nothing from another. A request has under 4 KB.
var applicantQuota = link.Quota{BytesPerSecond: 2 << 10, Burst: 16 << 10}

func tokenKind(features Features) declaration {
	if features.IssuerDir == "" {
		return declaration{}
	}
	return declaration{
		Kind: kind.Kind{Resource: kube.Tokens, Need: kind.Required, Rights: []kube.Access{{Verbs: []string{"get", "list", "watch"}}}},
		setUp: func(s *Service) {
			s.tokens = addCache(s, kube.Source[*identity.Token]{Resource: kube.Tokens}, func(kube.Change[*identity.Token]) {})
			addClusterListener(s, func(name string, change clusterChange) {
				s.tokenUses.note(change.Object().Labels[identity.TokenLabel], name)
			})
			// A pace here would be shared with strangers, who could use it up.
			s.applications = newDesk(s, "applications", rate.NewLimiter(rate.Inf, 0))
			s.applications.link = link.New(link.Config{
				Name: "joins", Broker: s.config.Broker, Source: s.config.Source, Fence: s.config.Fence, Topics: wire.JoinTopics(s.config.Source),
				Routes: map[link.Route]link.Handler{{Kind: wire.Certificates, Action: wire.SpecCreate}: s.applications.receive},
				Known:  func(string) bool { return true }, Quota: applicantQuota,
			}, s.config.Metrics, s.config.Log)
		},
	}
}

// tokenUses has the clusters that each token has added. Their labels and their identities say so, so a use costs no write of its own.
type tokenUses struct {
	joining sync.Mutex // one at a time, so that no two take the last use

	mu      sync.Mutex
	byToken map[string]map[string]bool
}

func (u *tokenUses) note(token, cluster string) {
	if token == "" {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.byToken == nil {
		u.byToken = map[string]map[string]bool{}
	}
	if u.byToken[token] == nil {
		u.byToken[token] = map[string]bool{}
	}
	u.byToken[token][cluster] = true
}

func (u *tokenUses) spent(token *identity.Token, cluster string) bool {
	if token == nil {
		return false
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return len(u.byToken[token.Name]) >= token.Spec.Uses && !u.byToken[token.Name][cluster]
}

// joinByToken creates a request's cluster, if decide still wants that on fresh reads. A lagging watch must not revive a token or free a name.
func (s *Service) joinByToken(ctx context.Context, asked *trust.Request, decide func(*identity.Edge) (certificate.Decision, error)) error {
	name := asked.Cluster
	s.tokenUses.joining.Lock()
	defer s.tokenUses.joining.Unlock()
	if err := errors.Join(s.tokens.Refresh(ctx, "", asked.VoucherKeyID), s.identities.Refresh(ctx, "", name)); err != nil {
		return err
	}
	decision, err := decide(s.identity(name, s.identities.Get("", name)))
	if decision.Create == nil {
		return err
	}
	if !decision.Create.Spec.HubAcceptsClient {
		if err := s.waiting.reserve(name); err != nil {
			return err
		}
		defer s.waiting.release(name)
	}
	if err = clustername.CheckNamespace(ctx, s.config.Client, s.namespaces.Get("", name)); err == nil {
		err = create(ctx, s.config.Clusters, decision.Create)
	}
	switch {
	case err == nil:
		s.config.Log.Info("a cluster joins with a token", "cluster", name, "token", asked.VoucherKeyID, "accepted", decision.Create.Spec.HubAcceptsClient)
	case errors.Is(err, clustername.ErrTaken), apierrors.IsForbidden(err), kube.IsInvalid(err):
		return fmt.Errorf("%w: %w", wire.ErrForbidden, err)
	case !apierrors.IsAlreadyExists(err):
		s.tokenUses.note(asked.VoucherKeyID, name) // the hub may have created it all the same
	}
	return err
}
