package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/yaml"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// A Template is the handle by which an operator steers a rollout. It changes only annotations, so it leaves the spec to whoever owns that.
type Template struct {
	Client *kube.Client
	Name   v1alpha1.WorkReference
}

var templateDecoder = work.Decoder{Specs: &work.Specs{}}

func (t Template) read(ctx context.Context) (*work.Template, error) {
	data, err := t.Client.Get(ctx, kube.Templates, t.Name.Namespace, t.Name.Name)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no template %s: ocm-bridge status lists them", t.Name)
	} else if err != nil {
		return nil, err
	}
	return templateDecoder.Template(data)
}

// annotate sets an annotation, or removes it if value is nil. With a resourceVersion, it fails if the template has changed.
func (t Template) annotate(ctx context.Context, resourceVersion, key string, value *string) error {
	metadata := map[string]any{"annotations": map[string]*string{key: value}}
	if resourceVersion != "" {
		metadata["resourceVersion"] = resourceVersion
	}
	return t.Client.Send(ctx, kube.Templates, t.Name.Namespace, t.Name.Name, kube.Patch, map[string]any{"metadata": metadata})
}

// Pause gives no further cluster its turn.
func (t Template) Pause(ctx context.Context) error {
	if _, err := t.read(ctx); err != nil {
		return err
	}
	return t.annotate(ctx, "", v1alpha1.PausedAnnotation, new("true"))
}

// Resume ends a pause. It ends neither a stop nor an undo, which would send a bad revision further.
func (t Template) Resume(ctx context.Context) error {
	template, err := t.read(ctx)
	if err != nil {
		return err
	} else if !template.Rollout.Paused {
		return fmt.Errorf("%s is not paused. %s", t.Name, progressOf(template).Line)
	}
	return t.annotate(ctx, "", v1alpha1.PausedAnnotation, nil)
}

// Undo withdraws the template's present revision. It returns that, and the one that clusters go back to.
func (t Template) Undo(ctx context.Context) (from, to v1alpha1.Revision, err error) {
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		template, err := t.read(ctx)
		if err != nil {
			return err
		}
		intent := template.Rollout
		if from.ID != "" && from.ID != intent.Head.ID {
			return fmt.Errorf("%s has been edited meanwhile, so nothing was undone", t.Name)
		}
		from = intent.Head
		for _, record := range template.Rollouts {
			if earlier := record.Before(from); earlier.Generation > to.Generation {
				to = earlier
			}
		}
		switch {
		case intent.Problem != "":
			return fmt.Errorf("nothing was undone, because %s", printable(intent.Problem))
		case to.ID == "":
			return fmt.Errorf("no earlier revision of %s has succeeded, so there is none to go back to: edit the template instead", t.Name)
		}
		return t.annotate(ctx, template.ResourceVersion, v1alpha1.UndoAnnotation, &from.ID)
	})
	return from, to, err
}

// Progress is a rollout's phase, which is empty while no bridge has taken the template up, and a line about it that is safe to print.
type Progress struct {
	Phase rollout.Phase
	Line  string
}

// Ended reports whether waiting longer is pointless.
func (p Progress) Ended() bool { return p.Phase == rollout.PhaseComplete || p.Phase.Stalled() }

func progressOf(template *work.Template) Progress {
	progress := template.Rollouts.Progress(template.Rollout)
	switch {
	case template.Problem != nil && progress.Phase != rollout.PhaseRefused:
		return Progress{rollout.PhaseRefused, printable(string(rollout.PhaseRefused) + ": " + template.Problem.Message)}
	case progress.Phase == "":
		return Progress{Line: "No bridge has a cluster with this template yet."}
	}
	return Progress{progress.Phase, string(progress.Phase) + ": " + printable(progress.String())}
}

// Follow calls show with each new state of the rollout, until that returns false.
func (t Template) Follow(ctx context.Context, show func(Progress) (more bool)) error {
	if _, err := t.read(ctx); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	cache := kube.NewCache(t.Client, kube.Source[*work.Template]{
		Resource: kube.Templates, Namespace: t.Name.Namespace, FieldSelector: byName + t.Name.Name, Decode: templateDecoder.Template,
	})
	if err := kube.Start(ctx, cache); err != nil {
		return err
	}
	var shown Progress
	for tick := time.Tick(50 * time.Millisecond); ; {
		template := cache.Get(t.Name.Namespace, t.Name.Name)
		if template == nil {
			return fmt.Errorf("the template %s has been deleted", t.Name)
		}
		if now := progressOf(template); now != shown {
			if shown = now; !show(now) {
				return nil
			}
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Render returns the ManifestWork, as YAML, that a cluster gets from the template as it is now.
func (t Template) Render(ctx context.Context, cluster string) ([]byte, error) {
	template, err := t.read(ctx)
	if err != nil {
		return nil, err
	} else if problem := template.Rollout.Problem; problem != "" {
		return nil, fmt.Errorf("%s would get nothing, because %s", cluster, printable(problem))
	}
	data, err := t.Client.Get(ctx, kube.Clusters, "", cluster)
	if apierrors.IsNotFound(err) {
		return nil, errNoCluster(cluster)
	} else if err != nil {
		return nil, err
	}
	object, err := kube.JSON[metav1.PartialObjectMetadata](data)
	if err != nil {
		return nil, err
	}
	offer := template.Preview(&object.ObjectMeta)
	if offer.Refusal != nil {
		return nil, fmt.Errorf("%s would get nothing: %s", cluster, printable(offer.Refusal.Message))
	}
	var spec map[string]json.RawMessage
	if err := json.Unmarshal(offer.Content(), &spec); err != nil {
		return nil, err
	}
	// These two have other names on the wire.
	spec["workload"] = fmt.Appendf(nil, `{"manifests":%s}`, spec["manifests"])
	if executor := spec["executer"]; executor != nil {
		spec["executor"] = executor
	}
	delete(spec, "manifests")
	delete(spec, "executer")
	return yaml.Marshal(map[string]any{
		"apiVersion": kube.Works.APIVersion(), "kind": kube.Works.Kind, "spec": spec,
		"metadata": map[string]string{"namespace": cluster, "name": t.Name.Name},
	})
}
