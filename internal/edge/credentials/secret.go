package credentials

import (
	"context"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// A Store keeps an edge's credentials. Save replaces them all in one step, or fails.
type Store interface {
	Load(context.Context) (Files, error)
	Save(context.Context, Files) error
}

// A Secret is the Store on a real edge.
type Secret struct {
	Client    *kube.Client
	Namespace string

	loaded *corev1.Secret // nil if there was none
}

// Load reads the Secret, which may be missing.
func (s *Secret) Load(ctx context.Context) (Files, error) {
	data, err := s.Client.Get(ctx, kube.Secrets, s.Namespace, edge.CredentialsSecret)
	if s.loaded = nil; apierrors.IsNotFound(err) {
		return nil, nil
	} else if err == nil {
		s.loaded, err = kube.JSON[corev1.Secret](data)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the Secret %s/%s: %w", s.Namespace, edge.CredentialsSecret, err)
	}
	return s.loaded.Data, nil
}

// Save writes the Secret, unless somebody else has since it was last read or written here.
func (s *Secret) Save(ctx context.Context, files Files) error {
	request := kube.Request{Method: http.MethodPut, Resource: kube.Secrets, Namespace: s.Namespace, Name: edge.CredentialsSecret}
	secret := s.loaded
	if secret == nil {
		request.Method, request.Name = http.MethodPost, ""
		secret = &corev1.Secret{
			TypeMeta: metav1.TypeMeta{APIVersion: kube.Secrets.APIVersion(), Kind: kube.Secrets.Kind}, ObjectMeta: metav1.ObjectMeta{Name: edge.CredentialsSecret},
		}
	}
	secret.Data, request.Body = files, secret
	reply, err := s.Client.Do(ctx, request)
	if err == nil {
		s.loaded, err = kube.JSON[corev1.Secret](reply)
	}
	if err != nil {
		return fmt.Errorf("writing the Secret %s/%s: %w", s.Namespace, edge.CredentialsSecret, err)
	}
	return nil
}
