// Package probe serves a daemon's /metrics, /healthz and /readyz.
package probe

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"
)

// Listen serves on address, unless it is empty, in the background until ctx ends.
// ready says whether the daemon is ready, and what /readyz prints.
func Listen(ctx context.Context, address string, metrics http.Handler, ready func() (bool, string)) error {
	if address == "" {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("%w: choose another address with --listen", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "ok", http.StatusOK) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if ok, text := ready(); ok {
			http.Error(w, text, http.StatusOK)
		} else {
			http.Error(w, text, http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // returns when it is closed
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return nil
}
