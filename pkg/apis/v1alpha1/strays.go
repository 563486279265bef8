package v1alpha1

import "encoding/json"

// Annotations on a ManagedCluster, each a JSON list of Stray.
const (
	// StraysAnnotation is where the bridge names the works of its source that only the edge holds.
	StraysAnnotation = "bridge.open-cluster-management.io/strays"
	// PruneAnnotation asks the bridge to delete those strays. It removes each entry once that is done.
	PruneAnnotation = "bridge.open-cluster-management.io/prune"
)

// A Stray is a work that an edge holds and the hub does not. Both fields are the edge's words.
//
// +kubebuilder:object:generate=false
type Stray struct {
	Name string `json:"name"`
	UID  string `json:"uid"`
}

// ParseStrays reads StraysAnnotation or PruneAnnotation. An empty value lists nothing.
func ParseStrays(value string) (strays []Stray, err error) {
	if value != "" {
		err = json.Unmarshal([]byte(value), &strays)
	}
	return strays, err
}
