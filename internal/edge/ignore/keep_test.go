package ignore

import (
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/yaml"
	workv1 "open-cluster-management.io/api/work/v1"
)

func parse(t *testing.T, text string) (object map[string]any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

func path(s string) workv1.IgnoreField    { return workv1.IgnoreField{JSONPaths: []string{s}} }
func pointer(s string) workv1.IgnoreField { return workv1.IgnoreField{JSONPointers: []string{s}} }
func jq(s string) workv1.IgnoreField      { return workv1.IgnoreField{JQPathExpressions: []string{s}} }

func TestKeep(t *testing.T) {
	type rules = []workv1.IgnoreField
	replicas := rules{path(".spec.replicas"), path("..replicas"), path("$.spec['replicas','other']"), pointer("/spec/replicas"), jq(".spec.replicas # why")}
	const two, injected = `{c: [{name: a, image: a1}, {name: b, image: b1}]}`, `{c: [{name: x, image: x2}, {name: b, image: b2}, {name: a, image: a2}]}`
	for name, c := range map[string]struct {
		rules                 rules // each has the same effect
		wanted, current, want string
	}{
		"changed":           {replicas, `{spec: {replicas: 1, a: 1}}`, `{spec: {replicas: 0, a: 2}}`, `{spec: {replicas: 0, a: 1}}`},
		"absent":            {replicas, `{spec: {replicas: 1, a: 1}}`, `{}`, `{spec: {a: 1}}`},
		"only on the edge":  {replicas, `{}`, `{spec: {replicas: 5, a: 2}}`, `{spec: {replicas: 5}}`},
		"nowhere":           {replicas, `{}`, `{spec: {a: 2}}`, `{}`},
		"no current":        {replicas, `{spec: {replicas: 1}}`, `null`, `{spec: {replicas: 1}}`},
		"escapes":           {rules{path(`.m.a\.b/c~`), pointer("/m/a.b~1c~0"), jq(`.m["a.b/c~"]`), path(".m.*")}, `{m: {a.b/c~: 1}}`, `{m: {a.b/c~: 2}}`, `{m: {a.b/c~: 2}}`},
		"a number as a key": {rules{pointer("/m/0")}, `{m: {"0": 1}}`, `{m: {"0": 2}}`, `{m: {"0": 2}}`},
		"every element":     {rules{path(".c[*].image"), path(".c[0:2].image"), path(".c[?(@.image)].image"), jq(".c[].image")}, two, injected, `{c: [{name: a, image: a2}, {name: b, image: b2}]}`},
		"one element": {
			rules{path(".c[1].image"), path(".c[-1].image"), path(`.c[?(@.name=="b")].image`), pointer("/c/1/image"), jq(`.c[] | select(.name == "b")`)},
			two, injected, `{c: [{name: a, image: a1}, {name: b, image: b2}]}`,
		},
		"a new element":       {rules{path(".c[*].image")}, two, `{c: [{name: b, image: b2}]}`, `{c: [{name: a, image: a1}, {name: b, image: b2}]}`},
		"a removed element":   {rules{pointer("/c/0")}, two, `{c: [{name: b, image: b2}]}`, `{c: [{name: b, image: b1}]}`},
		"an injected element": {rules{jq(`.c[] | select(.name == "x")`)}, two, injected, `{c: [{name: x, image: x2}, {name: a, image: a1}, {name: b, image: b1}]}`},
		"a whole list":        {rules{path(".c")}, two, injected, injected},
		"a sidecar without env": {
			rules{jq(`.c[].env[] | select(.name == "[]")`)},
			`{c: [{name: a, env: [{name: "[]", value: a}, {name: B, value: a}]}]}`, `{c: [{name: x}, {name: a, env: [{name: B, value: b}, {name: "[]", value: b}]}]}`,
			`{c: [{name: a, env: [{name: "[]", value: b}, {name: B, value: a}]}]}`,
		},
		"a merge key": {
			rules{path(".p[?(@.port>79)].nodePort"), jq(".p[] | select(.port == 80) | .nodePort")},
			`{p: [{port: 1}, {port: 80}]}`, `{p: [{port: 80, nodePort: 7}, {port: 1, nodePort: 8}]}`, `{p: [{port: 1}, {port: 80, nodePort: 7}]}`,
		},
		"a name twice": {
			rules{path(".m[*].x")}, `{m: [{name: v, mountPath: a}]}`, `{m: [{name: v, mountPath: b, x: 1}, {name: v, mountPath: a, x: 2}]}`, `{m: [{name: v, mountPath: a, x: 2}]}`,
		},
		"by index": {rules{pointer("/args/1")}, `{args: [a, b]}`, `{args: [c, d, e]}`, `{args: [a, d]}`},
		"identity": {
			rules{jq("."), path(".*")}, `{kind: A, metadata: {name: a}}`,
			`{kind: B, status: {}, metadata: {name: b, uid: u, resourceVersion: "1", managedFields: [], labels: {a: b}}}`, `{kind: A, metadata: {name: a, labels: {a: b}}}`,
		},
		"no environment": {rules{jq(`select(env | length > 0) | .a`)}, `{a: 1}`, `{a: 2}`, `{a: 1}`},
	} {
		for _, rule := range c.rules {
			wanted, current := parse(t, c.wanted), parse(t, c.current)
			if err := Keep(t.Context(), wanted, current, rule); err != nil || !reflect.DeepEqual(wanted, parse(t, c.want)) {
				t.Errorf("%s, %v: got %v, %v, want %s", name, rule, wanted, err, c.want)
			}
			if !reflect.DeepEqual(current, parse(t, c.current)) {
				t.Errorf("%s, %v: current became %v", name, rule, current)
			}
		}
	}
}

func TestABadRuleNamesItsCause(t *testing.T) {
	for cause, rule := range map[string]workv1.IgnoreField{
		"starts with a dot":  path("spec.replicas"),
		"unterminated":       path(".a["),
		"empty":              path(""),
		"starts with /":      pointer("a"),
		"~0":                 pointer("/a~2"),
		"unexpected token":   jq(".a[] | invalid syntax here"),
		"invalid path":       jq("1"),
		"expected an object": jq(".a.b"),
		"not slices":         jq(".a[0:1]"),
		"input":              jq("input"),
		"longer than":        jq("until(false; .)"),
	} {
		if err := Keep(t.Context(), parse(t, `{a: [1]}`), nil, rule); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%v: got %v, want %s", rule, err, cause)
		}
	}
}
