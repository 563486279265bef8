package doctor

import (
	"context"

	"github.com/ocm-mqtt-bridge/bridge/internal/kind"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

const fixCRD = `install it: see "CRDs" in docs/install.md`

// Hub checks the CRDs of kinds, and that the client's identity has the rights that they take.
func (r *Report) Hub(ctx context.Context, client *kube.Client, kinds []kind.Kind) {
	hub, err := kind.Ask(ctx, client.Serves, kinds)
	if err != nil {
		r.fail("check --kubeconfig and --context, and that the API server is up", "cannot reach the hub: %v", err)
		return
	}
	for _, declared := range kinds {
		switch {
		case declared.Need == kind.Incidental:
		case hub.Serves(declared.Resource):
			r.ok("the hub has the CRD %s", declared.Resource)
		case declared.Need == kind.Required:
			r.fail(fixCRD, "the hub lacks the CRD %s", declared.Resource)
		default:
			r.warn(fixCRD, "the hub lacks the CRD %s, so %s are off", declared.Resource, declared.Feature)
		}
	}

	denied, err := client.Denied(ctx, hub.Rights())
	if err != nil {
		r.fail("let this identity create selfsubjectaccessreviews", "%v", err)
	} else if len(denied) == 0 {
		r.ok("this identity has every permission that the bridge needs")
	}
	for _, access := range denied {
		r.fail("grant it, as deploy/chart/templates/rbac.yaml does", "this identity may not %s", access)
	}
}
