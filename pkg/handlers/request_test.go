package handlers_test

import (
	"errors"
	"testing"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/addon"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/cluster"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/internal/fixture"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/lease"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func TestEveryHandlerAdmitsItsSender(t *testing.T) {
	findAddOn := func(string, string) *objects.AddOn { return &objects.AddOn{} }
	for name, handler := range map[string]struct {
		handle     func(handlers.Request) error
		pendingToo bool
	}{
		"join":           {func(r handlers.Request) error { return second(cluster.HandleJoin(r)) }, true},
		"cluster resync": {func(r handlers.Request) error { return second(cluster.HandleResync(r)) }, true},
		"cluster update": {func(r handlers.Request) error { return second(cluster.HandleUpdate(r)) }, false},
		"cluster status": {func(r handlers.Request) error { return second(cluster.HandleStatus(r)) }, false},
		"add-on resync":  {func(r handlers.Request) error { return second(addon.HandleResync(r)) }, false},
		"add-on status":  {func(r handlers.Request) error { return second(addon.HandleStatus(r, findAddOn)) }, false},
		"will":           {func(r handlers.Request) error { return second(lease.HandleWill(r, lease.Presence{})) }, false},
		"heartbeat": {func(r handlers.Request) error {
			_, _, err := lease.HandleHeartbeat(r, lease.Presence{})
			return err
		}, false},
	} {
		var pending, missing error = wire.ErrNotServed, wire.ErrNotFound
		if handler.pendingToo {
			pending = nil
		}
		if name == "join" {
			missing = nil
		}
		for edit, want := range map[string]error{
			`{}`:                                  nil,
			`{"spec":{"hubAcceptsClient":false}}`: pending,
			`{"metadata":{"labels":null}}`:        wire.ErrForbidden,
			`{"metadata":{"uid":"second"}}`:       wire.ErrOutdated,
		} {
			if err := handler.handle(fixture.Request(t, "{}", edit)); !errors.Is(err, want) {
				t.Errorf("%s for a cluster with %s gives %v, want %v", name, edit, err, want)
			}
		}
		stranger := fixture.Request(t, "{}")
		stranger.Cluster = nil
		if err := handler.handle(stranger); !errors.Is(err, missing) {
			t.Errorf("%s without a cluster gives %v, want %v", name, err, missing)
		}
	}
}

func second[T any](_ T, err error) error { return err }
