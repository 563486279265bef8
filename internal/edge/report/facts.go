package report

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
)

var nodes = kube.Resource{GroupVersionResource: schema.GroupVersionResource{Version: "v1", Resource: "nodes"}, Kind: "Node"}

// A node is the little that we keep of one.
type node struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Unschedulable bool `json:"unschedulable"`
	} `json:"spec"`
	Status struct {
		Capacity    clusterv1.ResourceList `json:"capacity"`
		Allocatable clusterv1.ResourceList `json:"allocatable"`
	} `json:"status"`
}

func decodeNode(data []byte) (*node, error) {
	n, err := kube.JSON[node](data)
	n.ObjectMeta = metav1.ObjectMeta{Name: n.Name, UID: n.UID, ResourceVersion: n.ResourceVersion}
	return n, err
}

// readNodes sums the nodes' resources. Its first success starts a watch that runs for lifetime.
func (r *Reporter) readNodes(ctx, lifetime context.Context) error {
	if r.nodes == nil {
		if served, err := r.Client.Serves(ctx, nodes); !served {
			return err
		}
		r.nodes = kube.NewCache(r.Client, kube.Source[*node]{Resource: nodes, Decode: decodeNode})
		go r.nodes.Run(lifetime)
	}
	select {
	case <-r.nodes.Synced():
	case <-ctx.Done():
		return errors.New("they have not been listed yet")
	}
	r.status.Capacity, r.status.Allocatable = clusterv1.ResourceList{}, clusterv1.ResourceList{}
	// A sum takes the format of its first part, but the hub's copy is compared by value.
	add := func(total, part clusterv1.ResourceList) {
		for name, quantity := range part {
			sum := total[name]
			sum.Add(quantity)
			total[name] = sum
		}
	}
	for _, n := range r.nodes.All() {
		add(r.status.Capacity, n.Status.Capacity)
		if !n.Spec.Unschedulable {
			add(r.status.Allocatable, n.Status.Allocatable)
		}
	}
	return nil
}

func (r *Reporter) readClaims(ctx context.Context) error {
	reply, err := r.Client.Raw(ctx, "/apis/"+clusterv1alpha1.GroupVersion.String()+"/clusterclaims")
	if apierrors.IsNotFound(err) {
		return nil // no CRD, or an API server that has yet to load it
	} else if err != nil {
		return err
	}
	list, err := kube.JSON[clusterv1alpha1.ClusterClaimList](reply)
	if err != nil {
		return err
	}
	r.status.ClusterClaims = []clusterv1.ManagedClusterClaim{}
	left := 0
	for _, item := range list.Items { // in order of name
		if claim := (clusterv1.ManagedClusterClaim{Name: item.Name, Value: item.Spec.Value}); objects.ValidClaim(claim) && len(r.status.ClusterClaims) < objects.MaxClaims {
			r.status.ClusterClaims = append(r.status.ClusterClaims, claim)
		} else {
			left++
		}
	}
	if left > 0 {
		r.Log.Warn("leaving out ClusterClaims that are empty, too long or past the limit", "claims", left, "limit", objects.MaxClaims)
	}
	return nil
}
