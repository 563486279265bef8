package simedge

import (
	"reflect"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A status is replaced, never changed, so its encoding can be kept.
type status struct {
	wire.BundleStatus
	payload []byte
	hash    string
}

func (s *status) encoded() *status {
	if s.payload == nil {
		s.payload = marshal(s.BundleStatus)
		s.hash, _ = wire.StatusHash(s.WorkStatus()) // it has just been marshalled
	}
	return s
}

func (s *status) clone() wire.BundleStatus {
	next := wire.BundleStatus{Conditions: slices.Clone(s.Conditions), ResourceStatus: slices.Clone(s.ResourceStatus)}
	for i := range next.ResourceStatus {
		entry := &next.ResourceStatus[i]
		entry.Conditions, entry.StatusFeedbacks.Values = slices.Clone(entry.Conditions), slices.Clone(entry.StatusFeedbacks.Values)
	}
	return next
}

// setStatus publishes a changed status, and keeps it only if that worked.
func (a *Agent) setStatus(w *work, next wire.BundleStatus) bool {
	if reflect.DeepEqual(next, w.status.BundleStatus) {
		return true
	}
	changed := status{BundleStatus: next}
	if !a.publish(wire.StatusUpdate, w, changed.encoded()) {
		return false
	}
	w.status = changed
	w.writes++
	a.after(a.config.Timing.React, observe, w.meta.Name)
	return true
}

func (a *Agent) publish(action wire.Action, w *work, s *status) bool {
	const maxMQTTString = 65535
	echoed := w.meta
	if action == wire.StatusResyncResponse {
		echoed.ResourceVersion = strconv.Itoa(w.writes) // the agent's own counter, which means nothing to a hub
	}
	metadata := marshal(&echoed)
	echo := string(metadata[:min(len(metadata), maxMQTTString)])
	if a.connected = a.connected && wire.SafeText(echo); !a.connected {
		return false
	}
	a.send(&wire.Event{
		Action:          action,
		OriginalSource:  w.meta.Labels[sourceLabel],
		ResourceID:      w.uid(),
		ResourceVersion: strconv.FormatInt(w.meta.Generation, 10),
		Metadata:        echo,
		StatusHash:      s.hash,
		SequenceID:      a.nextSequenceID(),
		Payload:         s.payload,
	})
	return true
}

// SetFeedback sets a feedback value on a work's first manifest, and sends the
// status if that changes it. It reports false if the work is not applied yet or the agent is offline.
func (a *Agent) SetFeedback(workName, name, value string) bool {
	w := a.works[workName]
	if w == nil || len(w.status.ResourceStatus) == 0 {
		return false
	}
	next := w.status.clone()
	values := &next.ResourceStatus[0].StatusFeedbacks.Values
	if i := slices.IndexFunc(*values, func(v workv1.FeedbackValue) bool { return v.Name == name }); i >= 0 {
		(*values)[i] = feedback(name, value)
	} else {
		*values = append(*values, feedback(name, value))
	}
	return a.setStatus(w, next)
}

func feedback(name, value string) workv1.FeedbackValue {
	return workv1.FeedbackValue{Name: name, Value: workv1.FieldValue{Type: workv1.String, String: &value}}
}

func condition(kind string, holds bool, generation int64, reason, message string) metav1.Condition {
	c := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, ObservedGeneration: generation, Reason: reason, Message: message}
	if holds {
		c.Status = metav1.ConditionTrue
	}
	return c
}

func (a *Agent) setCondition(conditions *[]metav1.Condition, c metav1.Condition) {
	c.LastTransitionTime = metav1.NewTime(a.wallClock().Truncate(time.Second))
	meta.SetStatusCondition(conditions, c)
}
