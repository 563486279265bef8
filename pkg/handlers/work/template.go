package work

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// placedByLabel is on the ManifestWorks that OCM's controller makes from a template.
const placedByLabel = workv1alpha1.ManifestWorkReplicaSetControllerNameLabelKey

const placedMessage = "OCM's own controller delivers template %s through its placements. Leave them as they are, or OCM deletes the workload. " +
	"Copy the template to a new name with a placement that does not exist, and delete this one once the copy is applied on every cluster."

// A Template is what the bridge keeps of a ManifestWorkReplicaSet.
type Template struct {
	metav1.ObjectMeta
	Spec    *Spec
	Rollout rollout.Intent
	// Rollouts has each source's progress with that.
	Rollouts rollout.Records
	// Placed is true if OCM's own controller is making ManifestWorks from it.
	Placed     bool
	Conditions []metav1.Condition
	// Selector is nil if the template asks for no fan-out, or if Problem says why it gets none.
	Selector labels.Selector
	Problem  *metav1.Condition
	// Approval is the value of ApproveRemovalAnnotation.
	Approval string
	// Runs names the manifests that can complete, as Kind/name, if the template expires.
	Runs []string

	resources sets.Set[string] // as Kind/name
}

// A resourceName leaves out the group and the namespace, which two manifests of one object can spell differently.
type resourceName struct {
	Kind     string `json:"kind"`
	Metadata struct {
		Name string `json:"name"`
	} `json:"metadata"`
}

func (r resourceName) String() string { return r.Kind + "/" + r.Metadata.Name }

// Template decodes a ManifestWorkReplicaSet.
func (d Decoder) Template(data []byte) (*Template, error) {
	var object struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			Template   jsontext.Value      `json:"manifestWorkTemplate"`
			Placements []rollout.Placement `json:"placementRefs"`
		} `json:"spec"`
		Status workv1alpha1.ManifestWorkReplicaSetStatus `json:"status"`
	}
	if err := json.Unmarshal(data, &object); err != nil {
		return nil, err
	}
	template := &Template{
		ObjectMeta: object.Metadata,
		Spec:       d.Specs.Of(object.Spec.Template),
		Placed:     placed(object.Status),
		Conditions: object.Status.Conditions,
		Approval:   object.Metadata.Annotations[v1alpha1.ApproveRemovalAnnotation],
	}
	template.Rollout = rollout.IntentOf(&template.ObjectMeta, template.Spec.digest[:], object.Spec.Placements)
	template.Rollouts = rollout.Read(template.UID, template.Conditions)
	var spec struct {
		Workload struct {
			Manifests []resourceName `json:"manifests"`
		} `json:"workload"`
		Configs []workv1.ManifestConfigOption `json:"manifestConfigs"`
	}
	if json.Unmarshal(object.Spec.Template, &spec) == nil { // otherwise Spec is refused, and says why
		template.resources = namesOf(spec.Workload.Manifests)
	}
	if template.Spec.Expires() {
		template.Runs = runs(spec.Workload.Manifests, spec.Configs)
	}
	if text, asked := template.Annotations[v1alpha1.ClusterSelectorAnnotation]; asked {
		template.Selector, template.Problem = template.parseSelector(text)
	}
	template.Annotations, template.ManagedFields = nil, nil
	return template, nil
}

func namesOf(manifests []resourceName) sets.Set[string] {
	names := sets.New[string]()
	for _, manifest := range manifests {
		names.Insert(manifest.String())
	}
	return names
}

// runs returns the manifests that have a rule for Complete. Only the edge knows the plural of a kind for
// sure, so a rule whose resource fits none by the usual spelling is taken to be for every manifest.
func runs(manifests []resourceName, configs []workv1.ManifestConfigOption) []string {
	names := sets.New[string]()
	for _, config := range configs {
		if !slices.ContainsFunc(config.ConditionRules, func(rule workv1.ConditionRule) bool { return rule.Condition == workv1.ManifestComplete }) {
			continue
		}
		fitting := slices.DeleteFunc(slices.Clone(manifests), func(manifest resourceName) bool {
			plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: manifest.Kind})
			named, _ := path.Match(config.ResourceIdentifier.Name, manifest.Metadata.Name)
			return !named || plural.Resource != config.ResourceIdentifier.Resource
		})
		if len(fitting) == 0 {
			fitting = manifests
		}
		names = names.Union(namesOf(fitting))
	}
	return sets.List(names)
}

// Has reports whether the template has a manifest, given as Kind/name. One that is refused may have any.
func (t *Template) Has(manifest string) bool {
	return t.Spec.Refusal != nil || t.resources.Has(manifest)
}

// placed reads OCM's count of its copies. OCM stops counting when a placement is missing, and leaves the last total in place.
func placed(status workv1alpha1.ManifestWorkReplicaSetStatus) bool {
	verified := meta.FindStatusCondition(status.Conditions, workv1alpha1.ManifestWorkReplicaSetConditionPlacementVerified)
	return status.Summary.Total > 0 && (verified == nil || verified.Reason != workv1alpha1.ReasonPlacementDecisionNotFound)
}

// Overlaps reports whether two templates may hold the same resource.
func (t *Template) Overlaps(other *Template) bool {
	for name := range t.resources {
		if other.resources.Has(name) {
			return true
		}
	}
	return false
}

// AppliedBy reports whether a reference's edge has applied the template as it is now.
func (t *Template) AppliedBy(ref *Work) bool {
	version := t.versionIn(ref)
	return version > 0 && trueAt(ref.Status.Conditions, workv1.WorkApplied) == version
}

func (t *Template) parseSelector(text string) (labels.Selector, *metav1.Condition) {
	problem := &metav1.Condition{Type: v1alpha1.ConditionFannedOut, Status: metav1.ConditionFalse}
	selector, err := labels.Parse(text)
	if strings.TrimSpace(text) == "" {
		err = errors.New("it is empty; to select every cluster, write " + v1alpha1.SourceLabel)
	}
	switch {
	case err != nil:
		problem.Reason, problem.Message = v1alpha1.ReasonInvalidSelector, fmt.Sprintf("The cluster selector changes nothing: %.500s", err.Error())
	case t.Placed:
		problem.Reason, problem.Message = v1alpha1.ReasonTemplatePlaced, fmt.Sprintf(placedMessage, t.Reference())
	default:
		return selector, nil
	}
	return nil, problem
}

// Reference returns the template's namespace and name.
func (t *Template) Reference() v1alpha1.WorkReference {
	return v1alpha1.WorkReference{Namespace: t.Namespace, Name: t.Name}
}

// PlacedBy returns the value of placedByLabel on OCM's copies of the template.
func (t *Template) PlacedBy() string { return t.Namespace + "." + t.Name }

// FannedOut reports whether fan-out made the reference, and no user has pointed it elsewhere since.
func (w *Work) FannedOut() bool {
	return w != nil && w.Template != nil && w.Template.Name == w.Name && w.Labels[v1alpha1.FanOutLabel] == w.Namespace
}

// WantsReference reports whether fan-out should put a reference to the template in a served cluster.
func (t *Template) WantsReference(cluster *clusterv1.ManagedCluster) bool {
	return t.Selector != nil && t.DeletionTimestamp == nil && cluster.DeletionTimestamp == nil && t.Selector.Matches(labels.Set(cluster.Labels))
}

// Deselects reports whether the template has a working selector that leaves the cluster out.
func (t *Template) Deselects(cluster *clusterv1.ManagedCluster) bool {
	return t != nil && t.Selector != nil && !t.Selector.Matches(labels.Set(cluster.Labels))
}

// NewReference returns the reference that fan-out makes.
func (t *Template) NewReference(cluster string) *v1alpha1.ReferenceWork {
	return &v1alpha1.ReferenceWork{
		TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "ReferenceWork"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cluster, Name: t.Name, Labels: map[string]string{v1alpha1.FanOutLabel: cluster},
		},
		Spec: v1alpha1.ReferenceWorkSpec{WorkReference: t.Reference()},
	}
}

// Templates returns the templates that a reference uses: the one that it names, and the one that it is still bound to.
func (w *Work) Templates() []v1alpha1.WorkReference {
	switch {
	case w == nil || w.Template == nil:
		return nil
	case w.Binding == nil || w.Binding.WorkReference == *w.Template:
		return []v1alpha1.WorkReference{*w.Template}
	default:
		return []v1alpha1.WorkReference{*w.Template, w.Binding.WorkReference}
	}
}

// PlacedBy names the template from which OCM's controller made a ManifestWork, if it did.
func (w *Work) PlacedBy() string {
	if w == nil || w.Template != nil {
		return ""
	}
	return w.Labels[placedByLabel]
}

// SelectsLike reports whether t is an earlier state of other, with the same effective selector.
func (t *Template) SelectsLike(other *Template) bool {
	return t != nil && t.UID == other.UID && t.Selector != nil && other.Selector != nil && t.Selector.String() == other.Selector.String()
}
