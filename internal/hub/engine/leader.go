package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/link"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	// A standby looks every retryPeriod times at most 2.2, which keeps a clean handover under 2 s.
	retryPeriod = 600 * time.Millisecond

	admissionRetry = 2 * time.Second
)

var errDeposed = errors.New("lost the leader lease: start again to stand by")

// awaitAdmission waits until the broker admits this replica, and returns false if ctx ends first.
// One that could not serve must neither replace a working replica in a rollout nor win the lease.
func (e *engine) awaitAdmission(ctx context.Context) bool {
	for {
		families := []wire.Topics{e.Topics, wire.RegistrationTopics(e.Source)}
		if e.IssuerDir != "" {
			families = append(families, wire.JoinTopics(e.Source))
		}
		err := link.CheckAdmission(ctx, e.Broker, e.Source, families...)
		if ctx.Err() != nil {
			return false
		} else if err == nil {
			e.admitted.Store(true)
			return true
		}
		e.Log.Warn("waiting for the broker to admit this replica", "error", err)
		select {
		case <-ctx.Done():
			return false
		case <-time.After(admissionRetry):
		}
	}
}

// An elector is the leader lease, and remembers when we last renewed it.
type elector struct {
	resourcelock.Interface
	renewedAt atomic.Pointer[time.Time]
	log       *slog.Logger
}

func leaderLease(source string) string { return "ocm-bridge-" + source }

func newElector(config Config) (*elector, error) {
	// A client of its own, so that a backlog of statuses cannot delay a renewal.
	hubConfig := rest.CopyConfig(config.Hub)
	hubConfig.ContentType, hubConfig.Timeout = runtime.ContentTypeJSON, renewDeadline/2
	client, err := coordinationv1.NewForConfig(hubConfig)
	if err != nil {
		return nil, err
	}
	host, err := os.Hostname()
	return &elector{log: config.Log, Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: config.LeaderElectionNamespace, Name: leaderLease(config.Source)},
		Client:     client,
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + rand.Text()[:8]},
	}}, err
}

func (l *elector) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.renew(func() error { return l.Interface.Create(ctx, record) })
}

func (l *elector) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.renew(func() error { return l.Interface.Update(ctx, record) })
}

func (l *elector) renew(write func() error) error {
	started := time.Now()
	err := write()
	if err == nil {
		l.renewedAt.Store(&started)
	}
	return err
}

// fence fails once another replica could have taken over. A process that was
// paused learns of that only at its next renewal, and must not publish or write meanwhile.
func (l *elector) fence() error {
	if l == nil {
		return nil
	}
	if renewedAt := l.renewedAt.Load(); renewedAt == nil || time.Since(*renewedAt) > renewDeadline {
		return errDeposed
	}
	return nil
}

// run stands by until it wins the lease, and holds that until lead returns.
// lead's context ends if the lease is lost.
func (l *elector) run(shutdown context.Context, lead func(term context.Context) error) error {
	won := make(chan context.Context, 1)
	election, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: l, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { won <- term },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	campaign, resign := context.WithCancel(context.WithoutCancel(shutdown))
	resigned := make(chan struct{})
	go func() {
		defer close(resigned)
		election.Run(campaign)
	}()
	defer func() {
		resign()
		<-resigned
	}()

	l.log.Info("standing by", "lease", l.Describe())
	select {
	case <-shutdown.Done():
		return nil
	case term := <-won:
		if err := lead(term); err != nil || shutdown.Err() != nil {
			return err
		}
		return errDeposed
	}
}
