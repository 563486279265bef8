package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

// A daemon is a long-running bridge command: `ocm-bridge run` or `ocm-bridge agent`.
type daemon struct {
	*testbed.Process
	f    *fleet
	addr string // of /metrics, /healthz and /readyz
	args []string
	env  []string

	memoryCap int // bytes, from the next start on; past it the kernel refuses the process more
}

// runArgs is `ocm-bridge run` for this fleet. Of two flags with one name, the later wins.
func (f *fleet) runArgs(flags ...string) []string {
	return append([]string{"run", "--kubeconfig", f.hub.bridgeKubeconfig, "--broker", f.broker.URL, "--source-id", f.source}, flags...)
}

// startBridge starts `ocm-bridge run` and waits until it is ready.
func (f *fleet) startBridge(flags ...string) *daemon {
	f.t.Helper()
	d := f.launch(f.runArgs(flags...))
	d.awaitReady()
	return d
}

// launch starts the bridge binary with args and a --listen flag, and does not wait.
func (f *fleet) launch(args []string, env ...string) *daemon {
	f.t.Helper()
	d := &daemon{f: f, addr: testbed.FreeAddr(), env: env}
	d.args = slices.Concat(args, []string{"--listen", d.addr})
	d.start()
	return d
}

func (d *daemon) start() {
	t := d.f.t
	t.Helper()
	command := exec.Command(bridgeBinary, d.args...)
	if d.memoryCap > 0 {
		script := fmt.Sprintf(`ulimit -d %d && exec "$0" "$@"`, d.memoryCap>>10)
		command = exec.Command("sh", append([]string{"-c", script, bridgeBinary}, d.args...)...)
	}
	command.Env = append(os.Environ(), d.env...)
	process, err := testbed.StartCommand(command)
	must(t, err)
	d.Process = process
	t.Cleanup(func() {
		process.Kill()
		if log := process.Log(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "\ngoroutine ") {
			t.Errorf("bridge %s raced or crashed:\n%s", d.args[0], log)
		} else if t.Failed() {
			t.Logf("bridge %s logged:\n%s", d.args[0], process.LogTail(25))
		}
	})
}

func (d *daemon) awaitReady() {
	d.f.t.Helper()
	must(d.f.t, d.WaitReady(d.f.ctx, d.addr))
}

// restart kills the process if it runs, starts it with the same arguments and waits until it is ready.
func (d *daemon) restart() {
	d.f.t.Helper()
	d.Kill()
	d.start()
	d.awaitReady()
}

// metric sums the series of ocm_bridge_<name> that match every "label=value".
func (d *daemon) metric(name string, labels ...string) float64 {
	d.f.t.Helper()
	metrics, err := testbed.Scrape(d.f.ctx, d.addr)
	must(d.f.t, err)
	return metrics.Sum("ocm_bridge_"+name, labels...)
}

// awaitMetric waits until a metric has the value want.
func (d *daemon) awaitMetric(want float64, name string, labels ...string) {
	d.f.t.Helper()
	eventually(d.f.t, name+" has its value", func() error {
		got := d.metric(name, labels...)
		return expect(got == want, "%s%v is %v, want %v", name, labels, got, want)
	})
}

// awaitMetricAtLeast waits until a metric has reached want.
func (d *daemon) awaitMetricAtLeast(want float64, name string, labels ...string) {
	d.f.t.Helper()
	eventually(d.f.t, name+" has risen", func() error {
		got := d.metric(name, labels...)
		return expect(got >= want, "%s%v is %v, want at least %v", name, labels, got, want)
	})
}

func (d *daemon) awaitLog(text string) {
	d.f.t.Helper()
	eventually(d.f.t, "the log mentions "+text, func() error { return expect(strings.Contains(d.Log(), text), "it does not") })
}

// command runs the bridge binary to its end, and returns all of its output and its exit code.
func (f *fleet) command(args ...string) (output string, code int) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.ctx, patience())
	defer cancel()
	out, err := exec.CommandContext(ctx, bridgeBinary, args...).CombinedOutput()
	if ctx.Err() != nil {
		f.t.Fatalf("bridge %v did not exit:\n%s", args, out)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return string(out), exit.ExitCode()
	}
	must(f.t, err)
	return string(out), 0
}

// probe returns an error unless a path such as /readyz answers 200.
func (d *daemon) probe(path string) error {
	_, err := testbed.Get(d.f.ctx, "http://"+d.addr+path)
	return err
}
