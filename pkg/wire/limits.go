package wire

import (
	"errors"
	"fmt"
	"unicode"
	"unicode/utf8"

	"github.com/eclipse/paho.golang/paho"
)

// Limits on what an edge may send.
const (
	MaxEventBytes    = 1 << 20 // the whole MQTT packet
	MaxNesting       = 32      // levels of JSON objects and arrays
	MaxAttributes    = 64      // user properties, and fields at the top level of a JSON text
	MaxMetadataBytes = 65535   // the most that binary mode can carry

	// A JSON text may hold FreeListEntries in all of its lists, and one more for each BytesPerListEntry
	// of its size. The smallest entry of a real status or resync request has over 50 bytes.
	FreeListEntries   = 1000
	BytesPerListEntry = 40
)

// A Fault is a class of bad event. Its text is a metric label.
type Fault string

func (f Fault) Error() string { return string(f) }

// The reasons for which an event is refused.
const (
	ErrMalformed    Fault = "malformed"
	ErrUnknownType  Fault = "unknown_type"
	ErrOversize     Fault = "oversize"
	ErrTooDeep      Fault = "too_deep"
	ErrWrongCluster Fault = "wrong_cluster" // it names another cluster than its topic does
	ErrNotServed    Fault = "not_served"
	ErrRateLimited  Fault = "rate_limited"
	ErrBacklogFull  Fault = "backlog_full"
	ErrForbidden    Fault = "forbidden" // it asks for something that an edge may not do
)

// FaultOf returns the class of err. An error without one counts as malformed input.
func FaultOf(err error) Fault {
	if fault, ok := errors.AsType[Fault](err); ok {
		return fault
	}
	return ErrMalformed
}

// DecodeFromEdge decodes a message that arrived on the topic of cluster, and holds it to the limits.
func DecodeFromEdge(cluster string, message *paho.Publish) (*Event, error) {
	if size := PacketSize(message); size > MaxEventBytes {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrOversize, size, MaxEventBytes)
	}
	if message.Properties != nil {
		if err := checkAttributes(len(message.Properties.User)); err != nil {
			return nil, err
		}
	}
	if err := CheckShape(message.Payload); err != nil {
		return nil, err
	}
	e, err := Decode(message)
	if err != nil {
		return nil, err
	}
	// In structured mode the data may have been hidden in base64.
	if len(e.Payload) != len(message.Payload) {
		if err := CheckShape(e.Payload); err != nil {
			return nil, err
		}
	}
	if len(e.Metadata) > MaxMetadataBytes {
		return nil, fmt.Errorf("%w: %d bytes of metadata, and the limit is %d", ErrOversize, len(e.Metadata), MaxMetadataBytes)
	}
	if err := CheckShape([]byte(e.Metadata)); err != nil {
		return nil, fmt.Errorf("metadata: %w", err)
	}
	if e.Cluster != "" && e.Cluster != cluster {
		return nil, fmt.Errorf("%w: clustername is %.80q", ErrWrongCluster, e.Cluster)
	}
	e.Cluster = cluster
	return e, nil
}

// PacketSize returns an upper bound, exact to a few bytes, on the size of message as a PUBLISH packet.
func PacketSize(message *paho.Publish) int {
	const header = 1 + 4 + 2 + 2 + 4 // type, length, topic length, packet id, properties length
	size := header + len(message.Topic) + len(message.Payload)
	if p := message.Properties; p != nil {
		size += 3 + len(p.ContentType)
		for _, property := range p.User {
			size += 5 + len(property.Key) + len(property.Value)
		}
	}
	return size
}

// SafeText reports whether s can be an MQTT property. A broker disconnects a
// client for a control character or a non-character, and paho cuts long strings silently.
func SafeText(s string) bool {
	if len(s) > 65535 || !utf8.ValidString(s) {
		return false
	}
	for _, r := range s {
		if unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.Is(unicode.Noncharacter_Code_Point, r) {
			return false
		}
	}
	return true
}
