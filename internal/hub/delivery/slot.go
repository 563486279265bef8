package delivery

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// A slot is one name on one edge. The agent keys works by name, so everything
// that can go wrong between two works happens within a slot.
type slot struct {
	name string
	hubSide
	edgeSide
	progress

	queued    bool    // it is in Edge.ready
	announced verdict // to OnVerdict
}

// hubSide is what the hub says about a name.
type hubSide struct {
	want      *work.Offer // the object that has the name now, if any
	abandoned *work.Offer // one that the user deleted, which left the hub before it left the edge
	verified  *work.Offer // the last reference that was read from the hub itself, or that the edge has shown
	changedAt time.Time
}

// edgeSide is what the edge says about a name.
type edgeSide struct {
	seen  sighting
	stray stray
	// doubt, if set, is why seen may be out of date. Only distrust sets it.
	doubt Reason
	// contradicted means that the edge has shown a deletion or a work that our cache does not explain.
	contradicted bool

	sequence int64     // of the last report taken
	provenAt time.Time // when we last sent it, or a question that it answered; any other status may be an old one
}

// progress is what we have done about the difference.
type progress struct {
	removal   removal
	resetUID  types.UID // the work that was reset after a restore, so its status on the hub may be from before
	settleAt  time.Time // no spec may go before this, since a delete of the name may still be running
	resyncing bool      // the next spec answers a spec resync request

	attempts int       // since the hub last changed its mind
	retryAt  time.Time // the earliest time for the next attempt
	request  request
	silences int // requests in a row that got no answer
}

// A removal is how far the delete of one work has come.
type removal struct {
	uid   types.UID
	stage stage
}

type stage int

const (
	planned   stage = iota + 1 // it may yet be withdrawn
	recording                  // the hub is being told that it is about to be sent
	sent                       // no spec may follow
	confirmed                  // the edge has said Deleted
	released                   // none was sent, because the edge holds another work under the name
)

func (r removal) is(uid types.UID, s stage) bool { return r == removal{uid, s} }

// gone reports whether the hub's object need not wait for the edge any longer.
func (p *progress) gone(uid types.UID) bool {
	return p.removal.is(uid, confirmed) || p.removal.is(uid, released)
}

// target is the work that the slot is busy with. A predecessor goes first.
func (h *hubSide) target() *work.Offer {
	if h.abandoned != nil {
		return h.abandoned
	}
	return h.want
}

func (h *hubSide) unverified() bool {
	target := h.target()
	return target != nil && target.Template != nil && differs(h.verified, target)
}

// markVerified keeps no ManifestWork, since that would hold on to its spec.
func (h *hubSide) markVerified(offer *work.Offer) {
	if offer.Template != nil {
		h.verified = offer
	}
}

// distrust makes the slot ask before it acts. OutOfOrder outlasts other doubts, since it decides which reply is taken.
func (v *edgeSide) distrust(reason Reason) {
	if v.doubt != OutOfOrder {
		v.doubt = reason
	}
}

// see takes the edge's word, which ends all doubt.
func (v *edgeSide) see(seen sighting) { v.seen, v.doubt = seen, "" }

// mayHold reports whether the edge may have a terminating work, with or without our finalizer.
func (s *slot) mayHold(target *work.Offer) bool {
	return target.Finalized() || target == s.abandoned || s.seen.uid == target.UID
}

// awaitsOrphanPolicy reports whether a delete now would remove what the user wants kept.
func (s *slot) awaitsOrphanPolicy(target *work.Offer, state state) bool {
	if !target.Orphans() || target.DeleteSent || s.removal.is(target.UID, sent) || state == deleting {
		return false
	}
	onEdge := state == ours && s.seen.applied == target.Version
	if state == diverged || s.resetUID == target.UID && !onEdge {
		return true
	}
	return !target.Applied() && (target.Finalized() || !onEdge)
}

// blocked reports whether the edge holds something under the name that a spec must not replace.
func (s *slot) blocked() bool {
	target := s.target()
	ownDelete := target != nil && target.Terminating() && target.UID == s.seen.uid
	state := s.seen.state(target)
	return state == foreign || state == deleting && !ownDelete
}

// A verdict is what the hub's object should say because of the edge.
type verdict struct {
	removal  removal
	held     types.UID
	obstacle *metav1.Condition
}

var (
	waitingForPredecessor = v1alpha1.NotDelivered(v1alpha1.ReasonWaitingForPredecessor,
		"An earlier work of this name is still being deleted on the edge. This one follows it.")
	heldByAnotherSource = v1alpha1.NotDelivered(v1alpha1.ReasonNameConflict,
		"The edge holds a work of this name from another source. Rename or delete one of the two.")
)

func (s *slot) verdict() verdict {
	v := verdict{removal: s.removal, held: s.seen.uid}
	if s.want == nil || s.want.Terminating() {
		return v
	}
	switch state := s.seen.state(s.want); {
	case state == foreign:
		v.obstacle = heldByAnotherSource
	case state == deleting || s.abandoned != nil:
		v.obstacle = waitingForPredecessor
	}
	return v
}
