package upgrade

import (
	"errors"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// restored gives an object the content that was saved.
func restored(live, saved object) error {
	for _, field := range []string{"rules", "subjects", "spec"} {
		if value, found := saved.Object[field]; found {
			live.Object[field] = value
		}
	}
	return nil
}

// upgraded changes what a release decides. It keeps what the site has set, such as resources, tolerations, a proxy or more flags.
func upgraded(live, wanted object) (err error) {
	if live.GetKind() != deployments.Kind {
		return restored(live, wanted)
	}
	var have, want appsv1.Deployment
	convert := runtime.DefaultUnstructuredConverter
	if err := errors.Join(convert.FromUnstructured(live.Object, &have), convert.FromUnstructured(wanted.Object, &want)); err != nil {
		return err
	}
	if want.Spec.Replicas != nil {
		have.Spec.Replicas = want.Spec.Replicas
	}
	pod, wantedPod := &have.Spec.Template.Spec, want.Spec.Template.Spec
	pod.Volumes = merge(pod.Volumes, wantedPod.Volumes, func(v corev1.Volume) string { return v.Name }, replace)
	pod.InitContainers = merge(pod.InitContainers, wantedPod.InitContainers, containerName, upgradedContainer)
	pod.Containers = merge(pod.Containers, wantedPod.Containers, containerName, upgradedContainer)
	live.Object, err = convert.ToUnstructured(&have)
	return err
}

func containerName(c corev1.Container) string { return c.Name }

func upgradedContainer(have, want corev1.Container) corev1.Container {
	if !slices.Equal(have.Command, want.Command) {
		have.Args = nil // they are another program's
	}
	// A flag can be repeated, and only our own are replaced.
	ours := func(arg string) bool {
		flag, _, _ := strings.Cut(arg, "=")
		return slices.ContainsFunc(want.Args, func(own string) bool { return own == flag || strings.HasPrefix(own, flag+"=") })
	}
	have.Args = slices.Concat(want.Args, slices.DeleteFunc(have.Args, ours))
	have.Image, have.Command = want.Image, want.Command
	have.Env = merge(have.Env, want.Env, func(e corev1.EnvVar) string { return e.Name }, replace)
	have.VolumeMounts = merge(have.VolumeMounts, want.VolumeMounts, func(m corev1.VolumeMount) string { return m.MountPath }, replace)
	have.StartupProbe, have.LivenessProbe, have.ReadinessProbe = want.StartupProbe, want.LivenessProbe, want.ReadinessProbe
	return have
}

func replace[T any](_, want T) T { return want }

// merge returns have with each of want, which is combined with the entry of the same key if there is one.
func merge[T any](have, want []T, key func(T) string, combine func(have, want T) T) []T {
	for _, entry := range want {
		if i := slices.IndexFunc(have, func(held T) bool { return key(held) == key(entry) }); i >= 0 {
			have[i] = combine(have[i], entry)
		} else {
			have = append(have, entry)
		}
	}
	return have
}
