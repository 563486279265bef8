package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/term"
)

// output prints figures on stdout and progress on stderr.
type output struct {
	stdout, stderr io.Writer
	json           bool
	terminal       bool // progress can overwrite itself
	lastProgress   time.Time
	scenario       string
	size           size
}

func newOutput(stdout, stderr io.Writer, json bool) *output {
	file, ok := stderr.(*os.File)
	return &output{stdout: stdout, stderr: stderr, json: json, terminal: ok && term.IsTerminal(int(file.Fd())), lastProgress: time.Now()}
}

const clearLine = "\r\x1b[K"

func (o *output) progress(format string, args ...any) {
	switch text := "  ... " + fmt.Sprintf(format, args...); {
	case o.terminal:
		fmt.Fprint(o.stderr, clearLine, text)
	case time.Since(o.lastProgress) > 10*time.Second:
		fmt.Fprintln(o.stderr, text)
		o.lastProgress = time.Now()
	}
}

func (o *output) print(text string, fields map[string]any) {
	if o.terminal {
		fmt.Fprint(o.stderr, clearLine)
	}
	if !o.json {
		fmt.Fprintln(o.stdout, strings.TrimRight(text, " "))
	} else if fields != nil {
		fields["scenario"], fields["clusters"], fields["works"] = o.scenario, o.size.clusters, o.size.works
		_ = json.NewEncoder(o.stdout).Encode(fields) // like Fprintln, it has nowhere to complain
	}
}

func (o *output) header(opts options) {
	components, transport := "embedded hub and broker", "plain TCP"
	if opts.real {
		components = "kube-apiserver, etcd and Mosquitto"
	}
	if opts.tls {
		transport = "mutual TLS"
	}
	o.print(fmt.Sprintf("%s, %s, %d cores", components, transport, runtime.NumCPU()), nil)
}

func (o *output) begin(scenario string, s size) {
	o.scenario, o.size = scenario, s
	edges := "simulated edges"
	if scenario == realEdgeScenario {
		edges = "real agents on kube-apiserver and etcd"
	}
	o.print(fmt.Sprintf("\n%s: %d clusters, %d works, %s", scenario, s.clusters, s.works, edges), nil)
}

func (o *output) fail(err error) {
	o.print("  FAILED: "+err.Error(), map[string]any{"error": err.Error()})
}

// figure prints one result. target is the project's goal at the default size, or empty.
func (o *output) figure(name string, value float64, unit, target string) {
	number := strconv.FormatFloat(value, 'f', 2, 64)
	if value >= 100 || unit == "" && value == float64(int(value)) {
		number = strconv.FormatFloat(value, 'f', 0, 64)
	}
	text := fmt.Sprintf("  %-48s %9s %-3s", name, number, unit)
	if target != "" {
		text += "  target " + target + " " + unit
	}
	o.print(text, map[string]any{"figure": name, "value": value, "unit": unit, "target": target})
}

func (o *output) seconds(name string, d time.Duration, target string) {
	o.figure(name, d.Seconds(), "s", target)
}

// over reports a wait that was given up.
func (o *output) over(name string, d time.Duration) {
	o.print(fmt.Sprintf("  %-48s %9s s", name, fmt.Sprint("over ", d.Seconds())), map[string]any{"figure": name, "over": d.Seconds(), "unit": "s"})
}

func (o *output) milliseconds(name string, d time.Duration, target string) {
	o.figure(name, float64(d)/float64(time.Millisecond), "ms", target)
}

func (o *output) megabytes(name string, bytes uint64, target string) {
	o.figure(name, float64(bytes)/1e6, "MB", target)
}

func (o *output) count(name string, n int, target string) { o.figure(name, float64(n), "", target) }

func (o *output) besideFloor(elapsed, floor time.Duration, target string) {
	o.seconds("time", elapsed, "")
	o.seconds("floor", floor, "")
	o.figure("time / floor", float64(elapsed)/float64(floor), "x", target)
}

func (o *output) bridgeCost(c cost, cpuTarget string) {
	o.seconds("bridge CPU", c.CPU, cpuTarget)
	o.megabytes("bridge RSS", c.RSS, "")
}

type latencies []time.Duration

func (l latencies) percentile(p int) time.Duration {
	return slices.Sorted(slices.Values(l))[(len(l)*p+99)/100-1]
}

func (o *output) latencies(name string, l latencies, p99Target string) {
	o.milliseconds(name+", p50", l.percentile(50), "")
	o.milliseconds(name+", p99", l.percentile(99), p99Target)
}
