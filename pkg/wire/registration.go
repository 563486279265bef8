package wire

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Our own actions on the registration topics. An agent that does not know them ignores them.
const (
	// SpecResyncDone follows the answers to a spec resync request. Its payload is
	// a SpecResync of everything that the edge should hold by now.
	SpecResyncDone Action = "spec.resync_done"
	// Refused tells an edge why its request about Kind and ResourceID had no effect.
	Refused Action = "status.refusal"
)

// More reasons for which an event on the registration topics is refused.
const (
	ErrNotFound       Fault = "not_found"
	ErrOutdated       Fault = "outdated" // it rests on a version that the hub has replaced
	ErrTooManyPending Fault = "too_many_pending"
)

// MaxObjectBytes bounds the payload of an edge's event on the registration topics.
const MaxObjectBytes = 256 << 10

// RefusalOf returns the event that refuses request. Its text is "FAULT: explanation".
func RefusalOf(request *Event, err error) *Event {
	fault := string(FaultOf(err))
	text := fmt.Sprintf("%s: %.1000s", fault, strings.TrimPrefix(err.Error(), fault+": "))
	if !SafeText(text) {
		text = strings.Trim(strconv.QuoteToASCII(text), `"`)
	}
	refusal := AnswerTo(request, Refused)
	refusal.Refusal = text
	return refusal
}

// AnswerTo returns an event for the sender of request, which echoes its ids if they are safe to send.
func AnswerTo(request *Event, action Action) *Event {
	answer := &Event{Kind: request.Kind, Action: action, Cluster: request.Cluster}
	if len(request.ResourceID) <= 64 && len(request.ResourceVersion) <= 64 && SafeText(request.ResourceID+request.ResourceVersion) {
		answer.ResourceID, answer.ResourceVersion = request.ResourceID, request.ResourceVersion
	}
	return answer
}

// Refused returns the error that a refusal carries. It wraps a Fault.
func (e *Event) Refused() error {
	fault, explanation, _ := strings.Cut(e.Refusal, ": ")
	return fmt.Errorf("%w: %s", Fault(fault), explanation)
}

// Holdings are the resourceVersions of the objects of one kind at an edge, by UID.
type Holdings map[string]string

// HoldingsOf reads a SpecResync. An empty payload lists nothing.
func HoldingsOf(payload []byte) (Holdings, error) {
	var list SpecResync
	if len(payload) > 0 {
		if err := Unmarshal(payload, &list); err != nil {
			return nil, err
		}
	}
	held := make(Holdings, len(list.Versions))
	for _, entry := range list.Versions {
		held[entry.ResourceID] = strconv.FormatInt(entry.Version, 10)
	}
	return held, nil
}

// SpecResync returns the holdings as a payload, in order of UID.
func (h Holdings) SpecResync() SpecResync {
	list := SpecResync{Versions: make([]ResourceVersion, 0, len(h))}
	for _, uid := range slices.Sorted(maps.Keys(h)) {
		version, _ := strconv.ParseInt(h[uid], 10, 64) // zero matches no object, which is then sent again
		list.Versions = append(list.Versions, ResourceVersion{uid, version})
	}
	return list
}
