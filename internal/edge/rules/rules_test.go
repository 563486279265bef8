package rules

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/yaml"
	workv1 "open-cluster-management.io/api/work/v1"
)

const (
	service = `{apiVersion: v1, kind: Service, metadata: {name: web, labels: {a: p, b: q, c: r, d: s}},
  spec: {ports: [{port: 80}, {port: 443}], open: true, ratio: 0.5, nothing: null, holes: [null]}}`
	failedJob = `{apiVersion: batch/v1, kind: Job, status: {active: 1, conditions: [{type: Failed, status: "True"}]}}`
)

func parse(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	if text == "" {
		return nil
	}
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(text), &object.Object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestFeedback(t *testing.T) {
	wellKnown := []workv1.FeedbackRule{{Type: workv1.WellKnownStatusType}}
	paths := func(paths ...string) (rules []workv1.FeedbackRule) {
		for _, path := range paths {
			path, version, _ := strings.Cut(path, " in ")
			rules = append(rules, workv1.FeedbackRule{Type: workv1.JSONPathsType, JsonPaths: []workv1.JsonPath{{Name: "x", Path: path, Version: version}}})
		}
		return rules
	}
	for name, c := range map[string]struct {
		object          string
		rules           []workv1.FeedbackRule
		values, problem string
	}{
		"Deployment": {`{apiVersion: apps/v1, kind: Deployment, status: {availableReplicas: 1, readyReplicas: 2, replicas: 3}}`, wellKnown, "ReadyReplicas=2 Replicas=3 AvailableReplicas=1", ""},
		"DaemonSet":  {`{apiVersion: apps/v1, kind: DaemonSet, status: {numberAvailable: 1, numberReady: 2, desiredNumberScheduled: 3}}`, wellKnown, "NumberReady=2 DesiredNumberScheduled=3 NumberAvailable=1", ""},
		"Job":        {`{apiVersion: batch/v1, kind: Job, status: {succeeded: 1, conditions: [{type: Complete, status: "True"}]}}`, wellKnown, `JobComplete="True" JobSucceeded=1`, ""},
		"Pod":        {`{apiVersion: v1, kind: Pod, status: {phase: Running, conditions: [{type: Ready, status: "False"}]}}`, wellKnown, `PodReady="False" PodPhase="Running"`, ""},
		"no status":  {`{apiVersion: batch/v1, kind: Job}`, wellKnown, "", ""},

		"not well known":    {service, wellKnown, "", "Service has no well-known status"},
		"no resource":       {"", wellKnown, "", "does not exist"},
		"boolean":           {service, paths(".spec.open in v1"), "x=true", ""},
		"fraction":          {service, paths(".spec.ratio"), "x=raw:0.5", ""},
		"several":           {service, paths(".spec.ports[*].port"), "x=raw:[80,443]", ""},
		"structure":         {service, paths(".spec.ports[0]"), `x=raw:{"port":80}`, ""},
		"map in one order":  {service, paths(".metadata.labels.*"), `x=raw:["p","q","r","s"]`, ""},
		"absent":            {service, paths(".spec.nothing", ".no.such", ".spec.holes[*].a"), "", ""},
		"other version":     {service, paths(".spec.open in v2"), "", "for version v2"},
		"bad path":          {service, paths(".spec[", ".spec.open"), "x=true", "is no JSONPath"},
		"same value twice":  {service, paths(".spec.open", ".spec.open"), "x=true", ""},
		"same name twice":   {service, paths(".spec.open", ".kind"), "x=true", "an earlier rule"},
		"at the limit":      {"{a: [" + strings.Repeat("é", 1020) + "]}", paths(".a"), `x=raw:["` + strings.Repeat("é", 1020) + `"]`, ""},
		"beyond the limit":  {"{a: [" + strings.Repeat("é", 1021) + "]}", paths(".a"), "", "1024 characters"},
		"filter on no list": {service, paths(".spec.nothing[?(@.a==1)]"), "", "does not fit"},
	} {
		t.Run(name, func(t *testing.T) {
			values, synced := Feedback(c.rules, parse(t, c.object))
			var got []string
			for _, v := range values {
				text, _ := json.Marshal(map[workv1.ValueType]any{workv1.Integer: v.Value.Integer, workv1.String: v.Value.String, workv1.Boolean: v.Value.Boolean}[v.Value.Type])
				if v.Value.Type == workv1.JsonRaw {
					text = []byte("raw:" + *v.Value.JsonRaw)
				}
				got = append(got, v.Name+"="+string(text))
			}
			want := "True StatusFeedbackSynced"
			if c.problem != "" {
				want = "False StatusFeedbackSyncFailed"
			}
			if strings.Join(got, " ") != c.values || string(synced.Status)+" "+synced.Reason != want || !strings.Contains(synced.Message, c.problem) {
				t.Errorf("got %v and %+v, want %s and %s %s", got, synced, c.values, want, c.problem)
			}
		})
	}
	if _, synced := Feedback(nil, nil); synced.Status != metav1.ConditionTrue || synced.Reason != "NoStatusFeedbackSynced" {
		t.Errorf("without rules: %+v", synced)
	}
}

func celRule(name string, expressions ...string) workv1.ConditionRule {
	return workv1.ConditionRule{Condition: name, Type: workv1.CelConditionExpressionsType, CelExpressions: expressions}
}

func summary(t *testing.T, conditions []metav1.Condition) string {
	t.Helper()
	var lines []string
	for i, c := range conditions {
		conditions[i].LastTransitionTime = metav1.Now()
		lines = append(lines, fmt.Sprintf("%s=%s %s: %s", c.Type, c.Status, c.Reason, c.Message))
	}
	if problems := validation.ValidateConditions(conditions, nil); len(problems) > 0 {
		t.Error(problems)
	}
	return strings.Join(lines, "\n")
}

func TestConditions(t *testing.T) {
	complete := workv1.ConditionRule{Condition: "Complete", Type: workv1.WellKnownConditionsType}
	saying := func(rule workv1.ConditionRule, message, expression string) workv1.ConditionRule {
		rule.Message, rule.MessageExpression = message, expression
		return rule
	}
	for _, c := range []struct {
		object string
		rule   workv1.ConditionRule
		want   string // how it starts
	}{
		{failedJob, complete, "Complete=True ConditionRuleEvaluated: Job is finished"},
		{`{apiVersion: batch/v1, kind: Job}`, complete, "Complete=False ConditionRuleEvaluated: Job is not finished"},
		{`{apiVersion: v1, kind: Pod, status: {phase: Failed}}`, complete, "Complete=True ConditionRuleEvaluated: Pod is in phase Failed"},
		{`{apiVersion: v1, kind: Pod, status: {phase: Running}}`, complete, "Complete=False ConditionRuleEvaluated: Pod is in phase Running"},
		{failedJob, saying(complete, "over", ""), "Complete=True ConditionRuleEvaluated: over"},
		{service, complete, ""},
		{failedJob, workv1.ConditionRule{Condition: "Other", Type: workv1.WellKnownConditionsType}, ""},
		{"", complete, "Complete=False ConditionRuleEvaluated: The resource does not exist, or the work may not read it"},
		{"", celRule("A", "true"), "A=False ConditionRuleEvaluated: The resource does not exist, or the work may not read it"},
		{failedJob, celRule("example.com/A", "object.status.active == 1", "true"), "example.com/A=True ConditionRuleEvaluated: Manifest is example.com/A"},
		{service, celRule("A", "has(object.status)", "object.status.x"), "A=False ConditionRuleEvaluated: Manifest is not A"},
		{service, celRule("A", "object.status.x"), "A=False ConditionRuleExpressionError: celExpressions[0]: no such key: status"},
		{service, celRule("A", "true", "bad"), "A=False ConditionRuleExpressionError: celExpressions[1]: undeclared reference to 'bad'"},
		{service, celRule("A", "object.kind"), "A=False ConditionRuleExpressionError: celExpressions[0]: the result has type string"},
		{service, celRule("A", "quantity('1e999999999').isInteger()"), "A=False ConditionRuleExpressionError: celExpressions[0]: the quantity is out of range"},
		{service, celRule("A", "cel.bind(l, lists.range(5000), l.all(a, l.sum() > 0))"), "A=False ConditionRuleExpressionError: celExpressions[0]: operation cancelled: actual cost limit"},
		{service, celRule("A", "lists.range(100000000000).size() > 0"), "A=False ConditionRuleExpressionError: celExpressions[0]: "},
		{service, saying(celRule("A", "false"), "plain", "result ? 'yes' : object.kind"), "A=False ConditionRuleEvaluated: Service"},
		{service, saying(celRule("A", "true"), "plain", "''"), "A=True ConditionRuleEvaluated: plain"},
		{service, saying(celRule("A", "true"), "plain", "1"), "A=True ConditionRuleEvaluated: messageExpression: the result has type int"},
		{service, workv1.ConditionRule{Condition: "A", Type: "Lua"}, `A=Unknown ConditionRuleInvalid: "Lua" is no type`},
		{service, celRule("Is Ready", "true"), `ConditionRulesValid=False ConditionRuleInvalid: "Is Ready" is no valid condition type`},
		{service, celRule(strings.Repeat("a", 317), "true"), `ConditionRulesValid=False ConditionRuleInvalid: "aaa`},
		{"", celRule("Deleted", "true"), `ConditionRulesValid=False ConditionRuleInvalid: "Deleted" is set by the agent or the hub`},
	} {
		kind := parse(t, cmp.Or(c.object, failedJob)).GroupVersionKind()
		got := summary(t, Conditions([]workv1.ConditionRule{c.rule}, kind, parse(t, c.object)))
		if !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%+v:\n got %s\nwant %s", c.rule, got, c.want)
		}
	}
}

func TestRulesOfAResourceShareABudget(t *testing.T) {
	e := evaluator{budget: 10}
	if holds, err := e.all([]string{"lists.range(20).sum() > 0", "true"}, nil); holds || err == nil || !strings.Contains(err.Error(), "[1]: the rules of this resource") {
		t.Errorf("got %v, %v", holds, err)
	}
}

func TestFunctions(t *testing.T) {
	job := parse(t, failedJob)
	var together sync.WaitGroup
	for _, expression := range []string{
		`hasConditions(object.status) && !hasConditions(object) && !hasConditions(1) && !hasConditions(null)`,
		`object.?spec.replicas.orValue(1) == 1 && object.status.active < 1.5`,
		`object.kind.lowerAscii() == 'job' && object.kind.indexOf('o') == 1 && sets.contains([1, 2], [1])`,
		`[1, 2].isSorted() && ![2, 1].isSorted() && [1, 2].sum() == 3 && [].sum() == 0 && [2, 1, 3].min() == 1 && [2, 3, 1].max() == 3`,
		`[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && [1].indexOf(3) == -1 && dyn([5]).indexOf(5) == 0`,
		`'a1b22'.find('[0-9]+') == '1' && 'a1b22'.findAll('[0-9]+') == ['1', '22'] && 'a1b22'.findAll('[0-9]', 2) == ['1', '2']`,
		`quantity('1Gi').isGreaterThan(quantity('1G')) && quantity('500m').add(1).sub(quantity('0.5')) == quantity('1') && !isQuantity('x')`,
		`quantity('2k').asInteger() == 2000 && !quantity('1m').isInteger() && sign(quantity('-1')) == -1 && quantity('0.5').asApproximateFloat() == 0.5`,
		`semver('1.10.0').compareTo(semver('1.9.0')) == 1 && semver('1.0.0-rc.1').isLessThan(semver('1.0.0')) && semver('1.2.3').minor() == 2 && !isSemver('1')`,
		`url('https://a.example:8/b?c=d#e').getHostname() == 'a.example' && url('/b?c=d').getQuery()['c'] == ['d'] && !isURL('b')`,
		`cidr('10.0.0.0/8').containsIP(ip('10.1.2.3')) && isIP('::1')`,
	} {
		together.Go(func() {
			if got := Conditions([]workv1.ConditionRule{celRule("A", expression)}, job.GroupVersionKind(), job)[0]; got.Status != metav1.ConditionTrue {
				t.Errorf("%s: %s", expression, got.Message)
			}
		})
	}
	together.Wait()
}

func TestAggregate(t *testing.T) {
	for given, want := range map[string]string{
		"":                                   "",
		"B=True,A=False":                     "A=False ConditionRulesAggregated: words\nB=True ConditionRulesAggregated: words",
		"A=True,A=True":                      "A=True ConditionRulesAggregated: It is True on all 2 resources",
		"A=True,A=Unknown":                   "A=Unknown ConditionRulesAggregated: Job ns/1: words",
		"A=Unknown,A=False,A=False":          "A=False ConditionRulesAggregated: Job ns/1: words",
		"Progressing=False,Progressing=True": "Progressing=True ConditionRulesAggregated: Job ns/1: words",
	} {
		var manifests []workv1.ManifestCondition
		for i, entry := range strings.Split(given, ",") {
			m := workv1.ManifestCondition{
				ResourceMeta: workv1.ManifestResourceMeta{Kind: "Job", Namespace: "ns", Name: fmt.Sprint(i)},
				Conditions:   []metav1.Condition{{Type: "Applied", Status: metav1.ConditionTrue, Reason: workv1.AppliedManifestComplete}},
			}
			if name, status, found := strings.Cut(entry, "="); found {
				m.Conditions = append(m.Conditions, metav1.Condition{Type: name, Status: metav1.ConditionStatus(status), Reason: workv1.ConditionRuleEvaluated, Message: "words"})
			}
			manifests = append(manifests, m)
		}
		if got := summary(t, Aggregate(manifests)); got != want {
			t.Errorf("%s:\n got %s\nwant %s", given, got, want)
		}
	}
}
