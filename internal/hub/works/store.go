package works

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/reference"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// store makes the next write to the work and the reference of one name. Each write queues the name again.
func (s *Service) store(ctx context.Context, key queue.Key) error {
	status := s.pending.Get(key)
	c := s.cluster(key.Cluster)
	if c == nil {
		s.pending.Done(key, status)
		return nil
	}
	if s.holdBack(key, status) {
		status = nil
	}
	if object := s.Caches.Works.Get(key.Cluster, key.Name); object != nil && object.Spec == nil {
		if err := s.Caches.Works.Refresh(ctx, key.Cluster, key.Name); err != nil { // cached before its cluster was served
			return err
		}
	}
	for _, cache := range [...]*kube.Cache[*work.Work]{s.Caches.Works, s.Caches.References} {
		update, err := s.write(ctx, cache, c, key.Name, status)
		switch {
		case err != nil:
			return errors.New(err.Error()) // never permanent: a webhook that refuses our own write may change its mind
		case update == nil:
		case update.Part == work.EdgeStatus:
			s.Metrics.StatusSeconds.Observe(time.Since(status.waitsSince).Seconds())
		case update.Part != work.OwnStatus && status != nil:
			s.writes.Add(key) // the status is next
			return nil
		}
	}
	s.pending.Done(key, status)
	return nil
}

// write makes the next write to one work. If the hub refuses that, it stores what it can, and says why on the work.
func (s *Service) write(ctx context.Context, cache *kube.Cache[*work.Work], c *cluster, name string, status *pendingStatus) (*work.Update, error) {
	var refused work.HubRefusals
	var metadataErr error // returned in the end, so that the write is tried again
	for {
		var update *work.Update
		err := cache.Apply(ctx, c.name, name, func(object *work.Work) *kube.Write[*work.Work] {
			update = s.decide(c, object, status, refused)
			return workWrite(object, update)
		})
		rejected := queue.IsPermanent(err) || kube.IsDenied(err)
		switch {
		case update == nil:
			return nil, metadataErr
		case (update.Part == work.Finalizers || update.Part == work.DeleteRecord) && (rejected || kube.IsWebhookDown(err) || apierrors.IsForbidden(err)):
			refused.Metadata, metadataErr = err.Error(), err
		case update.Part == work.EdgeStatus && rejected:
			if refused.Extent == work.WholeStatus {
				refused.Status, refused.Final = err.Error(), !kube.IsDenied(err)
				s.Log.Warn("the hub refused a work's status", "cluster", c.name, "name", name, "error", err)
			}
			refused.Extent++
		default:
			if rejected { // not even our own condition; the next audit fetches the status again
				s.pending.Done(queue.Key{Cluster: c.name, Name: name}, status)
			}
			return update, errors.Join(metadataErr, err)
		}
	}
}

func (s *Service) decide(c *cluster, object *work.Work, status *pendingStatus, refused work.HubRefusals) *work.Update {
	if object == nil || s.cluster(c.name) != c {
		return nil
	}
	var report *work.Report
	if status != nil {
		report = status.Report
	}
	c.mu.Lock()
	handle := c.edge.NextWrite(object, report, refused, time.Now())
	c.mu.Unlock()
	update, err := handle()
	if err != nil {
		s.link.Refuse(wire.Works, c.name, err)
	}
	return update
}

// workWrite turns a decision into its cheapest request. None of them carries the spec, either way.
func workWrite(stored *work.Work, update *work.Update) *kube.Write[*work.Work] {
	if update == nil {
		return nil
	}
	want, resource := update.Want, kube.Works
	conditions := want.Status.AllConditions()
	if update.Standing != nil {
		conditions = append(conditions, *update.Standing)
	}
	status := map[string]any{"conditions": conditions}
	if want.Template != nil {
		resource = kube.References
		status["observedGeneration"], status["binding"], status["templateGeneration"] = want.Generation, want.Binding, nil
		if generation := reference.TemplateGeneration(want.Binding, conditions); generation > 0 {
			status["templateGeneration"] = generation
		}
	}
	write := &kube.Write[*work.Work]{Verb: kube.PatchStatus, Body: map[string]any{
		"apiVersion": resource.APIVersion(), "kind": resource.Kind, "status": status,
		"metadata": map[string]any{"namespace": want.Namespace, "name": want.Name, "resourceVersion": want.ResourceVersion},
	}}
	switch update.Part {
	case work.Finalizers:
		write = kube.SetFinalizers(want, want.Finalizers)
	case work.DeleteRecord:
		write.Verb, write.Body = kube.Patch, map[string]any{"metadata": map[string]any{
			"resourceVersion": want.ResourceVersion, "annotations": map[string]any{v1alpha1.DeleteSentAnnotation: want.UID},
		}}
	case work.EdgeStatus:
		write.Verb, status["resourceStatus"] = kube.UpdateStatus, update.Manifests
	case work.OwnStatus:
		if stored.Binding != nil && want.Binding != nil {
			patch, _ := objects.MergePatch(stored.Binding, want.Binding) // a binding always encodes
			status["binding"] = json.RawMessage(patch)
		}
	}
	write.Outcome = func(metadata *metav1.ObjectMeta) *work.Work {
		if metadata.Generation != want.Generation {
			return nil // an admission webhook changed the spec; the watch will bring it
		}
		written := work.New(*metadata)
		written.Spec, written.Template, written.Binding, written.Status = want.Spec, want.Template, want.Binding, want.Status
		written.ObservedGeneration = want.ObservedGeneration
		return written
	}
	return write
}
