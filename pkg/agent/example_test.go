package agent_test

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"open-cluster-management.io/api/client/addon/informers/externalversions"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/agent"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

// A cluster joins, and once it is accepted reports its status.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	a, err := agent.New(agent.Config{Cluster: "shop1", Broker: broker.Config{URL: brokerURL}})
	if err != nil {
		panic(err)
	}
	err = a.SetStatus(clusterv1.ManagedClusterStatus{
		Version:  clusterv1.ManagedClusterVersion{Kubernetes: "v1.34.3"},
		Capacity: clusterv1.ResourceList{"cpu": resource.MustParse("8")},
	})
	if err != nil {
		panic(err)
	}
	go func() { _ = a.Run(ctx) }()

	acceptOnHub("shop1") // what `ocm-bridge accept shop1` does
	waitUntil(func() bool { return a.Accepted() && a.Cluster().Status.Version.Kubernetes != "" })
	fmt.Println("the hub has", a.Cluster().Status.Version.Kubernetes)
	// Output: the hub has v1.34.3
}

// OCM's generated informers and listers work on the add-on client.
func ExampleAgent_AddOns() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	serveOnHub("shop2", "logs")

	a, err := agent.New(agent.Config{Cluster: "shop2", Broker: broker.Config{URL: brokerURL}, AddOnsOnly: true})
	if err != nil {
		panic(err)
	}
	go func() { _ = a.Run(ctx) }()

	factory := externalversions.NewSharedInformerFactory(a.AddOns(), 0)
	lister := factory.Addon().V1alpha1().ManagedClusterAddOns().Lister()
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())

	addOns, _ := lister.List(labels.Everything())
	fmt.Println(addOns[0].Name)
	// Output: logs
}

// An add-on reports its own health. The patch returns at once, even while the edge is offline.
func ExampleAgent_AddOns_status() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	serveOnHub("shop3", "logs")

	a, err := agent.New(agent.Config{Cluster: "shop3", Broker: broker.Config{URL: brokerURL}, AddOnsOnly: true})
	if err != nil {
		panic(err)
	}
	go func() { _ = a.Run(ctx) }()

	addOns := a.AddOns().AddonV1alpha1().ManagedClusterAddOns("shop3")
	patch := []byte(`{"status":{"conditions":[{"type":"Available","status":"True","reason":"Shipping"}]}}`)
	addOn, err := addOns.Patch(ctx, "logs", types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	if err != nil {
		panic(err)
	}
	fmt.Println(addOn.Status.Conditions[0].Reason)
	fmt.Println(apierrors.ReasonForError(addOns.Delete(ctx, "logs", metav1.DeleteOptions{})))
	// Output:
	// Shipping
	// MethodNotAllowed
}
