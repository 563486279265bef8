package delivery

import (
	"cmp"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Report takes a status from the edge, and queues it for the hub if it is the newest of a current work.
// The only error is wire.ErrBacklogFull.
func (e *Edge) Report(report *work.Report, now time.Time) (err error) {
	e.heard(now)
	if report.Reply && now.Before(e.surveyQuiet) {
		e.surveyQuiet = now.Add(quiet)
	}
	if e.takeLinkCheck(report, now) {
		return nil
	}
	s := e.slotOf(report)
	if s == nil {
		return nil
	}
	defer e.review(s, now)

	// No later status can follow a Deleted, and no request can bring a lost one back.
	target := s.target()
	confirmsDelete := report.Deleted && target != nil && target.Terminating() && target.UID == report.UID
	if confirmsDelete {
		s.removal, s.settleAt = removal{report.UID, confirmed}, later(s.settleAt, now.Add(settleAfterDeleted))
	}
	if report.UID == s.seen.uid {
		s.seen.denials = 0
	}
	// To wait for a work that has gone costs seconds, and to overlook one costs its owner the workload.
	if blocks := report.Foreign && !report.Deleted; !blocks && !e.inOrder(s, report) && (!confirmsDelete || s.seen.holdsOther(target)) {
		return nil
	}

	wasBehind := s.want != nil && !s.seen.shows(s.want)
	s.see(s.sightingOf(report, now))
	s.sequence = report.Sequence
	e.answerRequest(s, report.Reply, now)
	if target != nil && !confirmsDelete {
		s.contradicted = s.contradicted || report.UID != target.UID || report.Version > target.Version || report.Deleting || report.Deleted
	}
	switch {
	case report.Deleted:
		s.stray.uid = ""
	case report.Deleting:
	case s.removal.is(report.UID, confirmed):
		s.removal.stage = sent // a delayed spec has revived it
	case s.removal.is(report.UID, released):
		s.removal = removal{}
	}

	if s.want == nil {
		return nil
	}
	if !report.Reply {
		e.touch(s, now)
	}
	if s.want.Describes(report) {
		stored := report.Hash != "" && report.Hash == s.want.Status.Hash && !e.config.StatusWaits(s.name)
		if stored || e.config.QueueStatus(s.name, report) {
			s.seen.hash = cmp.Or(report.Hash, s.want.Status.Hash)
		} else {
			err = wire.ErrBacklogFull
			e.touch(s, now)
		}
	}
	if wasBehind && s.seen.shows(s.want) && !s.want.Terminating() {
		if s.attempts > 0 {
			e.config.OnDelivered(now.Sub(s.changedAt))
		}
		s.attempts, s.retryAt, s.contradicted = 0, time.Time{}, false
		s.markVerified(s.want)
	}
	return err
}

// slotOf finds a work by UID. A work that the hub does not have is found by the name that the edge gives.
func (e *Edge) slotOf(report *work.Report) *slot {
	// A stand-in is version 0 of its work. Once that has left the hub, it is a stray like any other.
	if uid := wire.RealUID(report.UID); e.byUID[uid] != nil {
		report.UID = uid
	}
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
	switch asked := s.doubt == OutOfOrder && s.request.open(); {
	case report.Sequence == 0 || report.Sequence > s.sequence:
		return true
	case report.Sequence == s.sequence:
		return false
	case asked && report.Reply:
		e.touch(s, e.heardAt) // in case it is a delayed reply after all
		return true
	case !asked:
		e.endRequest(s)
		s.distrust(OutOfOrder)
	}
	return false
}

func (s *slot) sightingOf(report *work.Report, now time.Time) sighting {
	seen := sighting{kind: absent, heardAt: now, since: now}
	if report.Reply && !s.request.action {
		seen.askedAt = s.request.sentAt
	}
	switch {
	case report.Deleted:
		return seen
	case report.Foreign:
		seen.kind = foreign
	case report.Deleting:
		seen.kind = deleting
	default:
		seen.kind = ours
	}
	seen.uid, seen.version, seen.revision = report.UID, report.Version, report.Revision
	seen.clusterUID, seen.applied = report.ClusterUID, report.Applied
	if s.seen.uid == seen.uid && !s.seen.since.IsZero() {
		seen.since = s.seen.since
	}
	// Not every agent echoes labels, so guess the revision: the same as before, unless we have sent one.
	if target := s.target(); target != nil && seen.uid == target.UID && seen.revision == "" {
		if seen.revision = target.WireRevision(); s.seen.uid == target.UID && s.attempts == 0 {
			seen.revision = s.seen.revision
		}
	}
	return seen
}
