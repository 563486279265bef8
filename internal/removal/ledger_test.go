package removal

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/sets"
)

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func clusters(count int) sets.Set[string] {
	all := sets.New[string]()
	for i := range count {
		all.Insert(fmt.Sprint("edge-", i))
	}
	return all
}

// stored returns the ledger as a restarted bridge would read it.
func stored(ledger Ledger) Ledger { return Read(Ledgers{"hub": ledger}.Pages())["hub"] }

func TestAHoldTakesMoreThanOneClusterAndOverATenth(t *testing.T) {
	for _, test := range []struct {
		leaving, having int
		held            bool
	}{{1, 1, false}, {1, 2, false}, {2, 2, true}, {2, 19, true}, {2, 20, false}, {100, 1000, false}, {101, 1000, true}} {
		facts := Facts{Having: clusters(test.having), Leaving: clusters(test.leaving)}
		ledger := Ledger{}.Next(facts, start).Next(facts, start.Add(Wait-time.Millisecond))
		if ledger.Hold != nil || len(ledger.Released) > 0 {
			t.Errorf("%+v was decided early: %+v", test, ledger)
		}
		ledger = ledger.Next(facts, start.Add(Wait))
		if held := len(ledger.Held()) == test.leaving; held != test.held || held == (len(ledger.Released) > 0) {
			t.Errorf("%+v gives %+v", test, ledger)
		}
	}
}

func TestARemovalCountsForTheWindowAndNoLonger(t *testing.T) {
	for gap, held := range map[time.Duration]bool{Window - time.Minute: true, Window: false} {
		first, second := Facts{Having: clusters(3), Leaving: sets.New("edge-2")}, Facts{Having: clusters(2)}
		ledger := Ledger{}.Next(first, start).Next(first, start.Add(Wait)).Next(second, start.Add(Wait))
		second.Leaving = sets.New("edge-1")
		ledger = stored(ledger).Next(second, start.Add(gap)).Next(second, start.Add(gap+Wait))
		if (ledger.Hold != nil) != held {
			t.Errorf("a second removal after %s gives %+v", gap, ledger)
		}
	}
}

func TestATrickleThatNeverPausesStillGoes(t *testing.T) {
	var ledger Ledger
	for i := range int(Window/(Wait/2)) + 1 {
		ledger = ledger.Next(Facts{Having: clusters(2000), Leaving: clusters(i + 1)}, start.Add(time.Duration(i)*Wait/2))
	}
	if released := ledger.Released.Clusters(); !released.Equal(clusters(1)) {
		t.Errorf("%v are released", sets.List(released))
	}
}

func TestALargeFleetsLedgerFitsValidConditions(t *testing.T) {
	all := clusters(10_000)
	facts := Facts{Having: all, Leaving: all}
	source := strings.Repeat("s", 63)
	pages := Ledgers{source: Ledger{}.Next(facts, start).Next(facts, start.Add(Wait))}.Pages()
	for i := range pages {
		pages[i].LastTransitionTime.Time = start
	}
	if problems := validation.ValidateConditions(pages, nil); len(problems) > 0 {
		t.Errorf("%.300v", problems.ToAggregate().Error())
	}
	if held := Read(pages)[source].Held(); !held.Equal(all) {
		t.Errorf("%d clusters are held", len(held))
	}
}

// The model edits, undoes, approves and waits at random. It restarts at each step, and leaves every approval in place for good.
func TestNoRemovalEscapesTheWaitTheLimitOrItsOwnApproval(t *testing.T) {
	var unasked, approvals int
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		fleet := sets.List(clusters(1 + random.IntN(40)))
		facts, now, ledger := Facts{Having: sets.New(fleet...), Leaving: sets.New[string]()}, start, Ledger{}
		leftAt, removedAt, approved := map[string]time.Time{}, map[string]time.Time{}, sets.New[string]()
		step := func() {
			before := ledger
			ledger = stored(ledger.Next(facts, now))
			recent := sets.New[string]()
			for name, at := range removedAt {
				if now.Sub(at) < Window {
					recent.Insert(name)
				}
			}
			for name := range ledger.Released.Clusters().Difference(before.Released.Clusters()).Difference(approved) {
				unasked++
				taken, base := len(recent.Union(ledger.Released.Clusters())), len(recent.Union(facts.Having))
				if now.Sub(leftAt[name]) < Wait || before.Held().Has(name) || taken > 1 && taken*10 > base {
					t.Fatalf("seed %d: %s goes unasked after %s, as one of %d in %d", seed, name, now.Sub(leftAt[name]), taken, base)
				}
			}
			if open := ledger.Pending.Clusters().Union(ledger.Released.Clusters()); !open.Equal(facts.Leaving) || ledger.Hold != nil && len(ledger.Pending) == 0 {
				t.Fatalf("seed %d: %v are leaving, and the ledger is %+v", seed, sets.List(facts.Leaving), ledger)
			}
			approved = approved.Intersection(facts.Leaving)
		}
		approve := func() {
			if ledger.Hold != nil {
				approvals++
				facts.Approval, approved = facts.Approval+", "+ledger.Hold.ID, approved.Union(ledger.Held())
			}
		}
		for range 150 {
			name := fleet[random.IntN(len(fleet))]
			switch random.IntN(9) {
			case 0, 1:
				if facts.Having.Has(name) && !facts.Leaving.Has(name) {
					facts.Leaving.Insert(name)
					leftAt[name] = now
				}
			case 2:
				facts.Leaving.Delete(name)
				facts.Having.Insert(name)
			case 3:
				approve()
			case 4:
				for name := range ledger.Released.Clusters() {
					facts.Leaving.Delete(name)
					facts.Having.Delete(name)
					removedAt[name] = now
				}
			case 5:
				now = now.Add(time.Duration(random.Int64N(int64(Window))))
			default:
				now = now.Add(time.Duration(random.Int64N(int64(Wait))))
			}
			step()
		}
		now = now.Add(Wait)
		step()
		approve()
		if step(); !ledger.Released.Clusters().Equal(facts.Leaving) {
			t.Fatalf("seed %d: not every removal goes in the end: %+v", seed, ledger)
		}
	}
	if unasked == 0 || approvals == 0 {
		t.Errorf("the model saw %d removals go unasked, and %d approvals", unasked, approvals)
	}
}
