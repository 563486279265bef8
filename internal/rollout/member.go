package rollout

import (
	"fmt"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// A Key names a reference.
type Key struct{ Cluster, Name string }

// A Member is one reference to the template, or one that fan-out is about to make.
type Member struct {
	Key
	Group string
	Link  Link

	// Has is the revision that the reference stands for. It is zero if there is none yet.
	Has v1alpha1.Revision
	// Pin is nil if it has none. Unless PinStored, a restart would forget it.
	Pin       *v1alpha1.Pin
	PinStored bool
	// Shown is true once the edge has reported on Has, and Outcome is what it said.
	Shown   bool
	Outcome Outcome
	Why     string // it failed
}

// A Link is what is known of a cluster's connection.
type Link int

// The states of a link.
const (
	Unheard Link = iota // it has not spoken to this process, nor ignored it, so it counts as online
	Online
	Offline
)

// An Outcome is how a revision has done on one cluster.
type Outcome int

// The outcomes.
const (
	Undecided Outcome = iota
	Succeeded
	Failed
)

func (m *Member) suspended() bool { return m.Pin != nil && m.Pin.Suspended }

// A standing is where a member is in the rollout of the target.
type standing int

const (
	waiting   standing = iota + 1 // for its turn
	away                          // offline, with no verdict
	running                       // it holds a slot
	soaking                       // it has succeeded, and keeps its slot for a while
	succeeded                     // this and the next stay when it goes offline
	failed
	timedOut
)

// A clock says since when a member has stood as it does. Clocks are not stored: after a restart a soak starts again, which is safe.
type clock struct {
	standing standing
	since    time.Time
}

// judge returns a member's clock, and when time alone will change it.
func (r *round) judge(m *Member, last clock) (now clock, due time.Time) {
	hasTarget, soak, deadline := m.Has.ID == r.target.ID, r.intent.Strategy.Soak, r.intent.Strategy.Deadline
	switch {
	case hasTarget && m.suspended() && !m.PinStored:
		now.standing = running // a restart would send it after all
	case (!hasTarget || m.suspended()) && m.Link == Offline:
		now.standing = away
	case !hasTarget || m.suspended():
		now.standing = waiting
	case m.Outcome == Failed:
		now.standing = failed
	case m.Outcome == Succeeded && (soak == 0 || last.standing == succeeded || last.standing == 0 && r.proven):
		now.standing = succeeded
	case m.Link == Offline:
		now.standing = away
	case m.Outcome == Succeeded:
		now.standing = soaking
	default:
		now.standing = running
	}

	switch now.since = r.now; {
	case now.standing == last.standing, now.standing == running && last.standing == timedOut:
		now.since = last.since
	case now.standing == running && last.standing == 0 && m.Pin != nil && !m.Pin.Since.IsZero():
		now.since = m.Pin.Since.Time // so that a restart does not set a stopped rollout going
	}
	switch {
	case now.standing == soaking:
		if due = now.since.Add(soak); !r.now.Before(due) {
			return clock{succeeded, r.now}, time.Time{}
		}
	case now.standing == running && deadline > 0 && !m.suspended():
		if due = now.since.Add(deadline); !r.now.Before(due) {
			m.Why = fmt.Sprintf("it has not succeeded within the progressDeadline of %s", deadline)
			return clock{timedOut, now.since}, time.Time{}
		}
	}
	return now, due
}

func (c *Counts) add(s standing) {
	switch s {
	case waiting:
		c.Waiting++
	case away:
		c.Offline++
	case running, soaking:
		c.InProgress++
	case succeeded:
		c.Succeeded++
	case failed, timedOut:
		c.Failed++
	}
}
