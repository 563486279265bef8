package delivery

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

func TestTheStepForEachState(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	type edit = func(*work.Offer)
	offer := func(edits ...edit) *work.Offer {
		o := &work.Offer{Version: 2, Revision: "spec-rest", Spec: &work.Spec{}, Work: &work.Work{
			ObjectMeta: metav1.ObjectMeta{UID: "ours", Finalizers: []string{v1alpha1.WorkFinalizer}},
		}}
		for _, edit := range edits {
			edit(o)
		}
		return o
	}
	var (
		deleted   = func(o *work.Offer) { o.DeletionTimestamp = &metav1.Time{Time: now} }
		recorded  = func(o *work.Offer) { o.DeleteSent = true }
		orphaning = func(o *work.Offer) { o.Spec.Orphans = true }
		reference = func(o *work.Offer) { o.Template = &v1alpha1.WorkReference{} }
		refused   = func(o *work.Offer) { o.Refusal = &metav1.Condition{} }
		applied   = func(o *work.Offer) {
			o.Status.Conditions = []metav1.Condition{{Type: "Applied", Status: metav1.ConditionTrue, ObservedGeneration: 2}}
		}

		nothing   = sighting{kind: absent}
		current   = sighting{kind: ours, uid: "ours", version: 2, revision: "spec-rest"}
		older     = sighting{kind: ours, uid: "ours", version: 1, revision: "old-rest"}
		newer     = sighting{kind: ours, uid: "ours", version: 3, revision: "new-rest"}
		otherSpec = sighting{kind: ours, uid: "ours", version: 2, revision: "lost-rest"}
		earlier   = sighting{kind: ours, uid: "earlier", clusterUID: "this-hub", since: now}
		going     = sighting{kind: deleting, uid: "earlier"}
		theirs    = sighting{kind: foreign, uid: "theirs", since: now}
		theirsYet = sighting{kind: foreign, uid: "theirs", since: now.Add(-time.Minute), askedAt: now}
		expired   = sighting{kind: ours, uid: "earlier", clusterUID: "this-hub", askedAt: now}
		otherHubs = sighting{kind: ours, uid: "earlier", clusterUID: "another-hub", askedAt: now}
	)
	const readHub, trustCache = true, false
	for name, test := range map[string]struct {
		hub    *work.Offer
		edge   sighting
		doubt  Reason
		stage  stage
		grace  time.Duration // the stray has been known for an hour
		pruned bool

		step    Step
		reason  Reason
		readHub bool
	}{
		"any doubt comes first":            {hub: offer(), edge: current, doubt: Unanswered, step: Ask, reason: Unanswered},
		"nothing on either side":           {edge: nothing, step: Rest, reason: NothingWanted},
		"another source's work alone":      {edge: theirs, step: Rest, reason: NothingWanted},
		"a new work":                       {hub: offer(), step: SendSpec, reason: Missing},
		"a work that the edge had":         {hub: offer(applied), step: Ask, reason: ShownEarlier},
		"and has lost":                     {hub: offer(applied), edge: nothing, step: SendSpec, reason: Missing},
		"a refused work":                   {hub: offer(refused), edge: older, step: Rest, reason: NotSendable},
		"a delivered work":                 {hub: offer(), edge: current, step: Rest, reason: UpToDate},
		"an edit":                          {hub: offer(), edge: older, step: SendSpec, reason: Changed, readHub: trustCache},
		"an edit of a template":            {hub: offer(reference), edge: older, step: SendSpec, reason: Changed, readHub: readHub},
		"the edge is ahead":                {hub: offer(), edge: newer, step: SendSpec, reason: HubRestored, readHub: readHub},
		"one version had two specs":        {hub: offer(), edge: otherSpec, step: SendSpec, reason: HubRestored, readHub: readHub},
		"an earlier work has the name":     {hub: offer(), edge: earlier, step: SendSpec, reason: TakingOver, readHub: readHub},
		"and is being deleted":             {hub: offer(), edge: going, step: Watch, reason: StillDeleting},
		"another source has the name":      {hub: offer(), edge: theirs, step: Watch, reason: NameTaken},
		"a delete is recorded first":       {hub: offer(deleted), edge: current, step: RecordDelete, reason: UserDeleted},
		"a reference's after a read":       {hub: offer(deleted, reference), edge: current, step: RecordDelete, reason: UserDeleted, readHub: readHub},
		"it waits for that record":         {hub: offer(deleted), edge: current, stage: recording, step: Rest, reason: Recording},
		"and is then sent":                 {hub: offer(deleted, recorded), edge: current, step: SendDelete, reason: UserDeleted},
		"until it is confirmed":            {hub: offer(deleted, recorded), edge: nothing, stage: confirmed, step: Rest, reason: Gone},
		"an orphan policy goes ahead":      {hub: offer(deleted, orphaning), edge: older, step: SendSpec, reason: Changed},
		"and must be applied":              {hub: offer(deleted, orphaning), edge: current, step: Watch, reason: OrphanFirst},
		"before the delete":                {hub: offer(deleted, orphaning, applied), edge: current, step: RecordDelete, reason: UserDeleted},
		"also after a restore":             {hub: offer(deleted, orphaning, applied), edge: otherSpec, step: SendSpec, reason: HubRestored, readHub: readHub},
		"but never follows the delete":     {hub: offer(deleted, orphaning, recorded), edge: nothing, step: SendDelete, reason: UserDeleted},
		"no delete goes to another's name": {hub: offer(deleted), edge: theirs, step: Watch, reason: NameTaken},
		"ours is released in the end":      {hub: offer(deleted), edge: theirsYet, step: Release, reason: NameTaken},
		"a stray is kept":                  {edge: expired, step: Rest, reason: StrayKept},
		"until it is pruned":               {edge: otherHubs, pruned: true, step: SendDelete, reason: StrayPruned, readHub: readHub},
		"or through its grace period":      {edge: earlier, grace: 2 * time.Hour, step: Rest, reason: StrayKept},
		"after which the edge is asked":    {edge: earlier, grace: time.Minute, step: Watch, reason: StrayExpired},
		"and then it is deleted":           {edge: expired, grace: time.Minute, step: SendDelete, reason: StrayExpired, readHub: readHub},
		"unless it is another hub's":       {edge: otherHubs, grace: time.Minute, step: Rest, reason: StrayKept},
	} {
		e := New(Config{ClusterUID: "this-hub", StrayGrace: test.grace, OnStrays: func() {}}, now)
		s := e.newSlot("web")
		s.want, s.seen, s.doubt, s.removal = test.hub, test.edge, test.doubt, removal{"ours", test.stage}
		if e.followStray(s, now.Add(-time.Hour)); test.pruned {
			e.toPrune = e.Strays()
		}
		if got := e.decide(s, now); got.step != test.step || got.reason != test.reason || got.readHub != test.readHub {
			t.Errorf("%s: got %+v, want %s, %s, %t", name, got, test.step, test.reason, test.readHub)
		}
	}
}
