package e2e

import (
	"errors"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

// needsPrograms skips a test that the embedded components cannot run.
func needsPrograms(t *testing.T, programs string) {
	t.Helper()
	if !testbed.Real() {
		t.Skip("needs " + programs + ": set BRIDGE_E2E=real")
	}
}

// runProgram runs a program on PATH to its end, and returns its standard output.
func runProgram(t *testing.T, stdin, name string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), name, args...)
	command.Stdin, command.Stderr = strings.NewReader(stdin), &stderr
	out, err := command.Output()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s%s", name, args, err, out, &stderr)
	}
	return string(out)
}

// A pod does a kubelet's work for a Deployment on a real API server: it runs the
// containers as processes, with their arguments, volumes and ServiceAccount.
// Only paths and network addresses are changed.
type pod struct {
	f          *fleet
	cluster    *testbed.Hub
	namespace  string
	spec       corev1.PodSpec
	root       string
	brokerAddr string
}

// newPod also checks that the pod meets the restricted Pod Security Standard.
func (f *fleet) newPod(cluster *testbed.Hub, namespace, name, brokerAddr string) *pod {
	f.t.Helper()
	deployment, err := cluster.Kube.AppsV1().Deployments(namespace).Get(f.ctx, name, metav1.GetOptions{})
	must(f.t, err)
	return f.podOf(cluster, namespace, name, deployment.Spec.Template.Spec, brokerAddr)
}

func (f *fleet) podOf(cluster *testbed.Hub, namespace, name string, spec corev1.PodSpec, brokerAddr string) *pod {
	f.t.Helper()
	p := &pod{f, cluster, namespace, spec, f.t.TempDir(), brokerAddr}

	restricted := []byte(`{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"restricted"}}}`)
	_, err := cluster.Kube.CoreV1().Namespaces().Patch(f.ctx, namespace, types.MergePatchType, restricted, metav1.PatchOptions{})
	must(f.t, err)
	_, err = cluster.Kube.CoreV1().Pods(namespace).Create(f.ctx,
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: p.spec}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	must(f.t, err)
	p.syncVolumes()
	return p
}

// localise turns what a container would see into what a process here does.
func (p *pod) localise(text string) string {
	host, port, _ := net.SplitHostPort(p.brokerAddr)
	replacements := []string{
		"mosquitto:8883", p.brokerAddr,
		// Started as root, Mosquitto would switch to a user who cannot read our files.
		"listener 8883", "user root\nlistener " + port + " " + host,
	}
	for _, mount := range p.spec.Containers[0].VolumeMounts {
		replacements = append(replacements, mount.MountPath+"/", p.root+mount.MountPath+"/", "="+mount.MountPath, "="+p.root+mount.MountPath)
	}
	return strings.NewReplacer(replacements...).Replace(text)
}

// source returns the files of a Secret, or of a ConfigMap.
func (p *pod) source(name string, secret bool) map[string]string {
	p.f.t.Helper()
	if !secret {
		configMap, err := p.cluster.Kube.CoreV1().ConfigMaps(p.namespace).Get(p.f.ctx, name, metav1.GetOptions{})
		must(p.f.t, err)
		return configMap.Data
	}
	held, err := p.cluster.Kube.CoreV1().Secrets(p.namespace).Get(p.f.ctx, name, metav1.GetOptions{})
	if name == "credentials" && apierrors.IsNotFound(err) {
		return nil // it is optional
	}
	must(p.f.t, err)
	files := map[string]string{}
	for key, content := range held.Data {
		files[key] = string(content)
	}
	return files
}

// syncVolumes brings the mounted files up to date, as a kubelet does within a minute or two.
func (p *pod) syncVolumes() {
	p.f.t.Helper()
	for _, mount := range p.spec.Containers[0].VolumeMounts {
		volume := p.spec.Volumes[slices.IndexFunc(p.spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		files := map[string]string{}
		switch {
		case volume.Secret != nil:
			files = p.source(volume.Secret.SecretName, true)
		case volume.ConfigMap != nil:
			files = p.source(volume.ConfigMap.Name, false)
		case volume.Projected != nil:
			for _, projected := range volume.Projected.Sources {
				maps.Copy(files, p.source(projected.Secret.Name, true))
			}
		}
		for _, name := range slices.Sorted(maps.Keys(files)) {
			path := filepath.Join(p.root, mount.MountPath, name)
			must(p.f.t, errors.Join(pki.WriteFile(path, []byte(p.localise(files[name]))), os.Chmod(path, 0o440)))
		}
	}
}

func (p *pod) env(container corev1.Container) (all []string) {
	p.f.t.Helper()
	for _, env := range container.Env {
		if from := env.ValueFrom; from != nil && from.SecretKeyRef != nil {
			env.Value = p.source(from.SecretKeyRef.Name, true)[from.SecretKeyRef.Key]
		} else if from != nil {
			env.Value = p.source(from.ConfigMapKeyRef.Name, false)[from.ConfigMapKeyRef.Key]
		}
		all = append(all, env.Name+"="+env.Value)
	}
	return all
}

// args returns a container's arguments, and the flag that stands in for its mounted token.
func (p *pod) args(container corev1.Container) (args []string) {
	p.f.t.Helper()
	environment := p.env(container)
	for _, arg := range container.Args {
		for _, env := range environment {
			name, value, _ := strings.Cut(env, "=")
			arg = strings.ReplaceAll(arg, "$("+name+")", value)
		}
		if !strings.HasPrefix(arg, "--listen=") {
			args = append(args, p.localise(arg))
		}
	}
	kubeconfig, err := p.cluster.ServiceAccountKubeconfig(p.f.ctx, p.namespace, p.spec.ServiceAccountName)
	must(p.f.t, err)
	return append(args, "--kubeconfig="+kubeconfig)
}

// startBridge runs a container of our image, and waits until it is ready.
func (p *pod) startBridge() *daemon {
	p.f.t.Helper()
	d := p.f.launch(p.args(p.spec.Containers[0]), p.env(p.spec.Containers[0])...)
	d.awaitReady()
	return d
}

// start runs any other container.
func (p *pod) start(program string, args ...string) *testbed.Process {
	t := p.f.t
	t.Helper()
	command := exec.Command(program, args...)
	command.Env = append(os.Environ(), "TMPDIR="+p.root)
	process, err := testbed.StartCommand(command)
	must(t, err)
	t.Cleanup(func() {
		_ = process.Stop() // not Kill, so that a shell stops its child
		if t.Failed() {
			t.Logf("%s logged:\n%.5000s", p.spec.Containers[0].Name, process.LogTail(15))
		}
	})
	return process
}
