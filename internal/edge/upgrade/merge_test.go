package upgrade

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAnUpgradeKeepsWhatTheSiteHasSet(t *testing.T) {
	proxy := corev1.EnvVar{Name: "HTTPS_PROXY", Value: "proxy"}
	want := corev1.Container{Image: "new", Args: []string{"agent", "--apply-works", "--listen=:8080"}, Env: []corev1.EnvVar{{Name: "BRIDGE_RENEW"}}}
	for name, c := range map[string]struct {
		have corev1.Container
		args []string
	}{
		"our agent":   {corev1.Container{Args: []string{"agent", "--listen=:1", "--log-level", "debug"}}, append(slices.Clone(want.Args), "--log-level", "debug")},
		"OCM's agent": {corev1.Container{Command: []string{"/work"}, Args: []string{"agent", "--spoke-cluster-name=a"}}, want.Args},
	} {
		c.have.Env, c.have.WorkingDir = []corev1.EnvVar{proxy}, "/site"
		got := upgradedContainer(c.have, want)
		if got.Image != "new" || got.Command != nil || !slices.Equal(got.Args, c.args) || len(got.Env) != 2 || got.Env[0] != proxy || got.WorkingDir != "/site" {
			t.Errorf("%s became %+v", name, got)
		}
	}
}
