package main

import (
	"bytes"
	"context"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// staged times the same edit of one template with no strategy, in a window of 10%, and with a value for each cluster.
func staged(ctx context.Context, b *bench) error {
	b.size.works = b.size.clusters
	return b.onRig(ctx, func(ctx context.Context, r *rig) error {
		k := key{"bridge-templates", "app"}
		if err := inOrder(func() error { return r.addNamespace(ctx, k.namespace) }, func() error { return r.serve(ctx) }); err != nil {
			return err
		}
		references, generation, write := r.observe(ctx, kube.References), int64(0), r.api.create
		edit := func(spec, strategy fields, substitute string) (cost, error) {
			generation++
			wanted := generation
			return r.measure(ctx, func() error {
				_, err := write(ctx, kube.Templates, k, fields{
					"metadata": fields{"annotations": fields{v1alpha1.ClusterSelectorAnnotation: v1alpha1.SourceLabel, v1alpha1.SubstituteAnnotation: substitute}},
					"spec":     fields{"manifestWorkTemplate": spec, "placementRefs": []fields{{"name": "none", "rolloutStrategy": strategy}}},
				})
				write = r.api.patch
				return err
			}, r.awaiting(ctx, "references available", references.expect(r.size.clusters, func(o *object) bool {
				return o.Status.TemplateGeneration == wanted && availableVersion(o) >= wanted
			})))
		}
		all, window := fields{"type": "All"}, fields{"type": "Progressive", "progressive": fields{"maxConcurrency": "10%"}}

		var plain cost
		for i, step := range []struct {
			name     string // empty for one that only prepares the next
			strategy fields
			values   bool
		}{{"", all, false}, {"no strategy", all, false}, {"staged", window, false}, {"", all, true}, {"with values", all, true}} {
			spec := large.spec(i)
			if step.values {
				manifests := spec["workload"].(fields)["manifests"].([]jsontext.Value)
				manifests[0] = bytes.Replace(manifests[0], []byte(`"data":{`), []byte(`"data":{"host":"${cluster.name}",`), 1)
			}
			c, err := edit(spec, step.strategy, fmt.Sprint(step.values))
			if err == nil && step.values {
				err = r.verifyValues()
			} else if err == nil {
				err = r.verify(ctx, kube.References, r.size.clusters, spec)
			}
			if err != nil {
				return err
			} else if step.name == "" {
				continue
			}
			b.out.seconds(step.name+": edit to every final status", c.elapsed, "")
			if plain.elapsed == 0 {
				plain = c
			} else {
				b.out.figure(step.name+" / no strategy", float64(c.elapsed)/float64(plain.elapsed), "x", "1.5")
			}
			b.out.figure(step.name+": hub writes a cluster", float64(c.writes)/float64(r.size.clusters), "", "")
			b.out.megabytes(step.name+": bridge's RSS", c.RSS, "")
		}
		return nil
	})
}

func (r *rig) verifyValues() error {
	for name, c := range r.edges.clusters {
		c.mu.Lock()
		held := c.works["app"]
		right := held != nil && bytes.Contains(held.spec.Payload, fmt.Appendf(nil, `"host":%q`, name))
		c.mu.Unlock()
		if !right {
			return fmt.Errorf("wrong final state of %s: it lacks its own value", name)
		}
	}
	return nil
}
