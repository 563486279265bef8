package wire

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"pgregory.net/rapid"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/recording"
)

func anyEvent(t *rapid.T) *Event {
	text := rapid.String().Filter(SafeText)
	e := &Event{
		Kind:            rapid.SampledFrom([]Kind{Works, Clusters, AddOns, AddOnsV1beta1, Leases}).Draw(t, "kind"),
		Action:          rapid.SampledFrom([]Action{SpecCreate, SpecDelete, SpecResyncRequest, StatusUpdate, StatusResyncResponse}).Draw(t, "action"),
		Source:          rapid.StringMatching(`[a-z][a-z0-9-]{0,20}`).Draw(t, "source"),
		Cluster:         text.Draw(t, "cluster"),
		OriginalSource:  text.Draw(t, "original source"),
		ResourceID:      text.Draw(t, "id"),
		ResourceVersion: text.Draw(t, "version"),
		Metadata:        text.Draw(t, "metadata"),
		StatusHash:      text.Draw(t, "hash"),
		Refusal:         text.Draw(t, "refusal"),
		SequenceID:      rapid.Int64().Draw(t, "sequence"),
	}
	if rapid.Bool().Draw(t, "deleted") {
		e.DeletedAt = time.Unix(rapid.Int64Range(1, 1<<33).Draw(t, "deleted at"), 0).UTC()
	} else {
		e.Payload = rapid.SliceOfN(rapid.Byte(), 1, 300).Draw(t, "payload")
	}
	return e
}

func packetBytes(m *paho.Publish) []byte {
	var raw bytes.Buffer
	m.QoS = 1
	_, _ = m.Packet().WriteTo(&raw) // a buffer does not fail
	return raw.Bytes()
}

func TestEventSurvivesTheWireAndItsSizeIsKnown(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := anyEvent(t)
		message, err := want.Encode("a/topic")
		if err != nil {
			t.Fatal(err)
		}
		raw := packetBytes(message)
		if slack := PacketSize(message) - len(raw); slack < 0 || slack > 10 {
			t.Fatalf("PacketSize is %d for a packet of %d bytes", PacketSize(message), len(raw))
		}
		packet, err := packets.ReadPacket(bytes.NewReader(raw))
		if err != nil {
			t.Fatal(err)
		}
		got, err := Decode(paho.PublishFromPacketPublish(packet.Content.(*packets.Publish)))
		if err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(got.Payload, want.Payload) {
			t.Fatalf("the payload is %q, want %q", got.Payload, want.Payload)
		}
		if got.Payload = want.Payload; !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func TestEventsFromAnEdgeAreRefusedByReason(t *testing.T) {
	set := func(key, value string) func(*paho.Publish) {
		return func(m *paho.Publish) {
			m.Properties.User = slices.DeleteFunc(m.Properties.User, func(p paho.UserProperty) bool { return p.Key == key })
			if value != "" {
				m.Properties.User.Add(key, value)
			}
		}
	}
	payload := func(text string) func(*paho.Publish) { return func(m *paho.Publish) { m.Payload = []byte(text) } }
	structured := func(data string) func(*paho.Publish) {
		return func(m *paho.Publish) {
			m.Properties = &paho.PublishProperties{ContentType: "application/cloudevents+json"}
			m.Payload = []byte(`{"specversion":"1.0","id":"1","source":"a","type":"a.status.update_request",` + data + `}`)
		}
	}
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for name, test := range map[string]struct {
		change func(*paho.Publish)
		want   error
	}{
		"as recorded":           {func(*paho.Publish) {}, nil},
		"no cluster name":       {set("ce-clustername", ""), nil},
		"unknown extension":     {set("ce-future", "x"), nil},
		"nesting at the limit":  {payload(nested(MaxNesting)), nil},
		"brackets in a string":  {payload(`["\"` + nested(100) + `"]`), nil},
		"nesting past it":       {payload(nested(MaxNesting + 1)), ErrTooDeep},
		"after an escaped \\":   {payload(`["\\",` + nested(100) + `]`), ErrTooDeep},
		"nesting in base64":     {structured(`"data_base64":"` + base64.StdEncoding.EncodeToString([]byte(nested(100))) + `"`), ErrTooDeep},
		"oversize":              {payload(strings.Repeat(" ", MaxEventBytes)), ErrOversize},
		"another cluster":       {set("ce-clustername", "edge2"), ErrWrongCluster},
		"MQTT 3, no properties": {func(m *paho.Publish) { m.Properties = nil }, ErrMalformed},
		"not a CloudEvent":      {func(m *paho.Publish) { m.Properties = &paho.PublishProperties{} }, ErrMalformed},
		"no id":                 {set("ce-id", ""), ErrMalformed},
		"no type":               {set("ce-type", ""), ErrMalformed},
		"type without action":   {set("ce-type", "hello"), ErrUnknownType},
		"bad sequence id":       {set("ce-sequenceid", "1e9"), ErrMalformed},
		"bad deletion time":     {set("ce-deletiontimestamp", "yesterday"), ErrMalformed},
	} {
		t.Run(name, func(t *testing.T) {
			message := recording.Load(t, "02-create")[1].Publish
			test.change(message)
			e, err := DecodeFromEdge("edge1", message)
			if !errors.Is(err, test.want) || err != nil && FaultOf(err) != test.want { //nolint:errorlint // a Fault is compared as a label
				t.Fatalf("the error is %v, want %v", err, test.want)
			}
			if err == nil && e.Cluster != "edge1" {
				t.Errorf("the cluster is %q, want the topic's", e.Cluster)
			}
		})
	}
}

func TestSafeTextIsWhatABrokerAccepts(t *testing.T) {
	for text, want := range map[string]bool{
		"": true, "plain": true, "é 日本 🚀 \u00a0\u2028\ufffd": true, strings.Repeat("x", 65535): true,
		strings.Repeat("x", 65536): false, "\x00": false, "a\n": false, "\x7f": false, "\u0085": false, "\u009f": false,
		"\ufdd0": false, "\ufffe": false, "\U0001ffff": false, "\xff": false, "\xed\xa0\x80": false,
	} {
		if SafeText(text) != want {
			t.Errorf("SafeText(%.20q) is %v", text, !want)
		}
	}
}

// The input is a whole MQTT message: properties as lines of key=value, a content type and a payload.
func FuzzDecodeFromEdge(f *testing.F) {
	for _, name := range []string{"02-create", "08-delete-and-repeat", "16-structured-mode", "28-broker-restart-resync-nonempty"} {
		for _, m := range recording.Load(f, name) {
			var lines []string
			for _, p := range m.Properties.User {
				lines = append(lines, p.Key+"="+p.Value)
			}
			f.Add(strings.Join(lines, "\n"), m.Properties.ContentType, m.Payload)
		}
	}
	f.Fuzz(func(t *testing.T, lines, contentType string, payload []byte) {
		message := &paho.Publish{Payload: payload, Properties: &paho.PublishProperties{ContentType: contentType}}
		for line := range strings.SplitSeq(lines, "\n") {
			key, value, _ := strings.Cut(line, "=")
			message.Properties.User.Add(key, value)
		}
		e, err := DecodeFromEdge("edge1", message)
		if err != nil {
			if _, ok := errors.AsType[Fault](err); !ok || len(err.Error()) > 2500 {
				t.Fatalf("an error of %d bytes, with a reason: %v: %.300v", len(err.Error()), ok, err)
			}
			return
		}
		if e.Cluster != "edge1" {
			t.Fatalf("an event for %q was accepted", e.Cluster)
		}
		if CheckShape(e.Payload) != nil {
			t.Fatalf("a payload past the nesting limit was accepted: %.200s", e.Payload)
		}
		var status BundleStatus
		if Unmarshal(e.Payload, &status) != nil {
			return
		}
		if !json.Valid(e.Payload) {
			t.Fatalf("%q was read as a status", e.Payload)
		}
		if hash, err := StatusHash(status.WorkStatus()); err == nil && len(hash) != 64 {
			t.Fatalf("the hash is %q", hash)
		}
	})
}
