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
	MaxEventBytes = 1 << 20 // the whole MQTT packet
	MaxNesting    = 32      // levels of JSON objects and arrays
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

var errTooDeep = fmt.Errorf("%w: the limit is %d levels of JSON", ErrTooDeep, MaxNesting)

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
	if nestsDeeperThan(message.Payload, MaxNesting) {
		return nil, errTooDeep
	}
	e, err := Decode(message)
	if err != nil {
		return nil, err
	}
	// In structured mode the data may have been hidden in base64.
	if len(e.Payload) != len(message.Payload) && nestsDeeperThan(e.Payload, MaxNesting) {
		return nil, errTooDeep
	}
	if e.Cluster != "" && e.Cluster != cluster {
		return nil, fmt.Errorf("%w: clustername is %.80q", ErrWrongCluster, e.Cluster)
	}
	e.Cluster = cluster
	return e, nil
}

func nestsDeeperThan(json []byte, limit int) bool {
	depth := 0
	for i := 0; i < len(json); i++ {
		switch json[i] {
		case '"':
			for i++; i < len(json) && json[i] != '"'; i++ {
				if json[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			if depth++; depth > limit {
				return true
			}
		case '}', ']':
			depth--
		}
	}
	return false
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
