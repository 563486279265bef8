package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

var (
	bridgeBinary string
	stockAgent   = os.Getenv("BRIDGE_E2E_WORK_AGENT")
	ownAgents    = os.Getenv("BRIDGE_E2E_AGENT") == "own"

	sharedHub = shared(func(ctx context.Context) (*hub, error) {
		return startHub(ctx, testbed.HubOptions{Real: testbed.Real()})
	})

	sharedBroker = shared(func(ctx context.Context) (*testbed.Broker, error) {
		return testbed.StartBroker(ctx, testbed.BrokerOptions{Real: testbed.Real()})
	})

	dependOnSource = sync.OnceValue(func() error { return testbed.DependOnSource(context.Background()) })

	stopShared struct {
		sync.Mutex
		all []func()
	}
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", defaultParallel()) // -parallel still wins
	flag.Parse()
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Tests mostly wait, so more of them run at once than there are cores. Under the race detector they mostly compute.
func defaultParallel() string {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return "8"
	}
	return "16"
}

func runTests(m *testing.M) error {
	if agent := os.Getenv("BRIDGE_E2E_AGENT"); agent != "" && (!ownAgents || stockAgent != "") {
		return fmt.Errorf("BRIDGE_E2E_AGENT is %q: it can only be own, and not together with BRIDGE_E2E_WORK_AGENT", agent)
	}
	dir, err := os.MkdirTemp("", "bridge-e2e-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if bridgeBinary, err = testbed.BuildBridge(context.Background(), dir); err != nil {
		return err
	}
	m.Run() // the test binary exits with its result
	for _, stop := range stopShared.all {
		stop()
	}
	return nil
}

// shared starts a component when a test first needs it, and stops it after the last test.
func shared[T interface{ Stop() }](start func(context.Context) (T, error)) func() (T, error) {
	return sync.OnceValues(func() (T, error) {
		component, err := start(context.Background())
		if err == nil {
			stopShared.Lock()
			defer stopShared.Unlock()
			stopShared.all = append(stopShared.all, component.Stop)
		}
		return component, err
	})
}

// patience is how long a test waits for anything. It is a guard against hanging, not a claim about speed.
// It outlasts the stock agent's reconnect, and ends before the first periodic audit could cover for a fault.
func patience() time.Duration { return 3 * time.Minute }

// eventually waits until check returns nil.
func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	if err := testbed.Poll(t.Context(), patience(), func(context.Context) error { return check() }); err != nil {
		t.Fatalf("waiting until %s: %v", what, err)
	}
}

// consistently fails if check does at any time during the period. Use it only to
// show that something does not happen, where no later event can prove that.
func consistently(t *testing.T, period time.Duration, what string, check func() error) {
	t.Helper()
	for end := time.Now().Add(period); ; time.Sleep(100 * time.Millisecond) {
		last := time.Now().After(end)
		if err := check(); err != nil {
			t.Fatalf("expected throughout that %s: %v", what, err)
		}
		if last {
			return
		}
	}
}

// expect makes a check out of a condition.
func expect(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
