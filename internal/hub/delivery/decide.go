package delivery

import "time"

// A Step is what a name on an edge needs next. Its text is a metric label.
type Step string

// The steps.
const (
	Rest         Step = "rest"
	Ask          Step = "ask"           // find out what the edge holds, now
	Watch        Step = "watch"         // the same, again and again with backoff, until the edge has moved on
	SendSpec     Step = "send_spec"     // repeated until the edge shows it
	RecordDelete Step = "record_delete" // note on the hub that no spec may follow, so that a restart does not forget it
	SendDelete   Step = "send_delete"   // repeated until Deleted arrives
	Release      Step = "release"       // let the hub's object go without a delete
)

// A Reason says why a step is taken. Its text is a metric label.
type Reason string

// Reasons to ask before doing anything else.
const (
	Unanswered  Reason = "unanswered"   // a message got no answer
	OutOfOrder  Reason = "out_of_order" // a status was delayed, or the edge's clock was set back
	Interrupted Reason = "interrupted"  // a question did not reach the edge
	OnlyListed  Reason = "only_listed"  // the agent has listed a version, which does not say what it holds
	AliveAgain  Reason = "alive_again"  // a restore has brought back a work that we were deleting
)

// The other reasons.
const (
	NothingWanted Reason = "nothing_wanted"
	NotSendable   Reason = "not_sendable"
	UpToDate      Reason = "up_to_date"
	ShownEarlier  Reason = "shown_earlier" // the hub's status says that the edge had it
	Missing       Reason = "missing"
	Changed       Reason = "changed"
	HubRestored   Reason = "hub_restored"
	TakingOver    Reason = "taking_over" // the resources of an earlier work of ours
	NameTaken     Reason = "name_taken"
	StillDeleting Reason = "still_deleting"
	OrphanFirst   Reason = "orphan_policy_first"
	UserDeleted   Reason = "user_deleted"
	Recording     Reason = "recording"
	Gone          Reason = "gone"
	StrayKept     Reason = "stray_kept"
	StrayPruned   Reason = "stray_pruned"
	StrayExpired  Reason = "stray_expired"
)

// A decision is the next step for one name.
type decision struct {
	step   Step
	reason Reason
	// readHub is true if a stale cache could make the step harmful.
	readHub bool
	// again, if set, is when time alone changes the decision.
	again time.Time
}

// decide is the state machine. It compares what the hub wants with what the edge last showed, and changes nothing.
func (e *Edge) decide(s *slot, now time.Time) decision {
	target := s.target()
	state := s.seen.state(target)
	do := func(step Step, reason Reason) decision { return decision{step: step, reason: reason} }
	// A reference and its template come by two watches, which can show a pair that the hub never had.
	send := func(step Step, reason Reason) decision {
		return decision{step: step, reason: reason, readHub: s.unverified() || s.contradicted || state.contradictsCache()}
	}

	switch {
	case s.doubt != "":
		return do(Ask, s.doubt)

	case target == nil && !s.isStray():
		return do(Rest, NothingWanted)

	case target == nil: // a stray
		switch expiry := s.stray.since.Add(e.config.StrayGrace); {
		case e.pruned(s):
			return decision{step: SendDelete, reason: StrayPruned, readHub: true}
		case e.config.StrayGrace > 0 && s.removal.is(s.stray.uid, sent):
		case e.config.StrayGrace == 0 || s.seen.clusterUID != e.config.ClusterUID:
			return do(Rest, StrayKept) // it may be another hub's
		case now.Before(expiry):
			return decision{step: Rest, reason: StrayKept, again: expiry}
		case s.seen.askedAt.Before(expiry):
			return do(Watch, StrayExpired)
		}
		return decision{step: SendDelete, reason: StrayExpired, readHub: true}

	case target.Terminating():
		switch {
		case s.gone(target.UID) || !s.mayHold(target):
			return do(Rest, Gone)
		case s.seen.holdsOther(target) && !s.seen.repeatedSince(s.changedAt):
			return do(Watch, NameTaken) // one reply could be a delayed one
		case s.seen.holdsOther(target):
			return do(Release, NameTaken) // the agent deletes by name, and would destroy the other work
		case s.awaitsOrphanPolicy(target, state) && state == ours:
			return do(Watch, OrphanFirst)
		case s.awaitsOrphanPolicy(target, state): // a delete carries no spec, so deliver that below
		case target.DeleteSent || !target.Finalized():
			return send(SendDelete, UserDeleted)
		case s.removal.is(target.UID, recording):
			return do(Rest, Recording)
		default: // the write fails if the work has changed, which is as good as reading it
			return decision{step: RecordDelete, reason: UserDeleted, readHub: s.unverified()}
		}
	}

	switch {
	case !target.Sendable():
		return do(Rest, NotSendable)
	case state == ours:
		return do(Rest, UpToDate)
	case state == unknown && target.Shown():
		return do(Ask, ShownEarlier)
	case state == foreign:
		return do(Watch, NameTaken) // a spec would overwrite it
	case state == deleting:
		return do(Watch, StillDeleting) // a spec would cancel that delete, or lose its resources to it
	case state == anotherOfOurs:
		return send(SendSpec, TakingOver)
	case state == diverged:
		return send(SendSpec, HubRestored)
	case state == outdated:
		return send(SendSpec, Changed)
	default:
		return send(SendSpec, Missing)
	}
}
