package reference_test

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ocm-mqtt-bridge/bridge/pkg/reference"
)

func ExampleView() {
	ctx := context.Background()
	config, err := clientcmd.BuildConfigFromFlags("", "hub.yaml")
	if err != nil {
		panic(err)
	}
	view, err := reference.NewView(ctx, config, "bridge-templates")
	if err != nil {
		panic(err)
	}
	works, err := view.List(ctx, "edge1", metav1.ListOptions{})
	if err != nil {
		panic(err)
	}
	for _, work := range works.Items {
		fmt.Println(work.Name, work.Generation, len(work.Spec.Workload.Manifests))
	}
}
