package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

const defaultBridgeArgs = "run --kubeconfig {kubeconfig} --mqtt-config {mqtt-config} --listen {listen} --pprof-listen {pprof}"

func buildDefaultBridge(ctx context.Context, dir string) (command []string, err error) {
	binary, err := testbed.BuildBridge(ctx, dir)
	return append([]string{binary}, strings.Fields(defaultBridgeArgs)...), err
}

func (r *rig) startBridge(ctx context.Context, extraArgs ...string) error {
	listen := testbed.FreeAddr()
	placeholders := strings.NewReplacer(
		"{kubeconfig}", r.kubeconfig, "{mqtt-config}", r.mqttConfig, "{broker}", r.broker.URL,
		"{listen}", listen, "{pprof}", r.pprofAddr,
	)
	args := slices.Concat(r.command, extraArgs)
	for i := range args {
		args[i] = placeholders.Replace(args[i])
	}
	var err error
	if r.process, err = testbed.StartProcess(args[0], args[1:]...); err != nil {
		return err
	}
	return r.process.WaitReady(ctx, listen)
}

func (r *rig) stopBridge() error {
	process := r.process
	r.process = nil
	return process.Stop()
}

// cost is what a measured phase took. CPU and writes are the bridge's, for that phase alone.
type cost struct {
	testbed.Usage
	elapsed time.Duration
	writes  int
}

// measure times a phase, whose steps may start the bridge.
func (r *rig) measure(ctx context.Context, steps ...func() error) (c cost, err error) {
	writesBefore, err := r.bridgeWrites(ctx)
	if err != nil {
		return c, err
	}
	var before testbed.Usage
	if r.process != nil {
		if before, err = r.process.Usage(); err != nil {
			return c, err
		}
	}

	stopProfiling := r.profile(ctx)
	err = timed(&c.elapsed, steps...)()
	if err == nil && r.process != nil {
		c.Usage, err = r.process.Usage()
		c.CPU -= before.CPU
	}
	if profileErr := stopProfiling(); err == nil {
		err = profileErr
	}
	if err != nil {
		return c, err
	}
	c.writes, err = r.bridgeWrites(ctx)
	c.writes -= writesBefore
	return c, err
}

// kindsWritten leaves out what the API server writes for itself.
const kindsWritten = "resource=manifestworks|referenceworks|manifestworkreplicasets|managedclusters|managedclusteraddons|clusterprofiles|namespaces|events|edgeidentities"

// bridgeWrites asks the API server, so that it works for any bridge. Refused writes count.
func (r *rig) bridgeWrites(ctx context.Context) (int, error) {
	metrics, err := r.hub.Metrics(ctx)
	return metrics.Writes(kindsWritten+"|leases") - int(r.api.writes.Load()), err
}

// awaitQuietHub waits for a second in which nothing but heartbeats is written.
func (r *rig) awaitQuietHub(ctx context.Context) error { return r.awaitQuiet(ctx, r.hub, kindsWritten) }

func (r *rig) awaitQuiet(ctx context.Context, server *testbed.Hub, kinds string) error {
	for last := -1; ; {
		metrics, err := server.Metrics(ctx)
		if err != nil {
			return err
		}
		writes := metrics.Writes(kinds)
		if writes == last {
			return nil
		}
		last = writes
		r.out.progress("waiting for the API server to go quiet: %d writes so far", writes)
		if err := r.idle(ctx, "", time.Second); err != nil {
			return err
		}
	}
}

// profile saves CPU profiles until it is stopped, and then the heap. A phase's
// length is not known ahead, so it takes short ones, which `go tool pprof` merges.
func (r *rig) profile(ctx context.Context) (stop func() error) {
	if r.profileDir == "" || r.pprofAddr == "" {
		return func() error { return nil }
	}
	save := func(kind, query string) error {
		data, err := testbed.Get(ctx, "http://"+r.pprofAddr+"/debug/pprof/"+query)
		if err != nil {
			return err
		}
		if err := os.MkdirAll(r.profileDir, 0o750); err != nil {
			return err
		}
		name := fmt.Sprintf("%s-%s-%s.pprof", r.name, kind, time.Now().Format("150405.000"))
		return os.WriteFile(filepath.Join(r.profileDir, name), data, 0o600)
	}
	running, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for running.Err() == nil {
			if save("cpu", "profile?seconds=3") != nil {
				time.Sleep(20 * time.Millisecond) // the bridge has yet to start; a lasting fault fails the heap profile too
			}
		}
	}()
	return func() error {
		cancel()
		<-done
		if r.process == nil {
			return nil
		}
		return save("heap", "heap")
	}
}
