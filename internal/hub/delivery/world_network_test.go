package delivery_test

import (
	"encoding/json"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A network carries events. Towards the edge it keeps order unless it is wild, as one MQTT connection does.
type network struct {
	loss, duplication float64
	delay             time.Duration
	wild              bool
	hints             bool // the broker says when nobody subscribes
	stalledUntil      time.Time

	packets    []packet
	lastToEdge time.Time
	lastSerial int
	newest     map[string]int  // the serial of the newest packet that has reached the edge, by the name of its work
	overtaken  map[string]bool // names for which the edge has had an older packet after that
}

type packet struct {
	at     time.Time
	serial int
	toEdge bool
	event  *wire.Event
}

func nameIn(event *wire.Event) string {
	var metadata metav1.ObjectMeta
	_ = json.Unmarshal([]byte(event.Metadata), &metadata) // a request has none
	return metadata.Name
}

func (w *world) transmit(event *wire.Event, toEdge bool) {
	w.bytes += wire.PacketSize(must(event.Encode("sources/hub/clusters/edge/sourceevents")))
	if w.rand.Float64() < w.loss || toEdge && !w.agent.Connected() {
		w.log("lost %s %s v%s", event.Action, event.ResourceID, event.ResourceVersion)
		return
	}
	w.lastSerial++
	for first := true; first || w.rand.Float64() < w.duplication; first = false {
		at := w.now.Add(time.Millisecond + time.Duration(w.rand.Float64()*w.rand.Float64()*float64(w.delay)))
		if at.Before(w.stalledUntil) {
			at = w.stalledUntil
		}
		if toEdge && !w.wild {
			if at.Before(w.lastToEdge) {
				at = w.lastToEdge
			}
			w.lastToEdge = at
		}
		after, _ := slices.BinarySearchFunc(w.packets, at.Add(1), func(p packet, t time.Time) int { return p.at.Compare(t) })
		w.packets = slices.Insert(w.packets, after, packet{at, w.lastSerial, toEdge, event})
	}
}

func (w *world) deliver(p packet) {
	if !p.toEdge {
		w.receive(p.event)
		return
	}
	w.log("edge gets %s %s v%s %.90s", p.event.Action, p.event.ResourceID, p.event.ResourceVersion, p.event.Payload)
	if name := nameIn(p.event); p.serial < w.newest[name] {
		w.overtaken[name] = true
	} else {
		w.newest[name] = p.serial
	}
	w.agent.Receive(p.event)
}

// hangUp ends the agent's connection. It starts clean, so what was on its way to it is lost.
func (w *world) hangUp() {
	w.agent.Disconnect()
	w.packets = slices.DeleteFunc(w.packets, func(p packet) bool { return p.toEdge && !w.wild })
}

func (w *world) restartAgent() {
	w.hangUp()
	w.agent.Restart()
	w.agent.Connect()
}

// reconnectBridge drops what was on its way to the bridge.
func (w *world) reconnectBridge() {
	w.packets = slices.DeleteFunc(w.packets, func(p packet) bool { return !p.toEdge })
	w.edge.Reconnected(w.now)
	w.auditAt = w.now
}
