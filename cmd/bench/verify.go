package main

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

type manifestList struct {
	Manifests []any `json:"manifests"`
}

type storedWork struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Workload manifestList `json:"workload"`
	} `json:"spec"`
	Status workv1.ManifestWorkStatus `json:"status"`
}

// verifyWorks reads the hub afresh, and checks that it and the edges agree on every work.
func (r *rig) verifyWorks(ctx context.Context) error {
	return r.verify(ctx, kube.Works, r.size.works, nil)
}

// verify is verifyWorks for either kind. References have their template's spec.
func (r *rig) verify(ctx context.Context, resource kube.Resource, want int, templateSpec fields) error {
	template, err := json.Marshal(fields{"spec": templateSpec})
	if err != nil {
		return err
	}
	checked := 0
	err = r.api.each(ctx, resource, func(data jsontext.Value) error {
		var work storedWork
		if err := errors.Join(json.Unmarshal(template, &work), json.Unmarshal(data, &work)); err != nil {
			return err
		}
		c := r.edges.clusters[work.Metadata.Namespace]
		if c == nil {
			return nil // the floor's
		}
		checked++
		r.out.progress("checking the final state: %d of %d", checked, want)
		if err := c.agreesWith(&work); err != nil {
			return fmt.Errorf("wrong final state of %s/%s: %w", c.name, work.Metadata.Name, err)
		}
		return nil
	})
	if err == nil && checked != want {
		err = fmt.Errorf("the hub has %d %s, not %d", checked, resource.Resource, want)
	}
	return err
}

func (c *edge) agreesWith(work *storedWork) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	held := c.works[work.Metadata.Name]
	if held == nil || held.spec.ResourceID != string(work.Metadata.UID) {
		return errors.New("the edge does not hold it")
	}
	var received manifestList
	if err := json.Unmarshal(held.spec.Payload, &received); err != nil {
		return err
	}
	switch {
	case !reflect.DeepEqual(received, work.Spec.Workload):
		return errors.New("the edge has other manifests than the hub")
	case !slices.Contains(work.Metadata.Finalizers, workv1.ManifestWorkFinalizer):
		return errors.New("it has no finalizer")
	case !equality.Semantic.DeepEqual(work.Status, held.status().WorkStatus()):
		return errors.New("the hub does not have the edge's last status")
	}
	return nil
}
