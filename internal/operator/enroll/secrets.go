package enroll

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
)

// StoreSecrets gives the chart a Secret for each identity, named after its directory.
func StoreSecrets(ctx context.Context, client *kube.Client, namespace string, ca *pki.CA, identities []pki.Identity) error {
	if err := checkSameFleet(ctx, client, namespace, ca); err != nil {
		return err
	}
	if err := createOrPatch(ctx, client, kube.Namespaces, "", namespace, nil); err != nil {
		return err
	}
	for _, id := range identities {
		files := map[string][]byte{}
		for _, name := range []string{pki.CAFile, pki.CertFile, pki.KeyFile, pki.SuccessorsFile} {
			if content, err := os.ReadFile(filepath.Join(id.Dir, name)); err == nil {
				files[name] = content
			} else if !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		if err := createOrPatch(ctx, client, kube.Secrets, namespace, filepath.Base(id.Dir)+"-tls", files); err != nil {
			return err
		}
	}
	return nil
}

// checkSameFleet keeps a run in the wrong directory from cutting every edge off.
func checkSameFleet(ctx context.Context, client *kube.Client, namespace string, ca *pki.CA) error {
	data, err := client.Get(ctx, kube.Secrets, namespace, "broker-tls")
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	secret, err := kube.JSON[corev1.Secret](data)
	if err != nil {
		return err
	}
	var trusted trust.Certificates
	_ = trusted.UnmarshalText(secret.Data[pki.CAFile]) // a broker with no CA has no fleet
	if len(trusted) > 0 && !slices.ContainsFunc(trusted, ca.SignsAs) {
		return fmt.Errorf("nothing was stored, because the broker in the namespace %s does not trust the CA that signs in %s, and its edges would be cut off: "+
			`give the fleet's --pki, or follow "Replacing the CA" in docs/security.md`, namespace, ca.Dir)
	}
	return nil
}

func createOrPatch(ctx context.Context, client *kube.Client, resource kube.Resource, namespace, name string, data map[string][]byte) error {
	object := map[string]any{"apiVersion": resource.APIVersion(), "kind": resource.Kind, "metadata": map[string]any{"name": name}}
	if data != nil {
		object["data"] = data
	}
	_, err := client.Get(ctx, resource, namespace, name)
	if apierrors.IsNotFound(err) {
		err = client.Send(ctx, resource, namespace, name, kube.Create, object)
	} else if err == nil && data != nil {
		err = client.Send(ctx, resource, namespace, name, kube.Patch, object)
	}
	if err != nil {
		return fmt.Errorf("storing the %s %s: %w", resource.Kind, name, err)
	}
	return nil
}
