package works

import (
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub"
)

// onPrune sees each change of a ManagedCluster, once the service has taken it in.
func (s *Service) onPrune(hub.Change[*clusterv1.ManagedCluster]) {}
