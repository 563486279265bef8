package v1alpha1

// CompletedAtAnnotation goes on a Complete work that has a ttlSecondsAfterFinished. Its value is the time, by the
// bridge's clock, at which the hub first showed it Complete, and then the UID and version that this was true of.
const CompletedAtAnnotation = "bridge.open-cluster-management.io/completed-at"
