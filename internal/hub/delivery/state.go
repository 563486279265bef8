package delivery

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// A state is what the edge last showed under a name, compared with the hub's work of that name.
type state int

const (
	// unknown means that this process has heard nothing about the name.
	unknown state = iota
	// absent means that the agent has no work of the name. Resources that it applied before a restart may still be there.
	absent
	// ours is the hub's work, exactly as it is now.
	ours
	// outdated is the hub's work, as it was earlier.
	outdated
	// diverged is the hub's work with a spec that the hub has never had, or has lost in a restore.
	diverged
	// anotherOfOurs is a work of this source with another UID.
	anotherOfOurs
	// foreign is a work of another source.
	foreign
	// deleting is a work of this source whose resources the edge is removing.
	deleting
)

// contradictsCache reports whether the edge may know more than our cache of the hub does.
func (s state) contradictsCache() bool { return s == diverged || s == anotherOfOurs }

// A sighting is the edge's last word on a name. The zero value is unknown.
type sighting struct {
	// kind is unknown, absent, foreign, deleting, or ours for any other work of this source.
	kind state

	uid        types.UID
	version    int64
	revision   string
	clusterUID types.UID
	applied    int64  // the version that is Applied
	hash       string // of the status, if it was passed on to the hub

	heardAt time.Time // zero if the agent's list of its works is all that we have
	since   time.Time // when the edge first showed this UID
	askedAt time.Time // when we asked, if it is a reply
	// denials counts the questions since then that the edge has provably ignored. See checkLink.
	denials int
}

// state compares the sighting with target, which may be nil.
func (v sighting) state(target *work.Offer) state {
	switch {
	case v.kind == foreign && target != nil && v.uid == target.UID:
		return outdated // the cluster has moved to our source, and the work with it
	case v.kind != ours:
		return v.kind
	case target == nil || v.uid != target.UID:
		return anotherOfOurs
	case v.version == target.Version && target.Satisfied(v.revision):
		return ours
	case v.version > target.Version || v.version == target.Version && target.OtherSpec(v.revision):
		return diverged
	default:
		return outdated
	}
}

func (v sighting) shows(target *work.Offer) bool { return v.state(target) == ours }

func (v sighting) holdsSomething() bool { return v.kind != unknown && v.kind != absent }

func (v sighting) holdsOther(target *work.Offer) bool {
	return v.holdsSomething() && v.uid != target.UID
}

// repeatedSince reports whether the edge has said this again, when asked well after its first time and after t.
func (v sighting) repeatedSince(t time.Time) bool {
	return !v.askedAt.Before(t) && !v.askedAt.Before(v.since.Add(patience))
}
