package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A message is an event that passed an edge's tap, or was dropped there.
type message struct {
	*wire.Event
	packet  *paho.Publish
	meta    metav1.ObjectMeta
	status  wire.BundleStatus
	toEdge  bool
	dropped bool
	at      time.Time
}

func (m message) String() string {
	parts := []string{fmt.Sprintf("%s %s %.20s %.8s v%s", m.at.Format("15:04:05.000"), m.Action, m.meta.Name, m.ResourceID, m.ResourceVersion)}
	for _, c := range m.status.Conditions {
		parts = append(parts, fmt.Sprintf("%s=%s@%d", c.Type, c.Status, c.ObservedGeneration))
	}
	if isStatusRequest(m) || isSpecRequest(m) {
		parts = append(parts, fmt.Sprintf("%.120s", m.Payload))
	}
	if m.dropped {
		parts = append(parts, "DROPPED")
	}
	return strings.Join(parts, " ")
}

// A match selects messages. Where several are given, all must hold.
type match = func(message) bool

func toEdge(m message) bool          { return m.toEdge }
func fromEdge(m message) bool        { return !m.toEdge }
func wasDropped(m message) bool      { return m.dropped }
func isDelete(m message) bool        { return m.toEdge && !m.DeletedAt.IsZero() }
func isSpec(m message) bool          { return m.toEdge && m.ResourceID != "" && !isDelete(m) }
func isStatusRequest(m message) bool { return m.Action == wire.StatusResyncRequest }
func isSpecRequest(m message) bool   { return m.Action == wire.SpecResyncRequest }
func isStatus(m message) bool        { return !m.toEdge && m.ResourceID != "" }

func isDeleted(m message) bool {
	return meta.IsStatusConditionTrue(m.status.Conditions, wire.WorkDeleted)
}

func named(name string) match { return func(m message) bool { return m.meta.Name == name } }
func since(t time.Time) match { return func(m message) bool { return m.at.After(t) } }

func (m message) matches(all []match) bool {
	return !slices.ContainsFunc(all, func(holds match) bool { return !holds(m) })
}

// A tap is an MQTT proxy between an edge and its broker. It records events, and drops
// chosen ones while acknowledging them, as a broker with a full queue does.
type tap struct {
	net.Listener
	broker  string
	ignored []string // topics that are neither recorded nor dropped

	mu    sync.Mutex
	log   []message
	rules []*dropRule
}

type dropRule struct {
	matches []match
	left    int // negative for no limit
}

func (f *fleet) startTap(ignored ...string) *tap {
	f.t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(f.t, err)
	f.t.Cleanup(func() { _ = listener.Close() })
	t := &tap{Listener: listener, broker: f.broker.Addr, ignored: ignored}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", t.broker)
			if err != nil {
				_ = client.Close()
				continue
			}
			go t.forward(client, server, false)
			go t.forward(server, client, true)
		}
	}()
	return t
}

// forward writes each packet in one call, so the two directions cannot interleave their bytes.
func (t *tap) forward(from, to net.Conn, toEdge bool) {
	defer from.Close()
	defer to.Close()
	var raw bytes.Buffer
	reader := io.TeeReader(bufio.NewReader(from), &raw)
	for {
		raw.Reset()
		packet, err := packets.ReadPacket(reader)
		if err != nil {
			return
		}
		next := to
		if publish, ok := packet.Content.(*packets.Publish); ok && t.drops(paho.PublishFromPacketPublish(publish), toEdge) {
			raw.Reset()
			_, _ = (&packets.Puback{PacketID: publish.PacketID, Properties: &packets.Properties{}}).WriteTo(&raw)
			next = from
		}
		if _, err := next.Write(raw.Bytes()); err != nil {
			return
		}
	}
}

func (t *tap) drops(packet *paho.Publish, toEdge bool) bool {
	event, err := wire.Decode(packet)
	if err != nil || slices.Contains(t.ignored, packet.Topic) {
		return false
	}
	if event.Action == wire.SpecSettleRequest || event.Action == wire.SpecSettled {
		event.ResourceID = "" // it is a token, and tests take an id for a work's
	}
	m := message{Event: event, packet: packet, toEdge: toEdge}
	// Either part may be absent.
	_ = wire.Unmarshal([]byte(event.Metadata), &m.meta)
	if strings.HasPrefix(string(event.Action), "status.") {
		_ = wire.Unmarshal(event.Payload, &m.status)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	m.at = time.Now()
	for _, rule := range t.rules {
		if rule.left != 0 && m.matches(rule.matches) {
			rule.left--
			m.dropped = true
			break
		}
	}
	t.log = append(t.log, m)
	return m.dropped
}

// drop loses every matching message until stop is called.
func (t *tap) drop(matches ...match) (stop func()) { return t.dropNext(-1, matches...) }

// dropNext loses the next count matching messages.
func (t *tap) dropNext(count int, matches ...match) (stop func()) {
	rule := &dropRule{matches, count}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rules = append(t.rules, rule)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		rule.left = 0
	}
}

// messages returns the matching messages so far, dropped ones included.
func (t *tap) messages(matches ...match) []message {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(t.log), func(m message) bool { return !m.matches(matches) })
}
