package delivery

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func TestStatusRequestsFitThePacketLimitAndListEveryWork(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(2048, 200_000).Draw(t, "limit")
		hashes := make([]wire.ResourceHash, rapid.IntRange(1, 1500).Draw(t, "works"))
		for i := range hashes {
			hashes[i] = wire.ResourceHash{ResourceID: fmt.Sprintf("%064d", i), Hash: strings.Repeat("f", 64)}
		}
		listed := 0
		for _, event := range statusRequests("edge", hashes, limit) {
			var request wire.StatusResync
			event.Source = "hub"
			packet, err := event.Encode("sources/hub/clusters/edge/sourceevents")
			// An empty list would ask for everything.
			if err != nil || wire.Unmarshal(event.Payload, &request) != nil || len(request.Hashes) == 0 || wire.PacketSize(packet) > limit {
				t.Fatalf("a request has %d bytes and %d entries (%v)", wire.PacketSize(packet), len(request.Hashes), err)
			}
			listed += len(request.Hashes)
		}
		if listed != len(hashes) {
			t.Fatalf("%d of %d works are listed", listed, len(hashes))
		}
	})
}
