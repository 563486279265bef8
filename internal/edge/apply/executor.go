package apply

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/live"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// A work with an executor may do only what both that account and the agent may.
// So the agent makes the writes, after the cluster has said that the executor could.

var errNotAllowed = errors.New("the work's executor is not allowed to")

func (s *Spec) executorAccount() (user string, groups []string, err error) {
	subject := s.executor.Subject
	account := subject.ServiceAccount
	if subject.Type != workv1.ExecutorSubjectTypeServiceAccount || account == nil || account.Namespace == "" || account.Name == "" {
		return "", nil, fmt.Errorf("%w do anything, because it does not name a ServiceAccount", errNotAllowed)
	}
	return "system:serviceaccount:" + account.Namespace + ":" + account.Name,
		[]string{"system:serviceaccounts", "system:serviceaccounts:" + account.Namespace, "system:authenticated"}, nil
}

// authorize asks whether the executor has every right that the manifest's life needs. Its status shows the resource, so that includes reading.
func (a *Applier) authorize(ctx context.Context, m *Manifest, ref live.Ref) (err error) {
	defer func() { m.authorized.Store(err == nil) }()
	user, groups, err := m.spec.executorAccount()
	if err != nil {
		return err
	}
	verbs := []string{"get"}
	if m.Settings(ref).Strategy != workv1.UpdateStrategyTypeReadOnly {
		verbs = append(verbs, "create", "update", "patch")
	}
	if a.owns(m, ref) || m.hasOwners {
		verbs = append(verbs, "delete")
	}
	for _, verb := range verbs {
		allowed, err := a.client.Allows(ctx, user, groups, authorizationv1.ResourceAttributes{
			Verb: verb, Group: ref.Kind.Group, Version: ref.Kind.Version, Resource: ref.ID().Resource, Namespace: ref.Namespace, Name: ref.Name,
		})
		if err != nil {
			return fmt.Errorf("checking the executor's rights: %w", err)
		} else if !allowed {
			return fmt.Errorf("%w %s it (%s)", errNotAllowed, verb, user)
		}
	}
	return nil
}

// authorizeWrite comes before each write, since rights change. It also tries the manifest as the executor,
// because only the API server can tell whether a role grants more than its author has, or a policy refuses that author.
func (a *Applier) authorizeWrite(ctx context.Context, r *resource, m *Manifest) error {
	if m.spec.executor == nil {
		return nil
	}
	if err := a.authorize(ctx, m, r.ref); err != nil {
		return err
	}
	content, err := m.content(r.ref)
	if err != nil {
		return err
	}
	// It is tried on the resource as it is: under our manager, the trial would first remove the fields of other works.
	trial := applyRequest(content, "work-agent-executor-check", true)
	trial.Query.Set("dryRun", metav1.DryRunAll)
	trial.As, _, _ = m.spec.executorAccount()
	if r.ref.Kind.Group == rbacGroup && r.current == nil {
		trial = kube.Request{Method: http.MethodPost, Body: content.Object, As: trial.As, Query: trial.Query}
		trial.Query.Del("force")
	}
	err = a.write(ctx, r, trial)
	if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "cannot impersonate") && r.ref.Kind.Group != rbacGroup {
		return nil // the agent's role does not let it try, and the reviews above are all that RBAC would ask
	} else if err != nil {
		return fmt.Errorf("as the work's executor: %w", err)
	}
	return nil
}

const rbacGroup = "rbac.authorization.k8s.io"

// mayWrite reports whether another work's manifest may go into an apply.
func (a *Applier) mayWrite(ctx context.Context, other *Manifest, r *resource) bool {
	return a.authorizeWrite(ctx, r, other) == nil
}
