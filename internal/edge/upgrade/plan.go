package upgrade

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/util/retry"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// The Deployments of an edge.
const (
	workAgent   = "work-agent"
	bridgeAgent = "bridge-agent"
)

var (
	deployments = kube.Resource{GroupVersionResource: appsv1.SchemeGroupVersion.WithResource("deployments"), Kind: "Deployment"}
	jobs        = kube.Resource{GroupVersionResource: schema.GroupVersionResource{Group: "batch", Version: "v1", Resource: "jobs"}, Kind: "Job"}
)

type object = *unstructured.Unstructured

// A plan is this release's objects for an edge, and those of them that it has now.
type plan struct {
	wanted, before []object
	switches       bool // from OCM's work agent to ours
}

func resourceOf(o object) kube.Resource {
	resource, _ := meta.UnsafeGuessKindToResource(o.GroupVersionKind())
	return kube.Resource{GroupVersionResource: resource, Kind: o.GetKind()}
}

func (u *Upgrade) read(ctx context.Context, resource kube.Resource, namespace, name string) (object, error) {
	data, err := u.Client.Get(ctx, resource, namespace, name)
	if err != nil {
		return nil, err
	}
	live := &unstructured.Unstructured{}
	return live, live.UnmarshalJSON(data)
}

// installed works out the settings that the edge was installed with.
func (u *Upgrade) installed(ctx context.Context) (m edge.Manifest, err error) {
	data, err := u.Client.Get(ctx, deployments, edge.Namespace, workAgent)
	if apierrors.IsNotFound(err) {
		return m, fmt.Errorf("this edge was not installed from the YAML of enroll or of a token: %w", err)
	} else if err != nil {
		return m, err
	}
	live, err := kube.JSON[appsv1.Deployment](data)
	if err != nil {
		return m, err
	}
	for _, container := range live.Spec.Template.Spec.Containers {
		for _, arg := range container.Args {
			if name, ours := strings.CutPrefix(arg, "--cluster-name="); ours {
				m.Name, m.WorkAgent = name, edge.BridgeAgent
			} else if name, stock := strings.CutPrefix(arg, "--spoke-cluster-name="); stock {
				m.Name, m.WorkAgent, m.WorkImage = name, edge.StockAgent, container.Image
			}
		}
	}
	if m.Name == "" {
		return m, errors.New("the Deployment work-agent names no cluster")
	}
	if _, err = u.Client.Get(ctx, deployments, edge.Namespace, bridgeAgent); err == nil && m.WorkImage == "" {
		m.WorkImage = "unused" // its Deployment stays, with no pods
	} else if apierrors.IsNotFound(err) {
		err = nil
	}
	return m, err
}

func (u *Upgrade) plan(ctx context.Context) (p plan, err error) {
	manifest, err := u.installed(ctx)
	if err != nil {
		return p, err
	}
	if p.switches = u.ToOurs && manifest.Stock(); p.switches {
		manifest.WorkAgent = edge.BridgeAgent
	}
	manifest.Image, manifest.WorkRole = u.Image, edge.DefaultWorkRole
	text, err := manifest.Render()
	if err != nil {
		return p, err
	}
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(text)); ; {
		wanted := &unstructured.Unstructured{}
		if err := decoder.Decode(wanted); errors.Is(err, io.EOF) {
			return p, nil
		} else if err != nil {
			return p, err
		}
		// The installed credentials and what works may do are the operator's to change.
		if kind := wanted.GetKind(); kind == "Namespace" || kind == "Secret" && wanted.GetName() != edge.CredentialsSecret || wanted.GetName() == manifest.Binding() {
			continue
		}
		live, err := u.read(ctx, resourceOf(wanted), wanted.GetNamespace(), wanted.GetName())
		switch {
		case apierrors.IsForbidden(err) && p.switches:
			return p, fmt.Errorf("switching the work agent changes its rights, which its --work-role does not allow: %w", err)
		case apierrors.IsForbidden(err) && wanted.GetKind() != deployments.Kind:
			continue // under a narrow role the agent keeps the rights that it has
		case err != nil && !apierrors.IsNotFound(err):
			return p, err
		case err != nil:
		case wanted.GetKind() == "Secret" || wanted.GetKind() == "ServiceAccount":
			continue
		default:
			live.SetManagedFields(nil)
			p.before = append(p.before, live)
		}
		p.wanted = append(p.wanted, wanted)
	}
}

// write creates each object, or changes the one that exists.
func (u *Upgrade) write(ctx context.Context, objects []object, change func(live, wanted object) error) error {
	for _, wanted := range objects {
		resource, namespace, name := resourceOf(wanted), wanted.GetNamespace(), wanted.GetName()
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			live, err := u.read(ctx, resource, namespace, name)
			if apierrors.IsNotFound(err) {
				wanted.SetResourceVersion("")
				return u.Client.Send(ctx, resource, namespace, name, kube.Create, wanted)
			} else if err == nil {
				err = change(live, wanted)
			}
			if err != nil {
				return err
			}
			return u.Client.Send(ctx, resource, namespace, name, kube.Update, live)
		})
		if err != nil {
			return fmt.Errorf("writing %s %s: %w", resource.Kind, name, err)
		}
	}
	return nil
}
