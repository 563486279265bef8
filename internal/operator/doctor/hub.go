package doctor

import (
	"context"
	"slices"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

const fixCRD = `install it: see "CRDs" in docs/install.md`

var definitions = []struct {
	resource kube.Resource
	feature  string // what is off without it; empty if the bridge cannot run
}{
	{kube.Clusters, ""},
	{kube.Works, ""},
	{kube.References, "templates"},
	{kube.Templates, "templates"},
	{kube.AddOns, "add-ons"},
	{kube.Profiles, "ClusterProfiles"},
}

// Hub checks the CRDs, and that the client's identity has the rights in needs.
func (r *Report) Hub(ctx context.Context, client *kube.Client, needs []kube.Access) {
	for _, definition := range definitions {
		served, err := client.Serves(ctx, definition.resource)
		switch {
		case err != nil:
			r.fail("check --kubeconfig and --context, and that the API server is up", "cannot reach the hub: %v", err)
			return
		case served:
			r.ok("the hub has the CRD %s", definition.resource)
			continue
		case definition.feature == "":
			r.fail(fixCRD, "the hub lacks the CRD %s", definition.resource)
		default:
			r.warn(fixCRD, "the hub lacks the CRD %s, so %s are off", definition.resource, definition.feature)
		}
		needs = slices.DeleteFunc(slices.Clone(needs), func(need kube.Access) bool { return need.Resource == definition.resource })
	}

	denied, err := client.Denied(ctx, needs)
	if err != nil {
		r.fail("let this identity create selfsubjectaccessreviews", "%v", err)
	} else if len(denied) == 0 {
		r.ok("this identity has every permission that the bridge needs")
	}
	for _, access := range denied {
		r.fail("grant it, as deploy/chart/templates/rbac.yaml does", "this identity may not %s", access)
	}
}
