package wire

import (
	"fmt"
	"strings"
)

// A Kind is a CloudEvents data type: the kind of object that an event is about.
type Kind string

// The kinds that OCM defines and this project speaks.
const (
	Works         Kind = "io.open-cluster-management.works.v1alpha1.manifestbundles"
	Clusters      Kind = "cluster.open-cluster-management.io.v1.managedclusters"
	AddOns        Kind = "addon.open-cluster-management.io.v1alpha1.managedclusteraddons"
	AddOnsV1beta1 Kind = "addon.open-cluster-management.io.v1beta1.managedclusteraddons"
	Leases        Kind = "coordination.k8s.io.v1.leases"
)

// Certificates is this project's own kind. An edge asks with SpecCreate, and is answered
// with SpecUpdate or Refused. StatusResyncRequest tells it to ask.
const Certificates Kind = "bridge.open-cluster-management.io.v1alpha1.certificates"

// Label names the kind in metrics. The set of results is fixed, whatever an edge sends.
func (k Kind) Label() string {
	switch k {
	case Works:
		return "work"
	case Clusters:
		return "cluster"
	case AddOns, AddOnsV1beta1:
		return "addon"
	case Leases:
		return "lease"
	case Certificates:
		return "certificate"
	}
	return "unknown"
}

// An Action is the last two words of an event type: the subresource, and what to do with it.
type Action string

// The actions that OCM defines.
const (
	SpecCreate           Action = "spec.create_request"
	SpecUpdate           Action = "spec.update_request"
	SpecDelete           Action = "spec.delete_request"
	SpecResyncRequest    Action = "spec.resync_request"
	SpecResyncResponse   Action = "spec.resync_response"
	StatusUpdate         Action = "status.update_request"
	StatusResyncRequest  Action = "status.resync_request"
	StatusResyncResponse Action = "status.resync_response"
)

func parseType(eventType string) (Kind, Action, error) {
	verb := strings.LastIndexByte(eventType, '.')
	subresource := strings.LastIndexByte(eventType[:max(verb, 0)], '.')
	if subresource <= 0 {
		return "", "", fmt.Errorf("%w: %.200q", ErrUnknownType, eventType)
	}
	return Kind(eventType[:subresource]), Action(eventType[subresource+1:]), nil
}
