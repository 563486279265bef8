package pki

import (
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

const (
	caFile    = "ca.crt"
	caKeyFile = "ca.key"
)

func readKey(path string) (crypto.Signer, error) {
	pem, err := broker.Secret{File: path}.Read()
	if err != nil {
		return nil, err
	}
	key, _ := keyutil.ParsePrivateKeyPEM(pem) // its error says less than the one below
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, fmt.Errorf("%s holds no unencrypted PEM signing key", path)
	}
	return signer, nil
}

func readOrCreateKey(path string) (crypto.Signer, error) {
	if key, err := readKey(path); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	pem, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return nil, err
	}
	// A link fails where a rename would replace, so of two racing commands both use the first key.
	if err := publish(path, pem, os.Link); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return readKey(path)
}

func fingerprint(key crypto.PublicKey) string {
	der, _ := x509.MarshalPKIXPublicKey(key) // a kind that cannot be encoded matches no key of ours
	return fmt.Sprintf("%.8x", sha256.Sum256(der))
}

func writeCertificates(path string, certs ...*x509.Certificate) error {
	pem, err := certutil.EncodeCertificates(certs...)
	if err != nil {
		return err
	}
	return WriteFile(path, pem)
}

// WriteFile replaces a file in one step, with one that only its owner can read.
func WriteFile(path string, data []byte) error { return publish(path, data, os.Rename) }

func publish(path string, data []byte, move func(from, to string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return move(file.Name(), path)
}
