package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/ocm-mqtt-bridge/bridge/examples"
	"github.com/ocm-mqtt-bridge/bridge/internal/hub/engine"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

// world is everything that the demo runs.
type world struct {
	hubClient
	hub    *testbed.Hub
	broker *testbed.Broker
	dir    string
	listen string // the bridge's

	edges map[string]*simedge.Edge
	links map[string]*testbed.Proxy // from each edge to the broker

	running  sync.WaitGroup
	cleanups []func()
}

func (w *world) logFile() string { return filepath.Join(w.dir, "bridge.log") }

// start runs the hub, the broker and the bridge. The context that it returns ends if the bridge fails.
func (w *world) start(ctx context.Context) (_ context.Context, err error) {
	w.edges, w.links = map[string]*simedge.Edge{}, map[string]*testbed.Proxy{}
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

	if w.hub, err = testbed.StartHub(ctx, testbed.HubOptions{}); err != nil {
		return nil, err
	}
	w.onStop(w.hub.Stop)
	w.hubClient = hubClient{w.hub.Kube.RESTClient()}
	if w.broker, err = testbed.StartBroker(ctx, testbed.BrokerOptions{}); err != nil {
		return nil, err
	}
	w.onStop(w.broker.Stop)

	ctx, cancel := context.WithCancelCause(ctx)
	w.onStop(func() {
		cancel(nil)
		w.running.Wait()
	})
	w.listen = testbed.FreeAddr()
	config := engine.Defaults()
	config.Hub, config.Broker.URL, config.Listen = w.hub.Config, w.broker.URL, w.listen
	config.Log = slog.New(slog.NewTextHandler(log, nil))
	w.running.Go(func() {
		if err := engine.Run(ctx, config); err != nil {
			cancel(fmt.Errorf("the bridge stopped: %w", err))
		}
	})
	return ctx, nil
}

// addEdge starts an edge behind a link of its own.
func (w *world) addEdge(ctx context.Context, name string) error {
	link, err := testbed.StartProxy(w.broker.Addr)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, link.Stop)
	w.links[name] = link
	w.edges[name], err = startEdge(ctx, &w.running, name, broker.Config{URL: w.broker.URLVia(link.Addr)}, nil)
	return err
}

func (w *world) onStop(cleanup func()) { w.cleanups = append(w.cleanups, cleanup) }

func (w *world) stop() {
	for _, cleanup := range slices.Backward(w.cleanups) {
		cleanup()
	}
}
