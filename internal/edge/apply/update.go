package apply

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// Reasons of a manifest's Applied condition.
const (
	ReasonConflict   = "ApplyConflict"
	ReasonOverridden = "OverriddenByAnotherWork"
)

// updateManagers are the names under which OCM's agent, and ours for CreateOnly, write without server-side apply.
var updateManagers = sets.New(workv1.DefaultFieldManager, "work")

// update serves the strategies Update and ServerSideApply. Both are a server-side apply, which
// removes what the manifest no longer sets and keeps what others filled in. Update forces it.
func (a *Applier) update(ctx context.Context, r *resource, m *Manifest, owner Owner) error {
	settings := m.Settings(r.ref)
	wanted, overriddenBy, err := a.combine(ctx, r, m)
	if err != nil {
		return err
	}
	if wanted != nil {
		a.setOwners(wanted, r, m, owner)
		if err := a.serverSideApply(ctx, r, m, wanted); isFieldConflict(err) {
			return Failure{ReasonConflict, err}
		} else if err != nil {
			return err
		}
	} else if r.current != nil && a.owns(m, r.ref) {
		if err := a.adopt(ctx, r, owner); err != nil {
			return err
		}
	}
	if overriddenBy != nil {
		return Failure{ReasonOverridden, fmt.Errorf("manifest %d of work %s came later, and sets it differently under the same field manager %s",
			overriddenBy.Ordinal, overriddenBy.spec.Work, settings.manager)}
	}
	return nil
}

func (a *Applier) serverSideApply(ctx context.Context, r *resource, m *Manifest, wanted *unstructured.Unstructured) error {
	settings := m.Settings(r.ref)
	body, err := json.Marshal(wanted.Object)
	if err != nil {
		return err
	}
	sent, last := sha256.Sum256(body), r.applied[settings.manager]
	if last == (applied{sent, r.fields(settings.manager)}) {
		return nil
	}
	drifted := last.sent == sent
	if drifted {
		if pause := r.fight.pause(time.Now()); pause > 0 {
			return Failure{ReasonConflict, Contested{pause, r.rival(settings.manager)}}
		}
		if r.current != nil {
			// Whoever took a finalizer off means the resource to go. Put back, it could block that delete for ever.
			wanted.SetFinalizers(slices.DeleteFunc(wanted.GetFinalizers(), func(f string) bool { return !slices.Contains(r.meta().Finalizers, f) }))
		}
	}
	if err := a.authorizeWrite(ctx, r, m); err != nil {
		return err
	}
	if err := a.takeOverFields(ctx, r, settings); err != nil {
		return err
	}
	if err := a.clearDefaults(ctx, r, wanted); err != nil {
		return err
	}

	// With the UID, this cannot bring back a Job that has just finished and been cleaned up.
	wanted.SetUID(r.meta().UID)
	if len(settings.ignoreFields) > 0 {
		wanted.SetResourceVersion(r.meta().ResourceVersion) // it carries the cluster's own values, which must be the newest
	}
	if err := a.write(ctx, r, applyRequest(wanted, settings.manager, settings.force)); err != nil {
		return err
	}
	if r.applied == nil {
		r.applied = map[string]applied{}
	}
	r.applied[settings.manager] = applied{sent, r.fields(settings.manager)}
	if drifted {
		r.fight.repaired(time.Now())
		a.log.Info("repaired a resource that had drifted", "work", m.spec.Work, "resource", r.ref.String())
	}
	return nil
}

func applyRequest(wanted *unstructured.Unstructured, manager string, force bool) kube.Request {
	return kube.Request{
		Method: http.MethodPatch, ContentType: string(types.ApplyYAMLPatchType), Body: wanted.Object,
		Query: url.Values{"fieldManager": {manager}, "force": {strconv.FormatBool(force)}},
	}
}

func isFieldConflict(err error) bool {
	return apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict)
}

// takeOverFields gives our manager what was written without server-side apply. Otherwise no edit could remove those fields.
func (a *Applier) takeOverFields(ctx context.Context, r *resource, settings *Settings) error {
	if settings.manager != workv1.DefaultFieldManager {
		return nil
	}
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(&metav1.PartialObjectMetadata{ObjectMeta: *r.meta()}, updateManagers, settings.manager)
	if err != nil || patch == nil {
		return err
	}
	return a.write(ctx, r, kube.Request{Method: http.MethodPatch, ContentType: string(types.JSONPatchType), Body: json.RawMessage(patch)})
}

// clearDefaults switches an update strategy. The cluster has filled in rollingUpdate, which nobody owns and
// server-side apply therefore keeps, and it refuses that field beside any other type.
func (a *Applier) clearDefaults(ctx context.Context, r *resource, wanted *unstructured.Unstructured) error {
	field := map[string]string{"deployments.apps": "strategy", "statefulsets.apps": "updateStrategy"}[r.ref.Kind.String()]
	kind, _, _ := unstructured.NestedString(wanted.Object, "spec", field, "type")
	if r.current == nil || slices.Contains([]string{"", "RollingUpdate"}, kind) {
		return nil
	}
	if _, filled, _ := unstructured.NestedFieldNoCopy(r.current.Content().Object, "spec", field, "rollingUpdate"); !filled {
		return nil
	}
	return a.mergePatch(ctx, r, map[string]any{"spec": map[string]any{field: map[string]any{"type": kind, "rollingUpdate": nil}}})
}

func (a *Applier) mergePatch(ctx context.Context, r *resource, patch map[string]any) error {
	return a.write(ctx, r, kube.Request{
		Method: http.MethodPatch, ContentType: string(types.MergePatchType), Body: patch,
		Query: url.Values{"fieldManager": {workv1.DefaultFieldManager}},
	})
}

func (a *Applier) createOnly(ctx context.Context, r *resource, m *Manifest, owner Owner) error {
	if r.current != nil {
		if a.owns(m, r.ref) {
			return a.adopt(ctx, r, owner)
		}
		return nil
	}
	if pause := r.fight.pause(time.Now()); pause > 0 {
		return Failure{ReasonConflict, Contested{pause, r.rival("")}}
	}
	wanted, err := m.content(r.ref)
	if err == nil {
		err = a.authorizeWrite(ctx, r, m)
	}
	if err != nil {
		return err
	}
	a.setOwners(wanted, r, m, owner)
	err = a.write(ctx, r, kube.Request{
		Method: http.MethodPost, Body: wanted.Object,
		Query: url.Values{"fieldManager": {workv1.DefaultFieldManager}, "fieldValidation": {metav1.FieldValidationStrict}},
	})
	if err == nil {
		r.fight.repaired(time.Now())
	}
	return err
}
