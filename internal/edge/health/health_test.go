package health

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func parse(t *testing.T, format string, args ...any) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(fmt.Appendf(nil, format, args...), &object.Object); err != nil {
		t.Fatal(err)
	}
	return object
}

func summary(result Result) string { return string(result.Status) + ": " + result.Message }

func TestObjectsAlone(t *testing.T) {
	const (
		deployment = `apiVersion: apps/v1, kind: Deployment, metadata: {generation: 2}, `
		job        = `apiVersion: batch/v1, kind: Job, `
		quota      = `{type: ReplicaFailure, status: "True", reason: FailedCreate, message: 'pods "web-1-x7k2p" is forbidden: exceeded quota: q, requested: pods=1, used: pods=3, limited: pods=3'}`
		late       = `{type: Progressing, status: "False", reason: ProgressDeadlineExceeded}`
	)
	for _, c := range [][2]string{
		{`apiVersion: v1, kind: ConfigMap`, "True: it is ready"},
		{`apiVersion: v1, kind: ConfigMap, metadata: {deletionTimestamp: "2020-01-01T00:00:00Z"}`, "Unknown: it is being deleted"},
		{`apiVersion: a.example/v1, kind: A, status: {conditions: [{type: Stalled, status: "True", message: no disk}]}`, "False: no disk"},
		{`apiVersion: a.example/v1, kind: A, status: {conditions: broken}`, "Unknown: its status cannot be read"},
		{deployment + `status: {observedGeneration: 2, conditions: [` + late + `]}`, "False: Progress deadline exceeded"},
		{deployment + `status: {observedGeneration: 1, conditions: [` + late + `,` + quota + `]}`, "Unknown: its controller has not yet seen"},
		{deployment + `status: {observedGeneration: 2, conditions: [` + quota + `]}`, "False: its pods cannot be created: exceeded quota: q, requested: pods=1, limited: pods=3"},
		{deployment + `status: {observedGeneration: 2, conditions: [` + quota + `, {type: Progressing, status: "True", message: 'ReplicaSet "web-2" is progressing.'}]}`, "Unknown"},
		{job + `status: {startTime: "2020-01-01T00:00:00Z", active: 1}`, "Unknown: it has not finished"},
		{job + `status: {conditions: [{type: Complete, status: "True"}]}`, "True"},
		{job + `status: {conditions: [{type: Failed, status: "True", reason: DeadlineExceeded}]}`, "False: it failed: DeadlineExceeded"},
	} {
		if got, _ := judge(parse(t, "{%s}", c[0])); !strings.HasPrefix(summary(got), c[1]) {
			t.Errorf("%s:\n got %s\nwant %s", c[0], summary(got), c[1])
		}
	}
}

// Each list holds the states that a pod goes through while one thing is the matter.
func TestAFaultKeepsItsWords(t *testing.T) {
	const crashed = `{terminated: {exitCode: 137, reason: OOMKilled}}`
	later := time.Now().Add(time.Hour).Format(time.RFC3339)
	container := func(phase, fields string) string {
		return fmt.Sprintf(`status: {phase: %s, conditions: [{type: Ready, status: "%s"}], containerStatuses: [{name: app, image: "web:2", %s}]}`,
			phase, map[bool]string{true: "True", false: "False"}[strings.Contains(fields, "ready: true")], fields)
	}
	const unschedulable = `status: {phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: "0/1 nodes are available: 1 Insufficient cpu. preemption: no"}]}`
	checker := NewChecker(t.Context(), nil, func(string) {}, slog.New(slog.DiscardHandler))
	defer checker.Forget("work")
	for want, states := range map[string][]string{
		`False: image "web:2" cannot be pulled`: {
			container("Pending", `state: {waiting: {reason: ErrImagePull, message: not found}}`),
			container("Pending", `state: {waiting: {reason: ImagePullBackOff, message: Back-off}}`),
		},
		`False: container "app" keeps crashing, with exit code 137 (OOMKilled)`: {
			container("Running", `restartCount: 1, state: {waiting: {reason: CrashLoopBackOff, message: back-off 10s}}, lastState: `+crashed),
			container("Running", `restartCount: 2, state: {running: {}}, lastState: `+crashed),
			container("Running", `restartCount: 2, ready: true, state: {running: {startedAt: "`+later+`"}}, lastState: `+crashed),
			container("Running", `restartCount: 3, state: `+crashed),
		},
		`True: it is ready`: {
			container("Running", `restartCount: 9, ready: true, state: {running: {startedAt: "2020-01-01T00:00:00Z"}}, lastState: `+crashed),
			container("Succeeded", `restartCount: 2, state: {terminated: {exitCode: 0}}`),
		},
		`Unknown: Pod is running but is not Ready`: {
			container("Running", `restartCount: 1, state: {running: {}}, lastState: `+crashed),
			container("Running", `restartCount: 5, state: {running: {}}, lastState: {terminated: {startedAt: "2020-01-01T00:00:00Z", finishedAt: "2020-02-01T00:00:00Z"}}`),
		},
		`False: container "app" cannot start: secret "db" not found`:                    {container("Pending", `state: {waiting: {reason: CreateContainerConfigError, message: secret "db" not found}}`)},
		`False: it failed: container "app" ended with exit code 3`:                      {container("Failed", `state: {terminated: {exitCode: 3, reason: Error}}`)},
		`False: a pod cannot be scheduled: 0/1 nodes are available: 1 Insufficient cpu`: {unschedulable},
		`Unknown: Pod has not been scheduled`:                                           {`metadata: {creationTimestamp: "` + later + `"}, ` + unschedulable},
	} {
		for _, state := range states {
			if got := summary(checker.Check("work", parse(t, "{apiVersion: v1, kind: Pod, %s}", state))); got != want {
				t.Errorf("%s:\n got %s\nwant %s", state, got, want)
			}
		}
	}
}
