package pki

import (
	"crypto"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"k8s.io/client-go/util/keyutil"

	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
)

// The files of an Identity, which are also the keys of its Secret.
const (
	CAFile   = "ca.crt"
	CertFile = "tls.crt"
	KeyFile  = "tls.key"
	// JoinFile is the certificate with which an edge may ask for another, and do nothing else.
	JoinFile = "join.crt"
	// SuccessorsFile has each later CA, signed by the one before it.
	SuccessorsFile = "successors.crt"
)

const caKeyFile = "ca.key"

func readKey(path string) (crypto.Signer, error) {
	pem, err := broker.Secret{File: path}.Read()
	if err != nil {
		return nil, err
	}
	key, err := trust.ParseKey(pem)
	if err != nil {
		return nil, fmt.Errorf("%s holds no unencrypted PEM signing key", path)
	}
	return key, nil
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

func shortID(key crypto.PublicKey) string { return trust.KeyID(key)[:16] }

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
