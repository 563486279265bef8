package agent_test

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	addonclient "open-cluster-management.io/api/client/addon/clientset/versioned/typed/addon/v1alpha1"
	clusterclient "open-cluster-management.io/api/client/cluster/clientset/versioned/typed/cluster/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/engine"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// The examples and tests talk to a bridge between an embedded broker and an embedded hub.
var (
	brokerURL   string
	hubClusters clusterclient.ManagedClusterInterface
	hubAddOns   func(cluster string) addonclient.ManagedClusterAddOnInterface
)

func TestMain(m *testing.M) {
	ctx, stop := context.WithCancel(context.Background())
	hub, err := testbed.StartHub(ctx, testbed.HubOptions{})
	check(err)
	defer hub.Stop()
	mqtt, err := testbed.StartBroker(ctx, testbed.BrokerOptions{})
	check(err)
	defer mqtt.Stop()
	defer stop()
	brokerURL = mqtt.URL
	hubClusters = clusterclient.NewForConfigOrDie(hub.Config).ManagedClusters()
	hubAddOns = addonclient.NewForConfigOrDie(hub.Config).ManagedClusterAddOns

	config := engine.Defaults()
	config.Hub, config.Broker.URL, config.Listen, config.Log = hub.Config, brokerURL, testbed.FreeAddr(), slog.New(slog.DiscardHandler)
	go func() { check(engine.Run(ctx, config)) }()
	waitUntil(func() bool {
		_, err := testbed.Get(ctx, "http://"+config.Listen+"/readyz")
		return err == nil
	})
	m.Run()
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func waitUntil(done func() bool) {
	check(testbed.Poll(context.Background(), time.Minute, func(context.Context) error {
		if !done() {
			return errors.New("not yet")
		}
		return nil
	}))
}

func acceptOnHub(cluster string) {
	waitUntil(func() bool {
		_, err := hubClusters.Patch(context.Background(), cluster, types.MergePatchType, []byte(`{"spec":{"hubAcceptsClient":true}}`), metav1.PatchOptions{})
		return err == nil
	})
}

// serveOnHub creates an accepted cluster with add-ons, each labelled name=NAME.
func serveOnHub(cluster string, addOns ...string) {
	for _, name := range addOns {
		_, err := hubAddOns(cluster).Create(context.Background(), &objects.AddOn{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"name": name}}}, metav1.CreateOptions{})
		check(err)
	}
	_, err := hubClusters.Create(context.Background(), &clusterv1.ManagedCluster{
		ObjectMeta: metav1.ObjectMeta{Name: cluster, Labels: map[string]string{v1alpha1.SourceLabel: "hub"}},
		Spec:       clusterv1.ManagedClusterSpec{HubAcceptsClient: true},
	}, metav1.CreateOptions{})
	check(err)
}
