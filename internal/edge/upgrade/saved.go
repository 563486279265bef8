package upgrade

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// savedName is the ConfigMap that has the old objects while an upgrade runs, for a Job whose pod is killed.
const savedName = "before-upgrade"

func (u *Upgrade) readSaved(ctx context.Context) (*corev1.ConfigMap, error) {
	data, err := u.Client.Get(ctx, kube.ConfigMaps, edge.Namespace, savedName)
	if err != nil {
		return nil, err
	}
	return kube.JSON[corev1.ConfigMap](data)
}

// save stores the objects to go back to, and returns them. With keepEarlier they are those that are stored already, if any.
func (u *Upgrade) save(ctx context.Context, objects []object, keepEarlier bool) ([]object, error) {
	verb := kube.Update
	saved, err := u.readSaved(ctx)
	if apierrors.IsNotFound(err) {
		verb, err = kube.Create, nil
		saved = &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: kube.ConfigMaps.APIVersion(), Kind: kube.ConfigMaps.Kind}, ObjectMeta: metav1.ObjectMeta{Name: savedName}}
	} else if err == nil && keepEarlier {
		objects = nil
		err = json.Unmarshal([]byte(saved.Data["objects"]), &objects)
	}
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(objects)
	if err != nil {
		return nil, err
	}
	saved.Data = map[string]string{"objects": string(text), "job": u.Job}
	return objects, u.Client.Send(ctx, kube.ConfigMaps, edge.Namespace, savedName, verb, saved)
}

// checkSavedByUs keeps an upgrade from undoing a later one.
func (u *Upgrade) checkSavedByUs(ctx context.Context) error {
	saved, err := u.readSaved(ctx)
	if apierrors.IsNotFound(err) || err == nil && saved.Data["job"] != u.Job {
		return fmt.Errorf("a later upgrade has taken over from %s", u.Job)
	}
	return nil // an API server that is down must not keep us from trying
}

func (u *Upgrade) discard(ctx context.Context) error {
	saved, err := u.readSaved(ctx)
	if err == nil && saved.Data["job"] == u.Job {
		err = u.Client.Send(ctx, kube.ConfigMaps, edge.Namespace, savedName, kube.Delete, kube.Remove(saved).Body)
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
