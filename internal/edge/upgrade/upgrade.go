// Package upgrade replaces an edge's agent with the image that it runs in itself, as a Job that a work has brought.
// So an image that cannot start changes nothing. If the new agent does not become ready, the old one is put back.
package upgrade

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/health"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/store"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

// steadyFor is how long a new agent must stay ready.
const steadyFor = 5 * time.Second

// An Upgrade is one attempt on one edge.
type Upgrade struct {
	Job      string
	Image    string
	ToOurs   bool // replace OCM's work agent, if the edge has it
	Broker   broker.Config
	Patience time.Duration // for the broker, and again for the new agent
	Client   *kube.Client
	Log      *slog.Logger
}

// Run makes the upgrade, and notes on its Job why it has failed.
func (u *Upgrade) Run(ctx context.Context) error {
	err := u.run(ctx)
	if err != nil {
		note := map[string]any{"metadata": map[string]any{"annotations": map[string]string{v1alpha1.FailureAnnotation: fmt.Sprintf("%.1000s", err)}}}
		if err := u.Client.Send(context.WithoutCancel(ctx), jobs, edge.Namespace, u.Job, kube.Patch, note); err != nil {
			u.Log.Warn("cannot note the cause on the Job", "error", err)
		}
	}
	return err
}

func (u *Upgrade) run(ctx context.Context) error {
	if err := u.retry(ctx, u.connect); err != nil {
		return fmt.Errorf("%s cannot connect to the broker, so nothing was changed: %w", u.Image, err)
	}
	plan, err := u.plan(ctx)
	if err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	checker := health.NewChecker(ctx, u.Client, func(string) {}, u.Log)
	ready := func(ctx context.Context) error { return u.ready(ctx, checker) }
	// While the agent is not ready, what an interrupted upgrade saved is the last that worked.
	saved, err := u.save(ctx, plan.before, ready(ctx) != nil)
	if err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	if err = u.write(ctx, plan.wanted, upgraded); err == nil {
		since := time.Now()
		err = u.retry(ctx, func(ctx context.Context) error {
			if err := ready(ctx); err != nil {
				since = time.Now()
				return err
			} else if time.Since(since) < steadyFor {
				return errors.New("it has not stayed ready")
			}
			return nil
		})
	}
	if err == nil {
		u.Log.Info("the edge runs the new agent", "image", u.Image)
		return u.discard(ctx)
	}
	if undone := u.undo(ctx, saved, plan.switches, ready); undone != nil {
		return fmt.Errorf("%s failed (%w), and so did going back: %w", u.Image, err, undone)
	}
	return fmt.Errorf("%s did not become ready, so the old agent was put back: %w", u.Image, err)
}

// undo also runs when the Job is being stopped.
func (u *Upgrade) undo(ctx context.Context, saved []object, switched bool, ready func(context.Context) error) error {
	writing := context.WithoutCancel(ctx)
	if err := u.checkSavedByUs(writing); err != nil {
		return err
	}
	if err := u.retry(writing, func(ctx context.Context) error { return u.write(ctx, saved, restored) }); err != nil {
		return err
	}
	if err := u.retry(ctx, ready); err != nil {
		return err
	}
	if switched { // the stored works would be out of date by the next attempt
		if err := (store.Store{Client: u.Client, Namespace: edge.Namespace}).Clear(ctx); err != nil {
			return err
		}
	}
	return u.discard(ctx)
}

// retry returns the last error of attempt, if none succeeds in time.
func (u *Upgrade) retry(ctx context.Context, attempt func(context.Context) error) (last error) {
	err := wait.PollUntilContextTimeout(ctx, time.Second, u.Patience, true, func(context.Context) (bool, error) {
		last = attempt(ctx)
		return last == nil, nil
	})
	if last != nil {
		return last
	}
	return err
}

func (u *Upgrade) connect(ctx context.Context) error {
	conn, err := broker.Try(ctx, u.Broker, broker.Options{Name: "upgrade"})
	if err != nil {
		return err
	}
	return conn.Close(ctx)
}

// ready reports why an agent's Deployment is not. Our agent's pod is ready once it is connected to the broker.
func (u *Upgrade) ready(ctx context.Context, checker *health.Checker) error {
	for _, name := range []string{workAgent, bridgeAgent} {
		live, err := u.read(ctx, deployments, edge.Namespace, name)
		if apierrors.IsNotFound(err) && name == bridgeAgent {
			continue
		} else if err != nil {
			return err
		}
		if result := checker.Check("upgrade", live); result.Status != metav1.ConditionTrue {
			return fmt.Errorf("%s: %s", name, result.Message)
		}
	}
	return nil
}
