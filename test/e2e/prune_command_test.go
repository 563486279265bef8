package e2e

import (
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// No bridge runs here. The test writes the annotation in its place.
func TestPruneRequestsOnlyTheStraysThatItShowed(t *testing.T) {
	f := newFleet(t)
	m := f.addMember(60)
	list := func(strays string) {
		f.patchCluster(m.name, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, v1alpha1.StraysAnnotation, strays))
	}
	requested := func() string { return m.get().Annotations[v1alpha1.PruneAnnotation] }
	const web, odd, late = `{"name":"web","uid":"1"}`, `{"name":"a\u001b[2J","uid":"2"}`, `{"name":"late","uid":"3"}`
	requireText(t, f.operate("prune", m.name), "no strays")
	list("web")
	f.fail([]string{"prune", m.name, "--yes"}, "cannot be read")
	list("[" + web + "," + odd + "]")
	f.fail([]string{"prune", m.name}, "web (UID 1)", "a\ufffd[2J (UID 2)", "nothing was changed")
	must(t, expect(requested() == "", "it did not wait for an answer"))

	command := exec.Command(bridgeBinary, "prune", m.name, "--timeout=10m", "--kubeconfig", f.hub.Kubeconfig)
	answer, err := command.StdinPipe()
	must(t, err)
	process, err := testbed.StartCommand(command)
	must(t, err)
	t.Cleanup(process.Kill)
	prune := &daemon{Process: process, f: f}
	prune.awaitLog("[y/N]")
	list("[" + web + "," + odd + "," + late + "]")
	_, err = io.WriteString(answer, "y\n")
	must(t, err)
	eventually(t, "the shown strays are requested", func() error { return expect(requested() == "["+web+","+odd+"]", "%q is", requested()) })
	must(t, expect(!strings.Contains(prune.Log(), "is pruned"), "it did not wait"))
	list("[" + late + "]")
	prune.awaitLog(m.name + " is pruned")

	m.accept(false)
	f.fail([]string{"prune", m.name, "--yes", "--timeout=1ms"}, "left: late (UID 3)", "the request stands", "not accepted")
	must(t, expect(requested() == "["+late+"]", "%q is requested", requested()))
}
