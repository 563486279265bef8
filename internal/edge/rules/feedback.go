// Package rules evaluates a work's feedback and condition rules against a resource.
// It does no I/O, and is safe for concurrent use.
package rules

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/jsonpath"
	workv1 "open-cluster-management.io/api/work/v1"
)

const (
	feedbackSynced = "StatusFeedbackSynced"
	// maxJSONRaw is the hub's limit, in characters.
	maxJSONRaw = 1024
	noResource = "The resource does not exist, or the work may not read it"
)

var (
	jobKind = schema.GroupKind{Group: "batch", Kind: "Job"}
	podKind = schema.GroupKind{Kind: "Pod"}
)

// wellKnownStatus has the names and the order that users of OCM's agent read.
var wellKnownStatus = map[schema.GroupKind][]workv1.JsonPath{
	{Group: "apps", Kind: "Deployment"}: statusFields("ReadyReplicas", "Replicas", "AvailableReplicas"),
	{Group: "apps", Kind: "DaemonSet"}:  statusFields("NumberReady", "DesiredNumberScheduled", "NumberAvailable"),

	jobKind: {conditionStatus("JobComplete", "Complete"), {Name: "JobSucceeded", Path: ".status.succeeded"}},
	podKind: {conditionStatus("PodReady", "Ready"), {Name: "PodPhase", Path: ".status.phase"}},
}

func statusFields(names ...string) (paths []workv1.JsonPath) {
	for _, name := range names {
		paths = append(paths, workv1.JsonPath{Name: name, Path: ".status." + strings.ToLower(name[:1]) + name[1:]})
	}
	return paths
}

func conditionStatus(name, condition string) workv1.JsonPath {
	return workv1.JsonPath{Name: name, Path: fmt.Sprintf(".status.conditions[?(@.type==%q)].status", condition)}
}

// Feedback returns the values that rules ask for, and the condition StatusFeedbackSynced,
// which names each value that had to be left out. object is nil if the resource does not exist.
func Feedback(rules []workv1.FeedbackRule, object *unstructured.Unstructured) ([]workv1.FeedbackValue, metav1.Condition) {
	if len(rules) == 0 {
		return nil, metav1.Condition{Type: feedbackSynced, Status: metav1.ConditionTrue, Reason: "NoStatusFeedbackSynced"}
	} else if object == nil {
		return nil, notSynced(noResource)
	}
	var values []workv1.FeedbackValue
	var problems []string
	for _, rule := range rules {
		paths, err := pathsOf(rule, object.GroupVersionKind().GroupKind())
		if err != nil {
			problems = append(problems, err.Error())
		}
		for _, path := range paths {
			if values, err = appendValue(values, path, object); err != nil {
				problems = append(problems, fmt.Sprintf("%q is left out: %v", path.Name, err))
			}
		}
	}
	if len(problems) > 0 {
		return values, notSynced(strings.Join(problems, "; "))
	}
	return values, metav1.Condition{Type: feedbackSynced, Status: metav1.ConditionTrue, Reason: feedbackSynced}
}

func notSynced(message string) metav1.Condition {
	return metav1.Condition{Type: feedbackSynced, Status: metav1.ConditionFalse, Reason: "StatusFeedbackSyncFailed", Message: message}
}

func pathsOf(rule workv1.FeedbackRule, kind schema.GroupKind) ([]workv1.JsonPath, error) {
	switch {
	case rule.Type == workv1.JSONPathsType:
		return rule.JsonPaths, nil
	case rule.Type != workv1.WellKnownStatusType:
		return nil, fmt.Errorf("%q is no type of feedback rule", rule.Type)
	case wellKnownStatus[kind] == nil:
		return nil, fmt.Errorf("%s has no well-known status: use JSONPaths", kind)
	default:
		return wellKnownStatus[kind], nil
	}
}

func appendValue(values []workv1.FeedbackValue, path workv1.JsonPath, object *unstructured.Unstructured) ([]workv1.FeedbackValue, error) {
	if version := object.GroupVersionKind().Version; path.Version != "" && path.Version != version {
		return values, fmt.Errorf("its path is for version %s, and the manifest has %s", path.Version, version)
	}
	found, err := find(path.Path, object.Object)
	if found == nil {
		return values, err
	}
	value, err := fieldValue(found)
	if err != nil {
		return values, err
	}
	// The hub refuses a status that has a name twice.
	if i := slices.IndexFunc(values, func(v workv1.FeedbackValue) bool { return v.Name == path.Name }); i < 0 {
		values = append(values, workv1.FeedbackValue{Name: path.Name, Value: value})
	} else if !reflect.DeepEqual(values[i].Value, value) {
		err = errors.New("an earlier rule has a value of that name")
	}
	return values, err
}

// find returns nil, the one result of a path, or a list of its results.
func find(path string, object map[string]any) (found any, err error) {
	defer func() {
		if recover() != nil { // client-go's evaluator uses reflection unchecked, on null for one
			found, err = nil, fmt.Errorf("the path %s does not fit the resource", path)
		}
	}()
	finder := jsonpath.New("").AllowMissingKeys(true)
	if err := finder.Parse("{" + path + "}"); err != nil {
		return nil, fmt.Errorf("%s is no JSONPath: %w", path, err)
	}
	groups, err := finder.FindResults(object)
	if err != nil {
		return nil, fmt.Errorf("the path %s does not fit the resource: %w", path, err)
	}
	var results []any
	for _, result := range slices.Concat(groups...) {
		results = append(results, result.Interface())
	}
	switch {
	case len(results) == 0:
		return nil, nil
	case len(results) == 1:
		return results[0], nil
	case strings.Contains(path, ".*") || strings.Contains(path, ".."):
		// These walk maps in random order, which would make each reading a new status.
		slices.SortFunc(results, func(a, b any) int { return strings.Compare(fmt.Sprintf("%#v", a), fmt.Sprintf("%#v", b)) })
	}
	return results, nil
}

func fieldValue(value any) (workv1.FieldValue, error) {
	switch value := value.(type) {
	case int64:
		return workv1.FieldValue{Type: workv1.Integer, Integer: &value}, nil
	case string:
		return workv1.FieldValue{Type: workv1.String, String: &value}, nil
	case bool:
		return workv1.FieldValue{Type: workv1.Boolean, Boolean: &value}, nil
	}
	raw, err := json.Marshal(value)
	if utf8.RuneCount(raw) > maxJSONRaw {
		err = fmt.Errorf("its JSON is longer than the %d characters that the hub takes", maxJSONRaw)
	}
	return workv1.FieldValue{Type: workv1.JsonRaw, JsonRaw: new(string(raw))}, err
}
