package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// A Prune removes from an edge the works that the hub does not have.
type Prune struct {
	client  *kube.Client
	cluster *object
	strays  []v1alpha1.Stray // those of the plan that the hub still lists
}

func (o *object) strays() ([]v1alpha1.Stray, error) {
	strays, err := v1alpha1.ParseStrays(o.Annotations.Strays)
	if err != nil {
		return nil, fmt.Errorf("the annotation %s of the cluster %s cannot be read: %w", v1alpha1.StraysAnnotation, o.Name, err)
	}
	return strays, nil
}

// printableStrays is for showing only, since a stray's name and UID are an edge's words.
func printableStrays(strays []v1alpha1.Stray) (shown []v1alpha1.Stray) {
	for _, stray := range strays {
		shown = append(shown, v1alpha1.Stray{Name: printable(stray.Name), UID: printable(stray.UID)})
	}
	return shown
}

// PlanPrune changes nothing.
func PlanPrune(ctx context.Context, client *kube.Client, name string) (*Prune, error) {
	cluster, err := getCluster(ctx, client, name)
	if err != nil {
		return nil, err
	} else if cluster == nil {
		return nil, errNoCluster(name)
	}
	strays, err := cluster.strays()
	return &Prune{client, cluster, strays}, err
}

// Strays returns what is still to be removed. Its text is safe to print.
func (p *Prune) Strays() []v1alpha1.Stray { return printableStrays(p.strays) }

// Obstacle says what is known to hold the removal up, if anything is.
func (p *Prune) Obstacle() string { return printable(obstacle(p.cluster)) }

// Request asks the bridge to remove the strays of the plan, and none that it has found since.
func (p *Prune) Request(ctx context.Context) error {
	list, err := json.Marshal(p.strays)
	if err != nil {
		return err
	}
	// With the UID, the hub refuses the patch for a new cluster of the same name.
	return p.client.Send(ctx, kube.Clusters, "", p.cluster.Name, kube.Patch, map[string]any{
		"metadata": map[string]any{"uid": p.cluster.UID, "annotations": map[string]string{v1alpha1.PruneAnnotation: string(list)}},
	})
}

// Await returns when the strays are gone, or after timeout. Strays then lists what is left.
func (p *Prune) Await(ctx context.Context, timeout time.Duration) error {
	err := wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, timeout, true, func(context.Context) (bool, error) {
		cluster, err := getCluster(ctx, p.client, p.cluster.Name)
		if err != nil {
			return false, err
		} else if cluster == nil || cluster.UID != p.cluster.UID {
			return false, fmt.Errorf("the cluster %s was deleted meanwhile, and the request with it", p.cluster.Name)
		}
		listed, err := cluster.strays()
		if err != nil {
			return false, err
		}
		p.cluster = cluster
		p.strays = slices.DeleteFunc(p.strays, func(stray v1alpha1.Stray) bool {
			return !slices.ContainsFunc(listed, func(other v1alpha1.Stray) bool { return other.UID == stray.UID })
		})
		return len(p.strays) == 0, nil
	})
	if wait.Interrupted(err) {
		return nil
	}
	return err
}
