package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

const monitoringDir = "../../deploy/monitoring/"

func readText(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal([]byte(readText(t, monitoringDir+"dashboard.json")), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	return queries
}

func TestAlertsFireWhenTheyShouldAndDashboardQueriesParse(t *testing.T) {
	needsPrograms(t, "promtool")
	f := newFleet(t)
	runProgram(t, "", "promtool", "test", "rules", monitoringDir+"alerts_test.yaml")

	rules := []byte("groups:\n- name: dashboard\n  rules:\n")
	for i, query := range dashboardQueries(t) {
		rules = fmt.Appendf(rules, "  - {record: panel%d, expr: %q}\n", i, strings.ReplaceAll(query, "$__rate_interval", "1m"))
	}
	runProgram(t, "", "promtool", "check", "rules", f.file("rules.yaml", string(rules)))
}

func TestEachAlertIsTestedAndHasARunbookSection(t *testing.T) {
	t.Parallel()
	alerts, tests := readText(t, monitoringDir+"alerts.yaml"), readText(t, monitoringDir+"alerts_test.yaml")
	runbook := readText(t, "../../docs/operate.md")
	for _, rule := range strings.Split(alerts, "- alert: ")[1:] {
		name, _, _ := strings.Cut(rule, "\n")
		if !strings.Contains(rule, "runbook_url: docs/operate.md#"+strings.ToLower(name)+"\n") || !strings.Contains(runbook, "\n### "+name+"\n") {
			t.Errorf("%s does not link to a section of its name", name)
		}
		if !strings.Contains(tests, "- alertname: "+name+"\n") {
			t.Errorf("no test makes %s fire", name)
		}
	}
}

func TestEveryMetricInTheAlertsAndTheDashboardExists(t *testing.T) {
	f := newFleet(t)
	e := f.addEdge()
	working := f.startTemplateBridge()
	e.createWork("web", "1").awaitApplied()
	banner := e.createTemplate("banner", "1")
	e.createRef("banner", banner).awaitRevision(banner)
	dir := t.TempDir()
	f.succeed("certs", "--pki", dir, "--host", "127.0.0.1")
	withCertificates := f.launch(f.otherSource().runArgs("--ca-file", dir+"/ca.crt"))
	withCertificates.awaitLog("waiting for the broker")

	uses := readText(t, monitoringDir+"alerts.yaml") + strings.Join(dashboardQueries(t), "\n")
	for _, use := range regexp.MustCompile(`(ocm_bridge_\w+)(\{.*?\})?`).FindAllStringSubmatch(uses, -1) {
		// A series must exist with the labels that the query asks for.
		label := regexp.MustCompile(`\w+="\w+"`).FindString(use[2])
		eventually(t, "the bridge exports "+use[0], func() error {
			for _, d := range []*daemon{working, withCertificates} {
				page, err := testbed.Get(f.ctx, "http://"+d.addr+"/metrics")
				must(t, err)
				if regexp.MustCompile(`(?m)^` + use[1] + `\b.*` + label).Match(page) {
					return nil
				}
			}
			return expect(false, "it does not")
		})
	}
}
