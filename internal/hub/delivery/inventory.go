package delivery

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// An inventory is a spec resync request: every work that the agent held when it connected.
type inventory struct {
	versions []wire.ResourceVersion
	heardAt  time.Time
}

// Inventory takes a spec resync request. It is handled by SendNext, at a bounded
// rate, because a tiny request can cost as much as all of the cluster's works.
func (e *Edge) Inventory(versions []wire.ResourceVersion, now time.Time) {
	e.heard(now)
	e.inventory = &inventory{versions, now}
}

func (e *Edge) takeInventory(now time.Time) {
	listed := make(map[types.UID]int64, len(e.inventory.versions))
	for _, entry := range e.inventory.versions {
		listed[types.UID(entry.ResourceID)] = entry.Version
	}
	heardAt := e.inventory.heardAt
	e.inventory, e.inventoryAt = nil, now.Add(quiet)

	for _, s := range e.sorted() {
		uid := s.seen.uid
		if _, found := listed[uid]; !found && s.target() != nil {
			uid = s.target().UID
		}
		version, found := listed[uid]
		delete(listed, uid)
		if s.seen.heardAt.After(heardAt) {
			continue
		}
		crossed := s.request.action // what we sent may have arrived after the list was made
		e.endRequest(s)
		s.attempts, s.retryAt, s.silences, s.resyncing = 0, time.Time{}, 0, true
		if found {
			e.takeListed(s, uid, version, crossed)
		} else {
			e.takeUnlisted(s, now)
		}
		e.review(s, now)
	}
	// The list has no names, so a UID that we do not know could be under any of ours.
	e.unsurveyed = len(listed) > 0
	e.surveyWanted, e.surveyQuiet = e.unsurveyed, time.Time{}
}

func (e *Edge) takeListed(s *slot, uid types.UID, version int64, crossed bool) {
	listed := sighting{kind: ours, uid: uid, version: version}
	switch target := s.target(); {
	case uid == s.seen.uid && version == s.seen.version && !s.seen.heardAt.IsZero():
		s.see(s.seen)
		e.compare(s) // a status may have been lost while it was away
	case target != nil && uid == target.UID && version < target.Version && !crossed:
		s.see(listed)
	default:
		if uid == s.seen.uid {
			listed.kind = s.seen.kind
		}
		s.see(listed)
		s.distrust(OnlyListed)
	}
}

// takeUnlisted allows for an agent that has restarted, and its clock with it.
func (e *Edge) takeUnlisted(s *slot, now time.Time) {
	s.sequence, e.fullAuditAt = 0, time.Time{} // statuses from before may yet mislead us, so the next audit is a survey
	switch s.seen.kind {
	case foreign:
		s.silences = 1 // its resources are still there, and its source is about to send it again
		s.see(s.seen)
	case deleting:
		s.settleAt = now.Add(settle) // the edge finishes that delete, also if the agent has forgotten it
		fallthrough
	default:
		s.see(sighting{kind: absent})
	}
}
