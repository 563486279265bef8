package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/ocm-mqtt-bridge/bridge/examples"
	"github.com/ocm-mqtt-bridge/bridge/internal/hub/engine"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

// world is everything that the demo runs.
type world struct {
	hubClient
	hub    *testbed.Hub
	broker *testbed.Broker
	log    *slog.Logger
	dir    string
	listen string // the bridge's

	edges map[string]*edge
	links map[string]*testbed.Proxy // from each edge to the broker

	remark string // what the current step saw that was too quick for the table

	cancel   context.CancelCauseFunc
	running  sync.WaitGroup
	cleanups []func()
}

func (w *world) logFile() string { return filepath.Join(w.dir, "bridge.log") }

// start runs the API servers, the broker and the bridge. The context that it returns ends if the bridge or an agent fails.
func (w *world) start(ctx context.Context) (_ context.Context, err error) {
	w.edges, w.links = map[string]*edge{}, map[string]*testbed.Proxy{}
	if w.dir, err = os.MkdirTemp("", "bridge-demo-"); err != nil {
		return nil, err
	}
	w.onStop(func() { _ = os.RemoveAll(w.dir) })
	if err := os.CopyFS(filepath.Join(w.dir, "examples"), examples.FS); err != nil {
		return nil, err
	}
	log, err := os.Create(w.logFile())
	if err != nil {
		return nil, err
	}
	w.onStop(func() { _ = log.Close() })
	w.log = slog.New(slog.NewTextHandler(log, nil))

	if err := w.startServers(ctx); err != nil {
		return nil, err
	}
	w.hubClient = hubClient{w.hub.Kube.RESTClient()}
	if w.broker, err = testbed.StartBroker(ctx, testbed.BrokerOptions{}); err != nil {
		return nil, err
	}
	w.onStop(w.broker.Stop)

	ctx, w.cancel = context.WithCancelCause(ctx)
	w.onStop(func() {
		w.cancel(nil)
		w.running.Wait()
	})
	w.listen = testbed.FreeAddr()
	config := engine.Defaults()
	config.Hub, config.Broker.URL, config.Listen = w.hub.Config, w.broker.URL, w.listen
	config.Log = w.log
	w.keepRunning("the bridge", func() error { return engine.Run(ctx, config) })
	return ctx, nil
}

// startServers starts the API servers of the hub and the edges, all at once.
func (w *world) startServers(ctx context.Context) error {
	var starting errgroup.Group
	edges := make([]*edge, len(edgeNames))
	for i, name := range edgeNames {
		starting.Go(func() (err error) { edges[i], err = startEdge(ctx, name, ""); return err })
	}
	starting.Go(func() (err error) { w.hub, err = testbed.StartHub(ctx, testbed.HubOptions{}); return err })
	err := starting.Wait()
	if w.hub != nil {
		w.onStop(w.hub.Stop)
	}
	for _, e := range edges {
		if e != nil {
			w.edges[e.name] = e
			w.onStop(e.Stop)
		}
	}
	return err
}

// connect starts an edge's agent behind a link of its own.
func (w *world) connect(ctx context.Context, name string) error {
	link, err := testbed.StartProxy(w.broker.Addr)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, link.Stop)
	w.links[name] = link
	w.keepRunning("the agent of "+name, func() error {
		return w.edges[name].runAgent(ctx, broker.Config{URL: w.broker.URLVia(link.Addr)}, w.log)
	})
	return nil
}

// keepRunning ends the demo if run fails.
func (w *world) keepRunning(what string, run func() error) {
	w.running.Go(func() {
		if err := run(); err != nil {
			w.cancel(fmt.Errorf("%s stopped: %w", what, err))
		}
	})
}

func (w *world) onStop(cleanup func()) { w.cleanups = append(w.cleanups, cleanup) }

func (w *world) stop() {
	for _, cleanup := range slices.Backward(w.cleanups) {
		cleanup()
	}
}
