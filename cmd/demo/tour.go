package main

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

const stepTimeout = time.Minute

// A step acts, and is done when the whole fleet looks exactly as it should.
type step struct {
	title string
	act   func() error
	want  fleet
}

func steps(ctx context.Context, w *world) []step {
	edge := func(n int, state string, works ...work) cluster {
		return cluster{name: edgeNames[n-1], env: envs[edgeNames[n-1]], state: state, works: works}
	}
	var (
		hello1  = work{name: "hello", revision: 1, state: available, onEdge: `"hello, edge"`}
		hello2  = work{name: "hello", revision: 2, state: available, onEdge: `"hello again"`}
		behind  = work{name: "hello", revision: 2, state: waiting, onEdge: `"hello, edge"`}
		banner1 = work{name: "banner", template: true, revision: 1, state: available, onEdge: `"spring sale"`}
		banner2 = work{name: "banner", template: true, revision: 2, state: available, onEdge: `"summer sale"`}
		broken  = work{name: "banner", template: true, revision: 3, state: failed, onEdge: `"summer sale"`}
	)
	everywhere := func(do func(cluster string) error) func() error {
		return func() error { return errors.Join(do("edge-1"), do("edge-2"), do("edge-3")) }
	}
	say := func(message string) func() error {
		return everywhere(func(cluster string) error {
			return w.apply(ctx, kube.Works, "work.yaml", "edge-1", cluster, "hello, edge", message)
		})
	}
	return []step{{
		"Two known edges connect",
		func() error {
			return errors.Join(w.accept(ctx, "edge-1"), w.accept(ctx, "edge-2"), w.connect(ctx, "edge-1"), w.connect(ctx, "edge-2"))
		},
		fleet{edge(1, online), edge(2, online)},
	}, {
		"A new edge asks to join, and has to wait",
		func() error { return w.connect(ctx, "edge-3") },
		fleet{edge(1, online), edge(2, online), {name: "edge-3", state: pending}},
	}, {
		"The hub accepts edge-3",
		func() error { return w.accept(ctx, "edge-3") },
		fleet{edge(1, online), edge(2, online), edge(3, online)},
	}, {
		"A ManifestWork rolls out to each edge, and its status comes back",
		say("hello, edge"),
		fleet{edge(1, online, hello1), edge(2, online, hello1), edge(3, online, hello1)},
	}, {
		"edge-2 loses its network",
		func() error { w.links["edge-2"].Cut(); return nil },
		fleet{edge(1, online, hello1), edge(2, offline, hello1), edge(3, online, hello1)},
	}, {
		"Someone overwrites a ConfigMap on edge-2, and its agent repairs that with no link",
		func() (err error) { w.remark, err = w.edges["edge-2"].overwrite(ctx, "hello", "oops"); return err },
		fleet{edge(1, online, hello1), edge(2, offline, hello1), edge(3, online, hello1)},
	}, {
		"The works are updated, and edge-2 keeps running what it has",
		say("hello again"),
		fleet{edge(1, online, hello2), edge(2, offline, behind), edge(3, online, hello2)},
	}, {
		"edge-2 returns and catches up",
		func() error { w.links["edge-2"].Restore(); return nil },
		fleet{edge(1, online, hello2), edge(2, online, hello2), edge(3, online, hello2)},
	}, {
		"One template fans out to every cluster with env=prod",
		func() error { return w.apply(ctx, kube.Templates, "template.yaml") },
		fleet{edge(1, online, banner1, hello2), edge(2, online, hello2), edge(3, online, banner1, hello2)},
	}, {
		"One edit of the template updates them all",
		func() error { return w.rollOut(ctx, "spring", "summer") },
		fleet{edge(1, online, banner2, hello2), edge(2, online, hello2), edge(3, online, banner2, hello2)},
	}, {
		"A bad edit, rolled out one cluster at a time, stops at the first",
		func() error {
			return w.rollOut(ctx, "spring sale", "2027", "name: none", "{name: none, rolloutStrategy: {type: Progressive}}")
		},
		fleet{edge(1, online, broken, hello2), edge(2, online, hello2), edge(3, online, banner2, hello2)},
	}, {
		"ocm-bridge rollout undo takes it back",
		func() error { return w.undo(ctx) },
		fleet{edge(1, online, banner2, hello2), edge(2, online, hello2), edge(3, online, banner2, hello2)},
	}, {
		"The works are deleted, and leave the hub once their edges confirm",
		everywhere(func(cluster string) error { return w.delete(ctx, kube.Works, cluster, "hello") }),
		fleet{edge(1, online, banner2), edge(2, online), edge(3, online, banner2)},
	}}
}

func tour(ctx context.Context, w *world, s *screen) error {
	var seen fleet
	for _, step := range steps(ctx, w) {
		start := time.Now()
		w.remark = ""
		err := step.act()
		if err == nil {
			err = testbed.Poll(ctx, stepTimeout, func(ctx context.Context) error {
				f, err := w.look(ctx)
				if err != nil {
					return err
				}
				seen = f
				s.animate(s.paint(yellow, "▸ ") + step.title + "\n\n" + s.table(seen))
				if !reflect.DeepEqual(seen, step.want) {
					return errors.New("the fleet should have become\n" + s.table(step.want))
				}
				return nil
			})
		}
		if err != nil {
			s.print(s.paint(red, "✗ ") + step.title + "\n\n" + s.table(seen) + "\n")
			if errors.Is(context.Cause(ctx), context.Canceled) {
				return errors.New("the tour was interrupted")
			}
			return fmt.Errorf("the tour did not converge: %w", err)
		}
		done := s.paint(green, "✓ ") + step.title + s.paint(dim, fmt.Sprintf("  %.1f s", time.Since(start).Seconds()))
		if w.remark != "" {
			done += "\n    " + w.remark
		}
		s.finishStep(ctx, done, s.table(seen))
	}
	return nil
}

// watch keeps the table current until the user has had enough.
func watch(ctx context.Context, w *world, s *screen) error {
	for ; ctx.Err() == nil; pause(ctx, 200*time.Millisecond) {
		if f, err := w.look(ctx); err == nil {
			s.show("\n" + s.table(f))
		} else if ctx.Err() == nil {
			s.show("\nThe table cannot be drawn: " + printable(err.Error()))
		}
	}
	if err := context.Cause(ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
