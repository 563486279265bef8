package trust

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Limits on a request. They bound what a stranger can make the bridge compute.
const (
	MaxRequestBytes = 12 << 10
	maxChain        = 4
	maxRSABits      = 4096
)

// purpose starts all that is signed, so that no signature is good for anything else.
const purpose = "ocm-mqtt-bridge certificate request\n"

// A Claim is what an edge says when it asks.
type Claim struct {
	Source  string `json:"source"`
	Cluster string `json:"cluster"`
	Key     []byte `json:"key"` // the edge's own, P-256 in PKIX form
	// Voucher is the certificate that it has: one for its own key, the one that it was enrolled with, or a token's.
	Voucher Certificates `json:"voucher"`
	Bundle  string       `json:"bundle"` // the id of the CAs that it trusts
}

// signed is a request on the wire. Sent again by somebody else, it gets a certificate for a key that they lack.
type signed struct {
	Claim     json.RawMessage `json:"claim"`
	ByKey     []byte          `json:"byKey"`
	ByVoucher []byte          `json:"byVoucher"`
}

// Sign returns the request for own, and an id that is the same for the same claim.
func (c Claim) Sign(own, voucher crypto.Signer) (payload []byte, id string, err error) {
	var request signed
	if c.Key, err = x509.MarshalPKIXPublicKey(own.Public()); err != nil {
		return nil, "", err
	}
	if request.Claim, err = json.Marshal(c); err != nil {
		return nil, "", err
	}
	digest := digestOf(request.Claim)
	var keyErr, voucherErr error
	request.ByKey, keyErr = own.Sign(rand.Reader, digest, crypto.SHA256)
	request.ByVoucher, voucherErr = voucher.Sign(rand.Reader, digest, crypto.SHA256)
	payload, err = json.Marshal(request)
	return payload, hex.EncodeToString(digest[:8]), errors.Join(keyErr, voucherErr, err)
}

func digestOf(claim []byte) []byte {
	digest := sha256.Sum256(append([]byte(purpose), claim...))
	return digest[:]
}

// A Request is a claim whose sender has both keys. Whether either entitles it to anything is for the hub to decide.
type Request struct {
	Claim
	PublicKey           *ecdsa.PublicKey
	KeyID, VoucherKeyID string
}

// OpenRequest reads a request and checks its signatures. An error wraps a wire.Fault.
func OpenRequest(payload []byte) (*Request, error) {
	if len(payload) > MaxRequestBytes {
		return nil, fmt.Errorf("%w: the request has %d bytes, and the limit is %d", wire.ErrOversize, len(payload), MaxRequestBytes)
	}
	var request signed
	var r Request
	err := json.Unmarshal(payload, &request)
	if err == nil {
		err = json.Unmarshal(request.Claim, &r.Claim)
	}
	if err == nil {
		err = r.check()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %.200s", wire.ErrMalformed, err.Error())
	}
	digest := digestOf(request.Claim)
	if !verify(r.PublicKey, digest, request.ByKey) || !verify(r.Voucher[0].PublicKey, digest, request.ByVoucher) {
		return nil, fmt.Errorf("%w: the request is not signed by its keys", wire.ErrForbidden)
	}
	r.KeyID, r.VoucherKeyID = KeyID(r.PublicKey), KeyID(r.Voucher[0].PublicKey)
	return &r, nil
}

func (r *Request) check() error {
	key, _ := x509.ParsePKIXPublicKey(r.Key) // the first case says more
	r.PublicKey, _ = key.(*ecdsa.PublicKey)
	bundle, err := hex.DecodeString(r.Bundle)
	switch {
	case r.PublicKey == nil || r.PublicKey.Curve != elliptic.P256():
		return errors.New("the key must be an ECDSA key on P-256")
	case len(r.Voucher) == 0 || len(r.Voucher) > maxChain:
		return fmt.Errorf("the voucher must have 1 to %d certificates", maxChain)
	case slices.ContainsFunc(r.Voucher, tooCostly):
		return fmt.Errorf("an RSA key may have %d bits", maxRSABits)
	case err != nil || len(bundle) != 8:
		return errors.New("the bundle's id must have 16 hex digits")
	}
	return errors.Join(wire.CheckName(r.Source), wire.CheckName(r.Cluster))
}

func tooCostly(cert *x509.Certificate) bool {
	key, isRSA := cert.PublicKey.(*rsa.PublicKey)
	return isRSA && key.N.BitLen() > maxRSABits
}

func verify(key crypto.PublicKey, digest, signature []byte) bool {
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		return ecdsa.VerifyASN1(key, digest, signature)
	case *rsa.PublicKey:
		return rsa.VerifyPKCS1v15(key, crypto.SHA256, digest, signature) == nil
	default:
		return false
	}
}
