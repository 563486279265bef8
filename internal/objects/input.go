package objects

import (
	"cmp"
	"fmt"
	"regexp"

	"github.com/go-json-experiment/json"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Limits on the conditions of a cluster or an add-on.
const (
	MaxConditions       = 32
	maxConditionMessage = 4096
)

// Parsing or adding a quantity such as 1e-999999999 takes minutes, here and in every other reader.
var plainQuantity = regexp.MustCompile(`^"?[0-9]{1,19}(\.[0-9]{1,9})?([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]|[eE]\+?1[0-8])?"?$`)

var boundedQuantities = json.WithUnmarshalers(json.UnmarshalFunc(func(text []byte, into *resource.Quantity) error {
	if !plainQuantity.Match(text) {
		return fmt.Errorf("%.40s is not a quantity of zero or more, with at most 19 digits", text)
	}
	return into.UnmarshalJSON(text)
}))

// Decode reads the object in an edge's event. Only what fits the object's
// Go type goes on to the hub, so the hub's other readers can decode it too.
func Decode[T any](payload []byte) (*T, error) {
	if len(payload) > wire.MaxObjectBytes {
		return nil, fmt.Errorf("%w: the object has %d bytes, and the limit is %d", wire.ErrOversize, len(payload), wire.MaxObjectBytes)
	}
	object := new(T)
	if err := json.Unmarshal(payload, object, boundedQuantities); err != nil {
		return nil, fmt.Errorf("%w: %.300s", wire.ErrMalformed, err.Error())
	}
	return object, nil
}

// CheckConditions validates conditions as the API server's own types do. A CRD need not.
func CheckConditions(conditions []metav1.Condition) error {
	if len(conditions) > MaxConditions {
		return fmt.Errorf("%w: %d conditions, and the limit is %d", wire.ErrOversize, len(conditions), MaxConditions)
	}
	for _, condition := range conditions {
		if len(condition.Message) > maxConditionMessage {
			return fmt.Errorf("%w: the message of condition %.80q is over %d bytes", wire.ErrOversize, condition.Type, maxConditionMessage)
		}
	}
	return cmp.Or(checkTimes(conditions), InvalidFields(metavalidation.ValidateConditions(conditions, field.NewPath("status", "conditions"))))
}

func checkTimes(conditions []metav1.Condition) error {
	for _, condition := range conditions {
		if !Storable(condition.LastTransitionTime) {
			return fmt.Errorf("%w: condition %.80q changed in the year %d", wire.ErrMalformed, condition.Type, condition.LastTransitionTime.UTC().Year())
		}
	}
	return nil
}

// InvalidFields turns the first of the problems, if there is one, into the refusal of an event.
func InvalidFields(problems field.ErrorList) error {
	if len(problems) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %.500s", wire.ErrMalformed, problems[0].Error())
}

// CheckOwner refuses an object that names, if anything, another cluster than its event's topic.
func CheckOwner(event *wire.Event, named string) error {
	if cmp.Or(named, event.Cluster) != event.Cluster {
		return fmt.Errorf("%w: the object belongs to %.80q", wire.ErrWrongCluster, named)
	}
	return nil
}

// DecodeHoldings reads the list in an edge's resync request.
func DecodeHoldings(payload []byte) (wire.Holdings, error) {
	if len(payload) > wire.MaxObjectBytes {
		return nil, fmt.Errorf("%w: the list has %d bytes, and the limit is %d", wire.ErrOversize, len(payload), wire.MaxObjectBytes)
	}
	held, err := wire.HoldingsOf(payload)
	if err != nil {
		return nil, err
	}
	for uid := range held {
		if uid == "" || len(uid) > 64 || !wire.SafeText(uid) {
			return nil, fmt.Errorf("%w: %.80q is not a UID", wire.ErrMalformed, uid)
		}
	}
	return held, nil
}
