package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

func TestInstalledBinariesDeliverAWorkWithoutTheCheckout(t *testing.T) {
	if os.Getenv("BRIDGE_E2E_RELEASE") == "" {
		t.Skip("compiles the last commit from scratch: set BRIDGE_E2E_RELEASE=1")
	}
	f := newFleet(t)
	root, err := testbed.ModuleDir(f.ctx, testbed.Module)
	must(t, err)
	clone, home := filepath.Join(t.TempDir(), "clone"), t.TempDir()
	runProgram(t, "", "git", "clone", "--quiet", "file://"+root, clone)
	runProgram(t, "", "env", "GOBIN="+home, "go", "-C", clone, "install", "-buildvcs=true", "./cmd/bridge")
	archive := strings.TrimSpace(runProgram(t, "", filepath.Join(clone, "deploy/release.sh"), runtime.GOOS+"/"+runtime.GOARCH))
	runProgram(t, "", "tar", "-xzf", filepath.Join(clone, archive), "-C", home, "--strip-components=1")
	described := strings.Split(runProgram(t, "", "git", "-C", clone, "describe", "--tags", "--always"), "-g")
	tagOrCommit := strings.TrimSpace(described[len(described)-1])
	must(t, os.RemoveAll(clone))

	for _, name := range []string{"bridge", "ocm-bridge"} {
		binary, own := filepath.Join(home, name), f.otherSource()
		requireText(t, runProgram(t, "", binary, "version"), tagOrCommit)
		requireText(t, runProgram(t, "", binary, "status", "--help"), "template "+name+" status")
		command := exec.Command(binary, own.runArgs("--listen", testbed.FreeAddr())...)
		command.Dir = home
		process, err := testbed.StartCommand(command)
		must(t, err)
		t.Cleanup(process.Kill)
		own.addEdge().createWork("web", "1").awaitApplied().delete().awaitGone()
		must(t, process.Stop())
	}
	if testbed.Real() {
		requireText(t, runProgram(t, "", "helm", "template", filepath.Join(home, "deploy/chart"), "--include-crds"), "user system:bridge", "kind: ReferenceWork")
	}
}
