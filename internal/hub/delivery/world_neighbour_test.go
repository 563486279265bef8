package delivery_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// contested is the name that another source uses too.
const contested = "contested"

// A neighbour is another source with a perfect link to the same edge. Its work's resource is called theirs.
type neighbour struct {
	*world
	uid types.UID // empty while it has no work

	heard   bool // the last that the bridge has heard about the name is this work
	denials int  // link checks that the bridge has seen answered since
}

func (n *neighbour) tell(event wire.Event) {
	event.Kind, event.Source, event.Cluster, event.ResourceID = wire.Works, "neighbour", cluster, string(n.uid)
	event.Metadata = fmt.Sprintf(`{"name":%q}`, contested)
	n.agent.Receive(&event)
}

// create takes the name only while we have no use for it, since the agent lets the last sender win.
func (n *neighbour) create() {
	_, held := n.agent.Work(contested)
	sending := slices.ContainsFunc(n.packets, func(p packet) bool { return nameIn(p.event) == contested })
	if n.agent.Connected() && !held && !sending && n.hub[contested] == nil && n.cache[contested] == nil {
		n.uid, n.heard = "their-"+n.newUID(), false
		n.log("the neighbour creates %s", n.uid)
		n.resend()
	}
}

func (n *neighbour) resend() {
	if _, held := n.agent.Work(contested); n.uid != "" && !held {
		n.tell(wire.Event{Action: wire.SpecCreate, ResourceVersion: "1", Payload: n.spec("theirs", "").Payload})
	}
}

// holds reports whether its work is on the edge, or was when the agent stopped. It gives up once we have overwritten it.
func (n *neighbour) holds() bool {
	if held, found := n.agent.Work(contested); found && held.UID != n.uid {
		n.uid = ""
	}
	return n.uid != ""
}

func (n *neighbour) delete() {
	if n.holds() && n.agent.Connected() {
		n.log("the neighbour deletes %s", n.uid)
		n.tell(wire.Event{Action: wire.SpecDelete, ResourceVersion: "2", DeletedAt: n.now.Add(-time.Second)})
		n.uid = ""
	}
}

func (n *neighbour) overhear(report *work.Report) {
	if report.Name == contested {
		n.heard, n.denials = report.UID == n.uid, 0
	} else if strings.Contains(report.Name, "link-check") && report.Deleted {
		n.denials++
	}
}

// knownToBridge reports whether the bridge has no excuse for sending anything under the name.
func (n *neighbour) knownToBridge() bool { return n.holds() && n.heard && n.denials < 3 }
