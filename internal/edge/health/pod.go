package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

const (
	// startGrace lets a node or a Secret arrive just after the pod that needs it.
	startGrace = 15 * time.Second
	// recoveryTime is how long a container that kept crashing must run to count as well. Without a probe it is ready between crashes.
	recoveryTime = 30 * time.Second
	// longRun ends a crash loop, as it does for the kubelet.
	longRun = 10 * time.Minute
)

var (
	pods        = kube.Resource{GroupVersionResource: corev1.SchemeGroupVersion.WithResource("pods"), Kind: "Pod"}
	configMaps  = kube.Resource{GroupVersionResource: corev1.SchemeGroupVersion.WithResource("configmaps"), Kind: "ConfigMap"}
	replicaSets = kube.Resource{GroupVersionResource: schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "replicasets"}, Kind: "ReplicaSet"}
)

// A pod is the little that is kept of one.
type pod struct {
	namespace, name, version string
	uid                      types.UID
	*trouble                 // nil for most
}

func (p *pod) GetNamespace() string       { return p.namespace }
func (p *pod) GetName() string            { return p.name }
func (p *pod) GetUID() types.UID          { return p.uid }
func (p *pod) GetResourceVersion() string { return p.version }

// trouble is what is wrong with a pod, and whose the pod is.
type trouble struct {
	fault
	owner      workload
	ownerUID   types.UID
	deployment string // the name of its owner's Deployment
	revision   string // for a StatefulSet or a DaemonSet
}

// A fault has a message, or else mounts.
type fault struct {
	message     string
	crash       bool
	mounts      []mount   // the pod may be waiting for one of these, which its status would not tell
	from, until time.Time // when the fault counts; zero for no limit
}

type mount struct {
	resource *kube.Resource
	name     string
}

// podFields are those that are decoded.
type podFields struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Volumes []corev1.Volume `json:"volumes"`
	} `json:"spec"`
	Status corev1.PodStatus `json:"status"`
}

func decodePod(data []byte) (*pod, error) {
	fields, err := kube.JSON[podFields](data)
	if err != nil {
		return nil, err
	}
	meta := &fields.Metadata
	p := &pod{namespace: meta.Namespace, name: meta.Name, version: meta.ResourceVersion, uid: meta.UID}
	owner, fault := metav1.GetControllerOfNoCopy(meta), fields.fault()
	if owner == nil || fault == nil || meta.DeletionTimestamp != nil {
		return p, nil
	}
	p.trouble = &trouble{
		fault:    *fault,
		owner:    workload{schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String(), meta.Namespace, owner.Name},
		ownerUID: owner.UID,
	}
	switch p.owner.kind {
	case kindReplicaSet:
		if name, cut := strings.CutSuffix(owner.Name, "-"+meta.Labels["pod-template-hash"]); cut {
			p.deployment = name
		}
	case kindStatefulSet:
		p.revision = meta.Labels["controller-revision-hash"]
	case kindDaemonSet:
		p.revision = meta.Labels["pod-template-generation"]
	}
	return p, nil
}

// workloads returns those that the trouble may be blamed on.
func (t *trouble) workloads() []workload {
	if t == nil {
		return nil
	}
	return []workload{t.owner, {kindDeployment, t.owner.namespace, t.deployment}}
}

func (p *podFields) containers() []corev1.ContainerStatus {
	return slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses)
}

func (p *podFields) fault() *fault {
	switch p.Status.Phase {
	case corev1.PodSucceeded:
		return nil
	case corev1.PodFailed:
		cause := cmp.Or(p.Status.Message, p.Status.Reason)
		for _, c := range p.containers() {
			if end := c.State.Terminated; cause == "" && end != nil && end.ExitCode != 0 {
				cause = fmt.Sprintf("container %q ended with %s", c.Name, ending(end))
			}
		}
		return &fault{message: because("it failed", cause)}
	}
	var passing *fault
	for i, c := range p.containers() {
		found := containerFault(c, i < len(p.Status.InitContainerStatuses))
		if found != nil && found.until.IsZero() {
			return found
		} else if found != nil && (passing == nil || found.until.After(passing.until)) {
			passing = found
		}
	}
	if passing != nil || p.Status.Phase != corev1.PodPending {
		return passing
	}
	return p.pendingFault()
}

func (p *podFields) pendingFault() *fault {
	from := p.Metadata.CreationTimestamp.Add(startGrace)
	for _, c := range p.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable {
			cause, _, _ := strings.Cut(c.Message, " preemption:")
			return &fault{message: because("a pod cannot be scheduled", strings.TrimRight(cause, ".,")), from: from}
		} else if c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionTrue {
			return nil // its volumes are mounted
		}
	}
	if mounts := p.mounts(); len(mounts) > 0 {
		return &fault{mounts: mounts, from: from}
	}
	return nil
}

// mounts returns the Secrets and ConfigMaps without which the pod's volumes cannot be set up.
func (p *podFields) mounts() (mounts []mount) {
	need := func(resource *kube.Resource, name string, optional *bool) {
		// Every pod mounts the cluster's CA, which Kubernetes itself provides.
		if (optional == nil || !*optional) && name != "kube-root-ca.crt" {
			mounts = append(mounts, mount{resource, name})
		}
	}
	for _, volume := range p.Spec.Volumes {
		switch {
		case volume.Secret != nil:
			need(&kube.Secrets, volume.Secret.SecretName, volume.Secret.Optional)
		case volume.ConfigMap != nil:
			need(&configMaps, volume.ConfigMap.Name, volume.ConfigMap.Optional)
		case volume.Projected != nil:
			for _, source := range volume.Projected.Sources {
				if source.Secret != nil {
					need(&kube.Secrets, source.Secret.Name, source.Secret.Optional)
				} else if source.ConfigMap != nil {
					need(&configMaps, source.ConfigMap.Name, source.ConfigMap.Optional)
				}
			}
		}
	}
	return mounts
}

func containerFault(c corev1.ContainerStatus, isInit bool) *fault {
	waiting := cmp.Or(c.State.Waiting, &corev1.ContainerStateWaiting{})
	switch waiting.Reason {
	case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable", "SignatureValidationFailed":
		return &fault{message: fmt.Sprintf("image %q cannot be pulled", c.Image)} // the kubelet's words change with each try
	case "CreateContainerConfigError":
		cause, _, _ := strings.Cut(waiting.Message, " (pod: ")
		return &fault{message: because(fmt.Sprintf("container %q cannot start", c.Name), cause)}
	case "CreateContainerError":
		return &fault{message: fmt.Sprintf("container %q cannot be created by the node's runtime", c.Name)}
	}
	end := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
	crash := &fault{message: fmt.Sprintf("container %q keeps crashing", c.Name), crash: true}
	if end != nil {
		crash.message += ", with " + ending(end)
	}
	switch {
	case waiting.Reason == "CrashLoopBackOff":
		return crash
	case c.RestartCount < 2 || end == nil || isInit && end.ExitCode == 0:
		return nil
	case end.StartedAt.Unix() > 0 && end.FinishedAt.Sub(end.StartedAt.Time) > longRun: // one that never started has 1970 there
		return nil
	case c.Ready && c.State.Running != nil:
		crash.until = c.State.Running.StartedAt.Add(recoveryTime)
	}
	return crash
}

func ending(end *corev1.ContainerStateTerminated) string {
	if end.Reason == "" || end.Reason == "Error" || end.Reason == "Completed" {
		return fmt.Sprintf("exit code %d", end.ExitCode)
	}
	return fmt.Sprintf("exit code %d (%s)", end.ExitCode, end.Reason)
}
