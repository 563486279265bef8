package rollout

import (
	"fmt"
	"maps"
	"slices"
)

// A stage is clusters that go together. The next one starts when all of them that are online have a verdict.
type stage struct {
	group     string // for messages; empty for "all the others"
	mandatory bool
	budget    int // of failures

	counts  Counts
	waiting []*Member
	failure *Member // the first by name
}

// stages returns the stages in order, and that of each group.
func (s Strategy) stages(members []Member) (ordered []*stage, byGroup map[string]*stage) {
	sizes := map[string]int{}
	for i := range members {
		sizes[members[i].Group]++
	}
	groups := slices.DeleteFunc(slices.Sorted(maps.Keys(sizes)), func(group string) bool { return group == "" })
	byGroup = map[string]*stage{}
	add := func(group string, next stage) {
		if byGroup[group] == nil {
			byGroup[group], ordered = &next, append(ordered, &next)
		}
	}

	for _, mandatory := range s.Mandatory {
		group, index := mandatory.GroupName, int(mandatory.GroupIndex)
		if group == "" && index >= 0 && index < len(groups) {
			group = groups[index]
		} else if group == "" {
			group = fmt.Sprint("number ", index) // no label has a space, so it stays empty
		}
		add(group, stage{group: group, mandatory: true})
	}
	if s.Pace == ByGroup {
		for _, group := range append(groups, "") {
			add(group, stage{group: group, budget: s.MaxFailures.Of(sizes[group])})
		}
		return ordered, byGroup
	}
	add("", stage{budget: s.MaxFailures.Of(len(members))})
	for _, group := range groups {
		if byGroup[group] == nil {
			byGroup[group] = byGroup[""]
		}
	}
	return ordered, byGroup
}

func (s *stage) add(m *Member, as standing) {
	switch s.counts.add(as); {
	case as == waiting:
		s.waiting = append(s.waiting, m)
	case (as == failed || as == timedOut) && (s.failure == nil || m.Cluster < s.failure.Cluster):
		s.failure = m
	}
}

func (s *stage) busy() bool { return s.counts.Waiting+s.counts.InProgress > 0 }

// overBudget says why the stage has failed, if it has.
func (s *stage) overBudget() string {
	if s.counts.Failed <= s.budget {
		return ""
	}
	allowed := fmt.Sprintf("maxFailures allows %d", s.budget)
	if s.mandatory {
		allowed = "The mandatory group " + s.group + " allows no failure"
	} else if s.group != "" {
		allowed += " in the group " + s.group
	}
	return fmt.Sprintf("%s, and it failed on %s: %.600s", allowed, s.failure.Cluster, s.failure.Why)
}

// unproven says why a mandatory stage that has nothing left to do holds up the others, if it does.
func (s *stage) unproven() string {
	switch {
	case !s.mandatory || s.counts.Succeeded > 0:
		return ""
	case s.counts.Total() == 0:
		return fmt.Sprintf("None of the template's clusters is in the mandatory group %.80s.", s.group)
	default:
		return fmt.Sprintf("No cluster of the mandatory group %s is online.", s.group)
	}
}
