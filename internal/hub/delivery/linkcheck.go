package delivery

import (
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// An agent never says that it lacks a work, and a stalled link is just as silent. But it
// confirms any delete, also of a work that it never had, and it handles messages in order. So
// a question, followed by a confirmed delete of a made-up work, that got no answer means "no".

const (
	linkCheckPrefix = "ocm-bridge-link-check-"
	// denialsToBelieve allows for a broker that drops single messages.
	denialsToBelieve = 3
)

// A linkCheck is the last such delete.
type linkCheck struct {
	uid    types.UID
	sentAt time.Time
}

// unanswered returns the slots whose blocking work has not been heard of when we last asked.
func (e *Edge) unanswered() (slots []*slot) {
	for _, s := range e.sorted() {
		if s.blocked() && s.silences > 0 {
			slots = append(slots, s)
		}
	}
	return slots
}

// checkLink asks about each blocking work that has fallen silent, and follows that with a link check.
func (e *Edge) checkLink(now time.Time) {
	e.linkCheckWanted = false
	slots := e.unanswered()
	if len(slots) == 0 {
		return
	}
	for _, s := range slots {
		e.ask(s, now)
	}
	e.flushQuestions(now)
	e.linkCheck = linkCheck{types.UID(linkCheckPrefix + strconv.FormatInt(now.UnixNano(), 36)), now}
	offer := e.deletion(linkCheckPrefix+string(e.config.ClusterUID), e.linkCheck.uid, 0, now)
	e.outbox = append(e.outbox, Message{Type: LinkCheck, Offer: offer})
}

// takeLinkCheck reports whether a status is about a link check.
func (e *Edge) takeLinkCheck(report *work.Report, now time.Time) bool {
	if report.UID != e.linkCheck.uid || !report.Deleted {
		return strings.HasPrefix(string(report.UID), linkCheckPrefix)
	}
	for _, s := range e.unanswered() {
		if s.seen.heardAt.After(e.linkCheck.sentAt) {
			continue
		}
		e.endRequest(s)
		s.attempts, s.retryAt = 0, now.Add(patience) // a delayed answer may still come
		if s.seen.denials++; s.seen.denials == denialsToBelieve {
			s.see(sighting{kind: absent})
		}
		e.review(s, now)
	}
	e.linkCheck = linkCheck{}
	return true
}
