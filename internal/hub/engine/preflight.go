package engine

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ocm-mqtt-bridge/bridge/internal/kind"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// A setupError is a fault that waiting cannot fix.
type setupError struct{ error }

// preflight waits for the hub and checks its CRDs and our rights. It returns what the hub serves.
func (e *engine) preflight(ctx context.Context) (hub kind.Survey, err error) {
	retry := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 10, Cap: 2 * time.Second}
	err = retry.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		var err error
		hub, err = e.checkHub(ctx)
		switch {
		case err == nil || errors.As(err, new(setupError)):
			return true, err
		case apierrors.IsUnauthorized(err) || errors.As(err, new(*tls.CertificateVerificationError)):
			return true, fmt.Errorf("cannot sign in to the hub at %s (%w): check the credentials and the CA in --kubeconfig", e.Hub.Host, err)
		}
		e.Log.Warn("waiting for the hub", "error", err)
		return false, nil
	})
	return hub, err
}

func (e *engine) checkHub(ctx context.Context) (hub kind.Survey, err error) {
	// A starting API server says no to CRDs and rights that it has yet to load.
	if err := e.client.Ready(ctx); err != nil {
		return hub, err
	}
	if hub, err = kind.Ask(ctx, e.client.Serves, Kinds(e.Config)); err != nil {
		return hub, err
	}
	for _, missing := range hub.Missing() {
		if missing.Need == kind.Required {
			return hub, setupError{fmt.Errorf("the hub has no CRD %s: install OCM's CRDs and those in deploy/crds, as docs/install.md shows", missing.Resource)}
		}
	}
	if hub.On(kube.References) && e.outdatedReferences(ctx) {
		return hub, setupError{errors.New("the hub's ReferenceWork CRD is older than this bridge, and would drop what rollouts store: " +
			"run kubectl apply --server-side --force-conflicts -f deploy/crds")}
	}
	denied, err := e.client.Denied(ctx, hub.Rights())
	if err != nil {
		return hub, err
	}
	if len(denied) > 0 {
		rights := make([]string, len(denied))
		for i, access := range denied {
			rights[i] = access.String()
		}
		return hub, setupError{fmt.Errorf("permission is missing to %s: grant it, as the roles in deploy/chart do", strings.Join(rights, "; "))}
	}
	for _, missing := range hub.Missing() {
		if missing.Feature != "" {
			e.Log.Info("the hub lacks a resource, so "+missing.Feature+" are off: install it and restart to use them",
				"resource", missing.Resource.String(), "version", missing.Resource.Version)
		}
	}
	return hub, nil
}

// outdatedReferences reads the published schema, which needs no right to CRDs. That of a CRD that has just been created may not be there yet.
func (e *engine) outdatedReferences(ctx context.Context) bool {
	schemas, err := e.client.Raw(ctx, "/openapi/v3/apis/"+kube.References.APIVersion())
	return err == nil && bytes.Contains(schemas, []byte(`"floor"`)) && !bytes.Contains(schemas, []byte(`"pin"`))
}
