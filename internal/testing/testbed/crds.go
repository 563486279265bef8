package testbed

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/ocm-mqtt-bridge/bridge/deploy/crds"
)

type crd = apiextensionsv1.CustomResourceDefinition

// upstreamCRDs lists, by Go module, the files that a real hub installs.
var upstreamCRDs = map[string][]string{
	"open-cluster-management.io/api": {
		"work/v1/0000_00_work.open-cluster-management.io_manifestworks.crd.yaml",
		"work/v1/0000_01_work.open-cluster-management.io_appliedmanifestworks.crd.yaml",
		"work/v1alpha1/0000_00_work.open-cluster-management.io_manifestworkreplicasets.crd.yaml",
		"cluster/v1/0000_00_clusters.open-cluster-management.io_managedclusters.crd.yaml",
		"cluster/v1alpha1/0000_02_clusters.open-cluster-management.io_clusterclaims.crd.yaml",
		"addon/v1beta1/0000_01_addon.open-cluster-management.io_managedclusteraddons.crd.yaml",
	},
	"sigs.k8s.io/cluster-inventory-api": {
		"config/crd/bases/multicluster.x-k8s.io_clusterprofiles.yaml",
	},
}

// edgeCRDs are those that an edge gets, by plural. Our agent creates AppliedManifestWork where that is missing.
var edgeCRDs = []string{"appliedmanifestworks", "clusterclaims", "leases"}

// InstallCRDs installs the CRDs that the hub lacks, except those named by plural,
// and returns once discovery lists them.
func (h *Hub) InstallCRDs(ctx context.Context, without ...string) error {
	all, err := readCRDs(crds.FS, "*.yaml")
	if err != nil {
		return err
	}
	if h.Real {
		upstream, err := readUpstreamCRDs(ctx)
		if err != nil {
			return err
		}
		all = append(all, upstream...)
	} else {
		all = append(all, schemalessCRDs()...)
	}
	all = slices.DeleteFunc(all, func(c *crd) bool {
		return slices.Contains(without, c.Spec.Names.Plural) || h.edge && !slices.Contains(edgeCRDs, c.Spec.Names.Plural)
	})

	client, err := apiextensionsclient.NewForConfig(h.Config)
	if err != nil {
		return err
	}
	for _, c := range all {
		if _, err := client.CustomResourceDefinitions().Create(ctx, c, metav1.CreateOptions{}); ignoreExists(err) != nil {
			return fmt.Errorf("install %s: %w", c.Name, err)
		}
	}
	for _, c := range all {
		err := Poll(ctx, startTimeout, func(ctx context.Context) error {
			if err := backdate(ctx, client.CustomResourceDefinitions(), c.Name); err != nil {
				return err
			}
			return h.serves(ctx, c)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// backdate makes a CRD look old. For its first 5 s an API server holds each
// create for 2 s, for the sake of peers that this one does not have.
func backdate(ctx context.Context, client apiextensionsclient.CustomResourceDefinitionInterface, name string) error {
	c, err := client.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if !apihelpers.IsCRDConditionTrue(c, apiextensionsv1.Established) {
		return fmt.Errorf("%s is not established", name)
	}
	apihelpers.FindCRDCondition(c, apiextensionsv1.Established).LastTransitionTime.Time = c.CreationTimestamp.Add(-time.Minute)
	_, err = client.UpdateStatus(ctx, c, metav1.UpdateOptions{})
	return err
}

func (h *Hub) serves(ctx context.Context, c *crd) error {
	for _, version := range c.Spec.Versions {
		var list metav1.APIResourceList
		if err := h.Kube.RESTClient().Get().AbsPath("/apis", c.Spec.Group, version.Name).Do(ctx).Into(&list); err != nil {
			return fmt.Errorf("discover %s: %w", c.Name, err)
		}
		if !slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == c.Spec.Names.Plural }) {
			return fmt.Errorf("%s is not in discovery", c.Name)
		}
		// The first request builds the kind's storage, which refuses watches until it is warm.
		if err := h.Kube.RESTClient().Get().AbsPath("/apis", c.Spec.Group, version.Name, c.Spec.Names.Plural).Param("limit", "1").Do(ctx).Error(); err != nil {
			return fmt.Errorf("list %s: %w", c.Name, err)
		}
	}
	return nil
}

func readUpstreamCRDs(ctx context.Context) ([]*crd, error) {
	var all []*crd
	for module, files := range upstreamCRDs {
		dir, err := ModuleDir(ctx, module)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			c, err := readCRD(os.DirFS(dir), file)
			if err != nil {
				return nil, err
			}
			all = append(all, c)
		}
	}
	return all, nil
}

func readCRDs(fsys fs.FS, pattern string) ([]*crd, error) {
	files, err := fs.Glob(fsys, pattern)
	if err != nil {
		return nil, err
	}
	all := make([]*crd, len(files))
	for i, file := range files {
		if all[i], err = readCRD(fsys, file); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func readCRD(fsys fs.FS, file string) (*crd, error) {
	data, err := fs.ReadFile(fsys, file)
	if err != nil {
		return nil, err
	}
	c := new(crd)
	return c, yaml.Unmarshal(data, c)
}

// ModuleDir returns where the source of this module or one of its dependencies is.
// It works only inside a checkout.
func ModuleDir(ctx context.Context, module string) (string, error) {
	out, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	dir := strings.TrimSpace(string(out))
	if err != nil || !filepath.IsAbs(dir) {
		return "", fmt.Errorf("cannot find the source of %s: run from a checkout, after `go mod download`", module)
	}
	return dir, nil
}
