package delivery

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Report takes a status from the edge. If it is the newest of a current work,
// it is passed to store, which returns false if there is no room for it.
func (e *Edge) Report(report *work.Report, now time.Time, store func(*work.Offer) bool) {
	e.heard(now)
	if report.Reply && now.Before(e.surveyQuiet) {
		e.surveyQuiet = now.Add(quiet)
	}
	// A stand-in is version 0 of its work. Once that has left the hub, it is a stray like any other.
	if uid := work.RealUID(report.UID); e.byUID[uid] != nil {
		report.UID = uid
	}
	s := e.slotOf(report)
	if s == nil {
		return
	}
	defer e.review(s, now)

	// No later status can follow a Deleted, and no request can bring a lost one back.
	target := s.target()
	confirmsDelete := report.Deleted && target != nil && target.Terminating() && target.UID == report.UID
	if confirmsDelete {
		s.gone = report.UID
		if soonest := now.Add(settleAfterDeleted); s.settleAt.Before(soonest) {
			s.settleAt = soonest
		}
	}
	if !e.inOrder(s, report) && (!confirmsDelete || s.held.uid != "" && s.held.uid != report.UID) {
		return
	}

	wasBehind := s.want != nil && !s.shows(s.want)
	held := holding{known: true, heardAt: now}
	if !report.Deleted {
		held.uid, held.version, held.revision, held.clusterUID = report.UID, report.Version, report.Revision, report.ClusterUID
		held.foreign, held.deleting, held.applied = report.Foreign, report.Deleting, report.Applied
	}
	if report.Reply && !s.flight.action {
		held.askedAt = s.flight.sentAt
	}
	if target != nil && held.uid == target.UID && held.revision == "" {
		held.revision = s.impliedRevision(target) // not every agent echoes labels
	}
	if held.since = s.held.since; s.held.uid != held.uid || held.since.IsZero() {
		held.since = now
	}
	if report.Deleted {
		s.leftover = ""
	}
	if s.gone == held.uid && !held.deleting {
		s.gone = "" // a delayed spec has revived it
	}
	if target != nil && !confirmsDelete {
		s.surprised = s.surprised || report.UID != target.UID || report.Version > target.Version || report.Deleting || report.Deleted
	}
	e.answered(s, report.Reply, now)
	s.held, s.sequence, s.doubt, s.rewound = held, report.Sequence, false, false

	if s.want == nil {
		return
	}
	if !report.Reply {
		e.touch(s, now)
	}
	if s.want.Describes(report) {
		if store(s.want) {
			s.held.hash = cmp.Or(report.Hash, s.want.Status.Hash)
		} else {
			e.touch(s, now)
		}
	}
	if wasBehind && s.shows(s.want) && !s.want.Terminating() {
		if s.attempts > 0 {
			e.config.OnDelivered(now.Sub(s.changedAt))
		}
		s.attempts, s.due, s.surprised = 0, time.Time{}, false
		s.vouch(s.want)
	}
}

// slotOf finds a work by UID. A work that the hub does not have is found by the name that the edge gives.
func (e *Edge) slotOf(report *work.Report) *slot {
	if s := e.byUID[report.UID]; s != nil {
		if report.Name != "" && report.Name != s.name {
			return nil // the agent would have acted on that name, not on ours
		}
		return s
	}
	if s := e.slots[report.Name]; s != nil || report.Name == "" || report.Deleted || len(e.slots) >= len(e.byUID)+maxUnwanted {
		return s
	}
	return e.newSlot(report.Name)
}

// inOrder lets the higher sequence id win. A lower one is either a delayed event
// or a clock that was set back, so we ask, and take the reply whatever its id.
func (e *Edge) inOrder(s *slot, report *work.Report) bool {
	switch {
	case report.Sequence == 0 || report.Sequence > s.sequence:
		return true
	case report.Sequence == s.sequence:
		return false
	case s.rewound && report.Reply && !s.flight.sentAt.IsZero():
		e.touch(s, e.heardAt) // in case it is a delayed reply after all
		return true
	case !s.rewound || s.flight.sentAt.IsZero():
		e.land(s)
		s.rewound, s.doubt = true, true
	}
	return false
}

// impliedRevision guesses the revision behind a status that does not name one.
func (s *slot) impliedRevision(target *work.Offer) string {
	if s.held.uid == target.UID && s.attempts == 0 {
		return s.held.revision
	}
	return target.WireRevision()
}

// An inventory is a spec resync request: every work that the agent held when it connected.
type inventory struct {
	versions []wire.ResourceVersion
	heardAt  time.Time
}

// Inventory takes a spec resync request. It is handled by Next, at a bounded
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
		uid := s.held.uid
		if _, found := listed[uid]; !found && s.target() != nil {
			uid = s.target().UID
		}
		version, found := listed[uid]
		delete(listed, uid)
		if s.held.heardAt.After(heardAt) {
			continue
		}
		crossed := s.flight.action // what we sent may have arrived after the list was made
		e.land(s)
		s.attempts, s.due, s.unanswered, s.resyncing, s.doubt = 0, time.Time{}, 0, true, false
		switch {
		case !found:
			if s.held.deleting {
				s.settleAt = now.Add(settle) // the edge finishes that delete, also if the agent has forgotten it
			}
			// The agent may have restarted, and its clock with it.
			s.held, s.sequence, e.restarted = holding{known: true}, 0, true
		case uid == s.held.uid && version == s.held.version && !s.held.heardAt.IsZero():
			e.compare(s) // a status may have been lost while it was away
		case s.target() != nil && uid == s.target().UID && version < s.target().Version && !crossed:
			s.held = holding{known: true, uid: uid, version: version}
		default:
			s.held, s.doubt = holding{known: true, uid: uid, version: version}, true
		}
		e.review(s, now)
	}
	// The list has no names, so a UID that we do not know could be under any of ours.
	e.blind = len(listed) > 0
	e.surveyWanted, e.surveyQuiet = e.blind, time.Time{}
}
