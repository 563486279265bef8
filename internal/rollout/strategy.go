// Package rollout decides which clusters get a template's revision, and when. It does no I/O.
//
// An Intent is what the template asks for, and a Record is what one bridge has made of
// that so far. Planner.Next takes both, with the state of each cluster, to the next step.
package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
)

// A Strategy is a template's rolloutStrategy, checked. The zero value sends to all clusters at once.
type Strategy struct {
	Pace        Pace
	Concurrency Amount // for Sliding
	MaxFailures Amount
	Soak        time.Duration
	Deadline    time.Duration // none if zero
	Mandatory   []clusterv1alpha1.MandatoryDecisionGroup
}

// A Pace is the order in which clusters get their turn.
type Pace int

// The paces, which OCM calls All, Progressive and ProgressivePerGroup.
const (
	AtOnce Pace = iota
	Sliding
	ByGroup
)

// An Amount is a number of clusters, or a percentage of them.
type Amount struct {
	Value   int
	Percent bool
}

// Of rounds up, as OCM does.
func (a Amount) Of(clusters int) int {
	if a.Percent {
		return (clusters*a.Value + 99) / 100
	}
	return a.Value
}

// A Placement is an entry of spec.placementRefs. OCM's own type would make a whole template unreadable for one bad duration.
type Placement struct {
	Strategy struct {
		Type                clusterv1alpha1.RolloutType `json:"type"`
		All                 settings                    `json:"all"`
		Progressive         settings                    `json:"progressive"`
		ProgressivePerGroup settings                    `json:"progressivePerGroup"`
	} `json:"rolloutStrategy"`
}

type settings struct {
	MaxConcurrency   *intstr.IntOrString                      `json:"maxConcurrency"`
	MaxFailures      intstr.IntOrString                       `json:"maxFailures"`
	MinSuccessTime   string                                   `json:"minSuccessTime"`
	ProgressDeadline string                                   `json:"progressDeadline"`
	Mandatory        []clusterv1alpha1.MandatoryDecisionGroup `json:"mandatoryDecisionGroups"`
}

// ParseStrategy returns the one strategy of a template's placements.
func ParseStrategy(placements []Placement) (strategy Strategy, err error) {
	for i, placement := range placements {
		next, err := placement.strategy()
		if err != nil {
			return Strategy{}, fmt.Errorf("placementRefs[%d].rolloutStrategy: %w", i, err)
		} else if i > 0 && !reflect.DeepEqual(next, strategy) {
			return Strategy{}, errors.New("placementRefs has different rollout strategies, and the bridge runs one rollout for a template: keep one entry")
		}
		strategy = next
	}
	return strategy, nil
}

func (p Placement) strategy() (chosen Strategy, err error) {
	asked, known := cmp.Or(p.Strategy.Type, clusterv1alpha1.All), false
	for pace, block := range [...]struct {
		kind clusterv1alpha1.RolloutType
		key  string
		settings
	}{
		AtOnce:  {clusterv1alpha1.All, "all", p.Strategy.All},
		Sliding: {clusterv1alpha1.Progressive, "progressive", p.Strategy.Progressive},
		ByGroup: {clusterv1alpha1.ProgressivePerGroup, "progressivePerGroup", p.Strategy.ProgressivePerGroup},
	} {
		parsed, err := block.parse()
		switch {
		case err != nil:
			return chosen, fmt.Errorf("%s.%w", block.key, err)
		case block.kind == asked:
			chosen, known = parsed, true
			chosen.Pace = Pace(pace)
		case !reflect.DeepEqual(parsed, Strategy{}): // the API server itself fills in blocks that say nothing
			return chosen, fmt.Errorf("the type is %s, so the settings under %s would not count: set the type to %s, or remove them", asked, block.key, block.kind)
		}
	}
	if !known {
		return chosen, fmt.Errorf("the type %.40q is not All, Progressive or ProgressivePerGroup", asked)
	}
	if chosen.Pace == Sliding {
		chosen.Concurrency = cmp.Or(chosen.Concurrency, Amount{Value: 1})
	}
	return chosen, nil
}

func (s settings) parse() (strategy Strategy, err error) {
	if len(s.Mandatory) > 0 {
		strategy.Mandatory = s.Mandatory
	}
	if s.MaxConcurrency != nil {
		if strategy.Concurrency, err = parseAmount("maxConcurrency", *s.MaxConcurrency); err == nil && strategy.Concurrency.Value == 0 {
			err = errors.New("maxConcurrency is 0, so no cluster would ever get its turn")
		}
	}
	var errFailures, errSoak, errDeadline error
	strategy.MaxFailures, errFailures = parseAmount("maxFailures", s.MaxFailures)
	strategy.Soak, errSoak = parseDuration("minSuccessTime", s.MinSuccessTime)
	if s.ProgressDeadline != "None" {
		strategy.Deadline, errDeadline = parseDuration("progressDeadline", s.ProgressDeadline)
	}
	return strategy, cmp.Or(err, errFailures, errSoak, errDeadline)
}

func parseAmount(field string, value intstr.IntOrString) (Amount, error) {
	digits, percent := strings.CutSuffix(value.String(), "%")
	number, err := strconv.ParseUint(digits, 10, 31)
	if err != nil || percent && number > 100 {
		return Amount{}, fmt.Errorf("%s is %.40q, and must be a number of clusters or a percentage", field, value.String())
	}
	return Amount{int(number), percent && number > 0}, nil
}

func parseDuration(field, text string) (time.Duration, error) {
	duration, err := time.ParseDuration(cmp.Or(text, "0"))
	if err != nil || duration < 0 {
		return 0, fmt.Errorf("%s is %.40q, and must be a time such as 90s, 5m or 2h", field, text)
	}
	return duration, nil
}
