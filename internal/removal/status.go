package removal

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// A ledger is JSON in the messages of conditions named PAGE.removals.bridge.open-cluster-management.io/SOURCE.
// Conditions are the only part of a template that is free for us, and that no GitOps tool prunes or puts back.
const (
	pageDomain = ".removals.bridge.open-cluster-management.io/"
	pageBytes  = 32768 // the most that a message may hold
)

// Ledgers are those of one template, by source.
type Ledgers map[string]Ledger

// IsPage reports whether a condition holds part of a ledger.
func IsPage(condition metav1.Condition) bool { return strings.Contains(condition.Type, pageDomain) }

func pageType(page int, source string) string { return fmt.Sprint(page, pageDomain, source) }

// Read returns the ledgers in a template's conditions. One that is damaged is left out, so its removals start over.
func Read(conditions []metav1.Condition) Ledgers {
	ledgers := Ledgers{}
	for _, condition := range conditions {
		source, first := strings.CutPrefix(condition.Type, pageType(1, ""))
		if !first {
			continue
		}
		var text []byte
		for page, part := 1, &condition; part != nil; part = meta.FindStatusCondition(conditions, pageType(page, source)) {
			text = append(text, part.Message...)
			page++
		}
		var ledger Ledger
		if json.Unmarshal(text, &ledger) == nil {
			ledgers[source] = ledger
		}
	}
	return ledgers
}

// Pages returns the conditions that store the ledgers.
func (all Ledgers) Pages() (pages []metav1.Condition) {
	for _, source := range slices.Sorted(maps.Keys(all)) {
		text, _ := json.Marshal(all[source]) // its types always encode
		if string(text) == "{}" {
			continue
		}
		for i, part := range slices.Collect(slices.Chunk(text, pageBytes)) {
			pages = append(pages, metav1.Condition{Type: pageType(i+1, source), Status: metav1.ConditionTrue, Reason: "Recorded", Message: string(part)})
		}
	}
	return pages
}

// Held returns the clusters whose removal is held, and the annotation's value that approves it.
func (all Ledgers) Held() (clusters []string, approval string) {
	var ids []string
	for _, ledger := range all {
		if ledger.Hold != nil {
			clusters, ids = append(clusters, ledger.Pending.Clusters().UnsortedList()...), append(ids, ledger.Hold.ID)
		}
	}
	slices.Sort(clusters)
	slices.Sort(ids)
	return clusters, strings.Join(ids, ",")
}

// Problem returns the FannedOut condition that the ledgers call for, or nil. It rests
// on the template alone, so all the bridges that share one agree on every word.
func (all Ledgers) Problem(template v1alpha1.WorkReference, selector string) *metav1.Condition {
	var held, stalled []string
	for _, source := range slices.Sorted(maps.Keys(all)) {
		if ledger := all[source]; ledger.Hold != nil {
			held = append(held, ledger.Why(selector))
		} else if ledger.Stalled != "" {
			stalled = append(stalled, ledger.Stalled)
		}
	}
	problem := &metav1.Condition{Type: v1alpha1.ConditionFannedOut, Status: metav1.ConditionFalse}
	switch _, approval := all.Held(); {
	case len(held) > 0:
		problem.Reason = v1alpha1.ReasonRemovalHeld
		problem.Message = fmt.Sprintf("%s Undo the edit, or run `ocm-bridge rollout approve %s`, or annotate the template with %s=%s",
			strings.Join(held, " "), template, v1alpha1.ApproveRemovalAnnotation, approval)
	case len(stalled) > 0:
		problem.Reason, problem.Message = v1alpha1.ReasonRemovalWaiting, strings.Join(stalled, " ")
	default:
		return nil
	}
	return problem
}

// Why explains the ledger's Hold.
func (l Ledger) Why(selector string) string {
	return fmt.Sprintf("The removal from %s is held. The selector %.200q no longer matches there, and the template would have left %d of its %d clusters within %.0f minutes.",
		Some(l.Pending.Clusters()), selector, l.Hold.Taken, l.Hold.Base, Window.Minutes())
}

// Some counts clusters and names the first few.
func Some(clusters sets.Set[string]) string {
	const shown = 3
	names := sets.List(clusters)
	if len(names) == 1 {
		return "1 cluster (" + names[0] + ")"
	} else if len(names) > shown {
		names = append(names[:shown], "...")
	}
	return fmt.Sprintf("%d clusters (%s)", len(clusters), strings.Join(names, ", "))
}
