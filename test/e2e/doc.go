// Package e2e tests the bridge binary from outside: a hub on one side, a broker and edges on the other.
//
//	go test ./test/e2e                                    embedded hub and broker, simulated edges
//	BRIDGE_E2E=real go test ./test/e2e                    kube-apiserver, etcd and mosquitto from PATH
//	BRIDGE_E2E_AGENT=own go test ./test/e2e               our agent as the edges, on an API server of either kind
//	BRIDGE_E2E_WORK_AGENT=/path/work go test ./test/e2e   OCM's stock work agent as the edges
//
// The stock agent also needs kube-apiserver, kube-controller-manager and etcd on PATH.
//
// The files named harness_* are the fixtures. A test starts with newFleet, which
// gives it a source id and cluster names of its own on a shared hub and broker:
//
//	f := newFleet(t)
//	f.startBridge()
//	edge := f.addEdge()
//	edge.createWork("web", "v1").awaitApplied()
package e2e
