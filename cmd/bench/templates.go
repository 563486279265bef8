package main

import (
	"context"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// fleetWide is what it took to put one large workload on every cluster, and then to edit it.
type fleetWide struct {
	rollout, edit cost
	stored        storedBytes
}

func templates(ctx context.Context, b *bench) error {
	b.size.works = b.size.clusters
	var copies, template fleetWide
	if err := b.onRig(ctx, copies.withCopies); err != nil {
		return err
	}
	if err := b.onRig(ctx, template.withTemplate); err != nil {
		return err
	}
	copies.report(b.out, "copies")
	template.report(b.out, "template")
	b.out.figure("edit, copies / template", float64(copies.edit.elapsed)/float64(template.edit.elapsed), "x", "2")
	b.out.figure("bytes for specs, copies / template", float64(copies.stored.specs)/float64(template.stored.specs), "x", "10")
	return nil
}

func (f *fleetWide) report(out *output, name string) {
	out.seconds(name+": first rollout", f.rollout.elapsed, "")
	out.seconds(name+": edit to every final status", f.edit.elapsed, "")
	out.count(name+": bridge's hub writes in the edit", f.edit.writes, "")
	out.megabytes(name+": stored by creates and spec edits", f.stored.specs, "")
	out.megabytes(name+": stored by all writes", f.stored.all, "")
}

func (f *fleetWide) withCopies(ctx context.Context, r *rig) (err error) {
	if err := r.serve(ctx); err != nil {
		return err
	}
	f.rollout, err = r.measure(ctx, func() error {
		_, err := r.createWorks(ctx, workload{shape: large, distinct: 1})
		return err
	}, r.awaiting(ctx, "copies available", r.works.expect(r.size.works, available)))
	if err != nil {
		return err
	}
	f.edit, err = r.measure(ctx, func() error {
		return r.parallel(ctx, "editing copies", r.size.works, func(ctx context.Context, i int) error {
			_, err := r.editWork(ctx, r.workKey(i), large, 0)
			return err
		})
	}, r.awaiting(ctx, "copies updated", r.works.expect(r.size.works, availableAt(2))))
	if err != nil {
		return err
	}
	f.stored = r.works.bytes()
	return r.verifyWorks(ctx)
}

func (f *fleetWide) withTemplate(ctx context.Context, r *rig) (err error) {
	k := key{"bridge-templates", "app"}
	if err := r.addNamespace(ctx, k.namespace); err != nil {
		return err
	}
	if err := r.serve(ctx); err != nil {
		return err
	}
	templates, references := r.observe(ctx, kube.Templates), r.observe(ctx, kube.References)
	// Each reference here is bound once, so its version on the wire is the template's generation.
	reach := func(generation int64) func() error {
		return r.awaiting(ctx, "references available", references.expect(r.size.clusters, func(o *object) bool {
			return o.Status.TemplateGeneration == generation && availableVersion(o) == generation
		}))
	}

	f.rollout, err = r.measure(ctx, func() error {
		_, err := r.api.create(ctx, kube.Templates, k, fields{
			"metadata": fields{"annotations": fields{v1alpha1.ClusterSelectorAnnotation: v1alpha1.SourceLabel}},
			"spec":     fields{"manifestWorkTemplate": large.spec(0), "placementRefs": []fields{{"name": "none"}}},
		})
		return err
	}, reach(1))
	if err != nil {
		return err
	}
	edited := large.spec(-1)
	f.edit, err = r.measure(ctx, func() error {
		_, err := r.api.patch(ctx, kube.Templates, k, fields{"spec": fields{"manifestWorkTemplate": edited}})
		return err
	}, reach(2))
	if err != nil {
		return err
	}
	one, many := templates.bytes(), references.bytes()
	f.stored = storedBytes{specs: one.specs + many.specs, all: one.all + many.all}
	return r.verify(ctx, kube.References, r.size.clusters, edited)
}
