package testbed_test

import (
	"context"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	workclient "open-cluster-management.io/api/client/work/clientset/versioned"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestHub(t *testing.T) {
	ctx := t.Context()
	hub := must(testbed.StartHub(ctx, testbed.HubOptions{Real: testbed.Real(), Without: []string{"clusterprofiles"}}))
	defer hub.Stop()
	check(t, hub.EnsureNamespace(ctx, "edge"))
	works := func(config *rest.Config) error {
		_, err := workclient.NewForConfigOrDie(config).WorkV1().ManifestWorks("edge").Get(ctx, "app", metav1.GetOptions{})
		return err
	}

	t.Run("counts writes", func(t *testing.T) {
		before := must(hub.Metrics(ctx)).Writes("resource=manifestworks")
		work := &workv1.ManifestWork{ObjectMeta: metav1.ObjectMeta{Name: "app"}}
		must(workclient.NewForConfigOrDie(hub.Config).WorkV1().ManifestWorks("edge").Create(ctx, work, metav1.CreateOptions{}))
		if got := must(hub.Metrics(ctx)).Writes("resource=manifestworks") - before; got != 1 {
			t.Errorf("counted %d writes, want 1", got)
		}
	})
	t.Run("wants its token", func(t *testing.T) {
		check(t, works(must(clientcmd.BuildConfigFromFlags("", hub.Kubeconfig))))
		if err := works(rest.AnonymousClientConfig(hub.Config)); !apierrors.IsUnauthorized(err) && !apierrors.IsForbidden(err) {
			t.Errorf("without a token: %v", err)
		}
	})
	t.Run("installs a missing CRD later", func(t *testing.T) {
		const profiles = "multicluster.x-k8s.io/v1alpha1"
		if _, err := hub.Kube.Discovery().ServerResourcesForGroupVersion(profiles); !apierrors.IsNotFound(err) {
			t.Errorf("a CRD that was left out: %v", err)
		}
		check(t, hub.InstallCRDs(ctx))
		must(hub.Kube.Discovery().ServerResourcesForGroupVersion(profiles))
	})
	t.Run("enforces RBAC on a ServiceAccount", func(t *testing.T) {
		if !hub.Real {
			t.Skip("needs BRIDGE_E2E=real")
		}
		kubeconfig := must(hub.ServiceAccountKubeconfig(ctx, "edge", "nobody"))
		if err := works(must(clientcmd.BuildConfigFromFlags("", kubeconfig))); !apierrors.IsForbidden(err) {
			t.Errorf("got %v, want Forbidden", err)
		}
	})
	t.Run("keeps its data when killed", func(t *testing.T) {
		hub.Kill()
		if works(hub.Config) == nil {
			t.Error("a killed hub answered")
		}
		check(t, hub.Restart(ctx))
		check(t, testbed.Poll(ctx, time.Minute, func(context.Context) error { return works(hub.Config) }))
	})
}
