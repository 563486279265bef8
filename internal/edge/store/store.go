// Package store keeps the agent's works in Secrets on the edge, so that it carries on after a restart with no link.
package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/klauspost/compress/zstd"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

const (
	// NamePrefix starts the name of each Secret.
	NamePrefix = "ocm-bridge-work-"
	secretType = "bridge.open-cluster-management.io/work" //nolint:gosec // a type, not a credential
	selector   = "type=" + secretType
	// workAnnotation names the work for people, since its name may be too long for a Secret's.
	workAnnotation = "bridge.open-cluster-management.io/work"
	// dataKey names the format. A Secret holds 1 MiB, and a spec can be larger than that before compression.
	dataKey = "v1.json.zst"
)

// These fail only for options that are not valid.
var (
	encoder, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<17), zstd.WithLowerEncoderMem(true))
	decoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(16<<20))
)

type secret struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Type              string            `json:"type"`
	Data              map[string][]byte `json:"data"`
}

// A Store is the Secrets of one namespace.
type Store struct {
	Client    *kube.Client
	Namespace string
}

func secretName(work string) string {
	return fmt.Sprintf("%s%.12x", NamePrefix, sha256.Sum256([]byte(work)))
}

func (s Store) list(ctx context.Context) ([]*secret, error) {
	secrets, err := kube.List(ctx, s.Client, kube.Source[*secret]{
		Resource: kube.Secrets, Namespace: s.Namespace, FieldSelector: selector, Decode: kube.JSON[secret],
	})
	if err != nil {
		return nil, fmt.Errorf("reading the stored works in namespace %s: %w", s.Namespace, err)
	}
	return secrets, nil
}

// Load returns every record. It passes one that cannot be read to skip: the hub sends that work again.
func (s Store) Load(ctx context.Context, skip func(secret string, err error)) ([]*Record, error) {
	secrets, err := s.list(ctx)
	var records []*Record
	for _, stored := range secrets {
		if record, err := decode(stored.Data[dataKey]); err != nil {
			skip(stored.Name, err)
		} else {
			records = append(records, record)
		}
	}
	return records, err
}

func decode(compressed []byte) (*Record, error) {
	data, err := decoder.DecodeAll(compressed, nil)
	if err != nil {
		return nil, err
	}
	record, err := kube.JSON[Record](data)
	if err == nil && (record.Name == "" || record.Delivery == nil) {
		err = errors.New("it holds no work")
	}
	return record, err
}

// Save stores a record. exists is the caller's guess at whether there is an older one, and only saves a request.
func (s Store) Save(ctx context.Context, record *Record, exists bool) error {
	data, err := json.Marshal(record, jsontext.PreserveRawStrings(true))
	if err != nil {
		return err
	}
	stored := secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: kube.Secrets.APIVersion(), Kind: kube.Secrets.Kind},
		ObjectMeta: metav1.ObjectMeta{Name: secretName(record.Name), Annotations: map[string]string{workAnnotation: record.Name}},
		Type:       secretType, Data: map[string][]byte{dataKey: encoder.EncodeAll(data, nil)},
	}
	first, second := kube.Create, kube.Update
	if exists {
		first, second = second, first
	}
	if err = s.Client.Send(ctx, kube.Secrets, s.Namespace, stored.Name, first, stored); apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) && exists {
		err = s.Client.Send(ctx, kube.Secrets, s.Namespace, stored.Name, second, stored)
	}
	if err != nil {
		return fmt.Errorf("storing the work in namespace %s: %w", s.Namespace, err)
	}
	return nil
}

// Delete removes a work's record, if there is one.
func (s Store) Delete(ctx context.Context, work string) error { return s.delete(ctx, secretName(work)) }

func (s Store) delete(ctx context.Context, name string) error {
	if err := s.Client.Send(ctx, kube.Secrets, s.Namespace, name, kube.Delete, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// Clear removes every record, for when another agent takes over. They would be out of date by the time that ours returns.
func (s Store) Clear(ctx context.Context) error {
	secrets, err := s.list(ctx)
	for _, stored := range secrets {
		err = errors.Join(err, s.delete(ctx, stored.Name))
	}
	return err
}
