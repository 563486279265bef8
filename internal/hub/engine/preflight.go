package engine

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/registration"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// Needs returns every right that a bridge uses, on a hub that has every kind.
func Needs(config Config) []kube.Access {
	read := []string{"get", "list", "watch"}
	needs := []kube.Access{
		{Resource: kube.Clusters, Verbs: append(read, "patch")},
		{Resource: kube.Works, Verbs: append(read, "patch")},
		{Resource: kube.Works, Subresource: "status", Verbs: []string{"update", "patch"}},
		{Resource: kube.References, Verbs: append(read, "patch", "create", "delete")},
		{Resource: kube.References, Subresource: "status", Verbs: []string{"update", "patch"}},
	}
	for _, namespace := range config.TemplateNamespaces {
		needs = append(needs,
			kube.Access{Resource: kube.Templates, Namespace: namespace, Verbs: append(read, "patch")},
			kube.Access{Resource: kube.Templates, Namespace: namespace, Subresource: "status", Verbs: []string{"patch"}},
			kube.Access{Resource: kube.Events, Namespace: namespace, Verbs: []string{"create"}})
	}
	if namespace := config.LeaderElectionNamespace; namespace != "" {
		needs = append(needs,
			kube.Access{Resource: kube.Leases, Namespace: namespace, Name: leaderLease(config.Source), Verbs: []string{"get", "update"}},
			kube.Access{Resource: kube.Leases, Namespace: namespace, Verbs: []string{"create"}})
	}
	return append(needs, registration.Needs(config.ProfileNamespace)...)
}

// A setupError is a fault that waiting cannot fix.
type setupError struct{ error }

// preflight waits for the hub and checks its CRDs and our rights. It reports whether the hub has templates.
func (e *engine) preflight(ctx context.Context) (templates bool, err error) {
	retry := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 10, Cap: 2 * time.Second}
	err = retry.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		var err error
		templates, err = e.checkHub(ctx)
		switch {
		case err == nil || errors.As(err, new(setupError)):
			return true, err
		case apierrors.IsUnauthorized(err) || errors.As(err, new(*tls.CertificateVerificationError)):
			return true, fmt.Errorf("cannot sign in to the hub at %s (%w): check the credentials and the CA in --kubeconfig", e.Hub.Host, err)
		}
		e.Log.Warn("waiting for the hub", "error", err)
		return false, nil
	})
	return templates, err
}

func (e *engine) checkHub(ctx context.Context) (templates bool, err error) {
	// A starting API server says no to CRDs and rights that it has yet to load.
	if err := e.client.Ready(ctx); err != nil {
		return false, err
	}
	needs := Needs(e.Config)
	served := map[kube.Resource]bool{}
	for _, need := range needs {
		if _, asked := served[need.Resource]; !asked {
			if served[need.Resource], err = e.client.Serves(ctx, need.Resource); err != nil {
				return false, err
			}
		}
	}
	for _, required := range []kube.Resource{kube.Clusters, kube.Works} {
		if !served[required] {
			return false, setupError{fmt.Errorf("the hub has no CRD %s: install OCM's CRDs, as docs/install.md shows", required)}
		}
	}
	denied, err := e.client.Denied(ctx, slices.DeleteFunc(needs, func(need kube.Access) bool { return !served[need.Resource] }))
	if err != nil {
		return false, err
	}
	if len(denied) > 0 {
		rights := make([]string, len(denied))
		for i, access := range denied {
			rights[i] = access.String()
		}
		return false, setupError{fmt.Errorf("permission is missing to %s: grant it, as the roles in deploy/chart do", strings.Join(rights, "; "))}
	}
	for _, optional := range []kube.Resource{kube.References, kube.Templates} {
		if !served[optional] {
			e.Log.Info("skipping templates: the hub lacks a CRD; install it and restart to use them", "crd", optional.String())
			return false, nil
		}
	}
	return true, nil
}
