package e2e

import "testing"

func TestWorkIsCreatedUpdatedAndDeleted(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	edge := f.addEdge()

	web := edge.createWork("web", "v1").awaitApplied()
	web.set("v2").awaitApplied()
	edge.requireRemoved()

	web.delete().awaitGone()
	edge.requireRemoved("web")
}
