package trust

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type authority struct {
	cert *x509.Certificate
	key  crypto.Signer
}

func newKey() crypto.Signer { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func caTemplate(name string, usages ...x509.ExtKeyUsage) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign, ExtKeyUsage: usages,
	}
}

func newRoot(name string) authority {
	key := newKey()
	return authority{must(Sign(caTemplate(name), key.Public(), caTemplate(name), key)), key}
}

func (a authority) sign(template *x509.Certificate, key crypto.Signer) authority {
	return authority{must(Sign(template, key.Public(), a.cert, a.key)), key}
}

func (a authority) endorse(other authority) *x509.Certificate {
	return a.sign(caTemplate(other.cert.Subject.CommonName), other.key).cert
}

func TestOnlyACAThatCouldVouchForTheBrokerBringsInAnother(t *testing.T) {
	old, next, third, forged := newRoot("old"), newRoot("next"), newRoot("third"), newRoot("forged")
	issuer := old.sign(caTemplate("issuer", x509.ExtKeyUsageClientAuth), newKey())
	issuerAsRoot := must(Sign(caTemplate("issuer"), issuer.key.Public(), caTemplate("issuer"), issuer.key))
	for name, c := range map[string]struct {
		next, successors Certificates
		taken            bool
	}{
		"the same":                   {Certificates{old.cert}, nil, true},
		"a successor beside it":      {Certificates{old.cert, next.cert}, Certificates{old.endorse(next)}, true},
		"a successor's successor":    {Certificates{third.cert}, Certificates{old.endorse(next), next.endorse(third)}, true},
		"a stranger":                 {Certificates{old.cert, forged.cert}, nil, false},
		"one that signs itself":      {Certificates{forged.cert}, Certificates{forged.cert}, false},
		"one beside a successor":     {Certificates{next.cert, forged.cert}, Certificates{old.endorse(next)}, false},
		"one that the issuer signed": {Certificates{forged.cert}, Certificates{issuer.endorse(forged), issuer.cert}, false},
		"the issuer as a root":       {Certificates{issuerAsRoot}, Certificates{issuer.cert}, false},
	} {
		if err := (Certificates{old.cert}).CheckSuccession(c.next, c.successors, time.Now()); (err == nil) != c.taken {
			t.Errorf("%s: the error is %v", name, err)
		}
	}
}

func TestAnIssuerThatCouldPoseAsTheBrokerIsRefused(t *testing.T) {
	root := newRoot("root")
	restricted := root.sign(caTemplate("issuer", x509.ExtKeyUsageClientAuth), newKey())
	for want, a := range map[string]authority{
		"":                    restricted,
		"sign for the broker": root.sign(caTemplate("open"), newKey()),
		"for the broker":      root,
		"would not trust":     newRoot("other").sign(caTemplate("issuer", x509.ExtKeyUsageClientAuth), newKey()),
		"its key is not":      {restricted.cert, newKey()},
		"not that of a CA":    root.sign(Leaf("leaf", x509.ExtKeyUsageClientAuth, time.Now(), time.Now()), newKey()),
	} {
		issuer := Issuer{Chain: Certificates{a.cert}, Key: a.key, Bundle: Certificates{root.cert}}
		if err := issuer.Check(time.Now()); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

func sampleRequest() (payload []byte, own crypto.Signer) {
	root, own := newRoot("root"), newKey()
	voucher := root.sign(Leaf("edge1", x509.ExtKeyUsageClientAuth, time.Now(), time.Now()), newKey())
	claim := Claim{Source: "hub", Cluster: "edge1", Voucher: Certificates{voucher.cert}, Bundle: Certificates{root.cert}.BundleID()}
	payload, _, err := claim.Sign(own, voucher.key)
	return must(payload, err), own
}

func TestARequestNeedsBothKeysAndCannotBeEdited(t *testing.T) {
	payload, own := sampleRequest()
	request := must(OpenRequest(payload))
	if request.Cluster != "edge1" || request.KeyID != KeyID(own.Public()) {
		t.Fatalf("it reads as %+v", request)
	}
	withoutVoucherKey, _, err := request.Sign(own, newKey())
	for name, bad := range map[string][]byte{
		"another cluster":       bytes.Replace(payload, []byte("edge1"), []byte("edge2"), 1),
		"another source":        bytes.Replace(payload, []byte(`"hub"`), []byte(`"hob"`), 1),
		"a borrowed voucher":    must(withoutVoucherKey, err),
		"no signature of a key": bytes.Replace(payload, []byte(`"byKey"`), []byte(`"other"`), 1),
	} {
		if _, err := OpenRequest(bad); !errors.Is(err, wire.ErrForbidden) {
			t.Errorf("%s: the error is %v", name, err)
		}
	}
}

func FuzzOpenRequest(f *testing.F) {
	payload, _ := sampleRequest()
	f.Add(payload)
	f.Add([]byte(`{"claim":{"voucher":"","key":"AA=="}}`))
	f.Fuzz(func(t *testing.T, payload []byte) {
		request, err := OpenRequest(payload)
		if _, faulty := errors.AsType[wire.Fault](err); err != nil && !faulty {
			t.Fatalf("the error has no fault: %v", err)
		}
		// Without the keys, nobody can sign for anything but what the seed asks.
		if err == nil && (request.Cluster != "edge1" || request.Source != "hub") {
			t.Fatalf("it was taken as %+v", request.Claim)
		}
	})
}
