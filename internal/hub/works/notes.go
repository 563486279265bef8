package works

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

const (
	// noteDelay gathers a survey's findings into one write, and bounds the writes that an edge can cause.
	noteDelay = 2 * time.Second
	// maxStrayBytes keeps the ManagedCluster small enough to be sent to its edge.
	maxStrayBytes = 32 << 10
	// listEnvelope is the size of a spec resync request that lists nothing.
	listEnvelope = 700
)

func (s *Service) noteSoon(cluster string) { s.notes.AddAfter(cluster, noteDelay) }

func hasNotes(cluster *clusterv1.ManagedCluster) bool {
	return cluster != nil && (cluster.Annotations[v1alpha1.StraysAnnotation]+cluster.Annotations[v1alpha1.PruneAnnotation] != "" ||
		meta.FindStatusCondition(cluster.Status.Conditions, v1alpha1.ConditionWithinLimits) != nil)
}

// checkCrowding costs nothing for the usual cluster, which is far from the limit.
func (s *Service) checkCrowding(c *cluster) {
	const largestEntry = 128
	c.mu.Lock()
	defer c.mu.Unlock()
	was := c.crowded
	if c.crowded = int64(listEnvelope+c.edge.Len()*largestEntry) > s.packetLimit.Load(); c.crowded || was {
		s.noteSoon(c.name)
	}
}

// writeNotes names a cluster's strays on its ManagedCluster, and says if it has too many works.
func (s *Service) writeNotes(ctx context.Context, name string) error {
	return s.Clusters.Apply(ctx, "", name, func(held *clusterv1.ManagedCluster) *kube.Write[*clusterv1.ManagedCluster] {
		c := s.cluster(name)
		if c == nil || held == nil || held.UID != c.uid {
			return nil
		}
		c.mu.Lock()
		strays := c.edge.Strays()
		works, listBytes := c.edge.ListBytes()
		c.mu.Unlock()

		metadata := map[string]any{"resourceVersion": held.ResourceVersion}
		if changed := strayAnnotations(held, strays); len(changed) > 0 {
			s.noteSoon(name) // the condition may be due too
			metadata["annotations"] = changed
			return &kube.Write[*clusterv1.ManagedCluster]{Verb: kube.Patch, Body: map[string]any{"metadata": metadata}}
		}
		conditions := slices.Clone(held.Status.Conditions)
		if problem := tooManyWorks(works, listEnvelope+listBytes, int(s.packetLimit.Load())); problem == nil {
			meta.RemoveStatusCondition(&conditions, v1alpha1.ConditionWithinLimits)
		} else {
			s.Log.Warn("a cluster has too many works", "cluster", name, "cause", problem.Message)
			conditions = objects.WithConditions(conditions, time.Now(), *problem)
		}
		if slices.Equal(conditions, held.Status.Conditions) {
			return nil
		}
		return &kube.Write[*clusterv1.ManagedCluster]{Verb: kube.PatchStatus, Body: map[string]any{
			"metadata": metadata, "status": map[string]any{"conditions": conditions},
		}}
	})
}

// strayAnnotations returns the annotations that must change, with nil for those to remove.
func strayAnnotations(held *clusterv1.ManagedCluster, strays []v1alpha1.Stray) map[string]any {
	changed := map[string]any{}
	set := func(key string, list []v1alpha1.Stray) {
		stored, err := v1alpha1.ParseStrays(held.Annotations[key])
		if err == nil && slices.Equal(stored, list) {
			return
		}
		if changed[key] = nil; len(list) > 0 {
			encoded, _ := json.Marshal(list) // strings always encode
			changed[key] = string(encoded)
		}
	}
	// One that cannot be read stays, for the user to correct.
	if asked, err := v1alpha1.ParseStrays(held.Annotations[v1alpha1.PruneAnnotation]); err == nil {
		set(v1alpha1.PruneAnnotation, slices.DeleteFunc(asked, func(stray v1alpha1.Stray) bool { return !slices.Contains(strays, stray) }))
	}
	size := 0
	for i, stray := range strays {
		encoded, _ := json.Marshal(stray)
		if size += len(encoded) + 1; size >= maxStrayBytes {
			strays = strays[:i]
			break
		}
	}
	set(v1alpha1.StraysAnnotation, strays)
	return changed
}

func tooManyWorks(works, listBytes, packetLimit int) *metav1.Condition {
	if listBytes <= packetLimit {
		return nil
	}
	return &metav1.Condition{
		Type: v1alpha1.ConditionWithinLimits, Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonTooManyWorks,
		Message: fmt.Sprintf("When OCM's work agent reconnects, it lists its %d works in one packet of about %d bytes. The broker's limit is %d, "+
			"so it is disconnected each time until it restarts. Raise that limit, or put the manifests into fewer works.", works, listBytes, packetLimit),
	}
}
