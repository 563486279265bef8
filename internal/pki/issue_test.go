package pki

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// must unwraps a result that the test cannot go on without.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, path string, parts ...[]byte) {
	t.Helper()
	if err := WriteFile(path, bytes.Join(parts, nil)); err != nil {
		t.Fatal(err)
	}
}

func verify(id Identity, usage x509.ExtKeyUsage, host string) error {
	_, err := must(id.Certificate()).Verify(x509.VerifyOptions{
		Roots: must(certutil.NewPool(id.CAFile)), KeyUsages: []x509.ExtKeyUsage{usage}, DNSName: host,
	})
	return err
}

func TestOnlyTheBrokerCanServeAndOnlyClientsCanConnect(t *testing.T) {
	ca := must(OpenOrCreate(t.TempDir()))
	broker := must(ca.IssueBroker("mqtt.example.com", "192.0.2.1"))
	for _, host := range []string{"mqtt.example.com", "192.0.2.1", BrokerService} {
		if err := verify(broker, x509.ExtKeyUsageServerAuth, host); err != nil {
			t.Errorf("the broker cannot serve %s: %v", host, err)
		}
	}
	if verify(broker, x509.ExtKeyUsageClientAuth, "") == nil {
		t.Error("the broker's certificate is good for a client")
	}
	for _, client := range []Identity{must(ca.IssueBridge()), must(ca.IssueCluster(BrokerService, 0))} {
		if err := verify(client, x509.ExtKeyUsageClientAuth, ""); err != nil {
			t.Errorf("%s cannot connect: %v", client.Dir, err)
		}
		if verify(client, x509.ExtKeyUsageServerAuth, "") == nil || must(client.Certificate()).IsCA {
			t.Errorf("%s can serve or sign", client.Dir)
		}
	}
}

func TestNoClusterGetsAnotherIdentityOrItsFiles(t *testing.T) {
	ca := must(OpenOrCreate(t.TempDir()))
	for _, name := range []string{BridgeName, brokerName, "", "..", "../bridge", "+", "#", "a/b", "Edge"} {
		if _, err := ca.IssueCluster(name, 0); err == nil {
			t.Errorf("the cluster %q got a certificate", name)
		}
	}
	keys := map[string]bool{shortID(ca.key.Public()): true}
	for _, id := range []Identity{
		must(ca.IssueBroker()), must(ca.IssueBridge()),
		must(ca.IssueCluster("bridge", 0)), must(ca.IssueCluster("broker", 0)), must(ca.IssueCluster("ca", 0)),
	} {
		keys[shortID(must(id.Certificate()).PublicKey)] = true
	}
	if len(keys) != 6 {
		t.Errorf("six identities have %d keys", len(keys))
	}
}

func TestRenewalKeepsKeysAndHostsAndEverythingIsPrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "pki")
	ca := must(OpenOrCreate(dir))
	ca.Lifetime = time.Hour
	first := must(must(ca.IssueBroker("a.example", "::1")).Certificate())

	again := must(OpenOrCreate(dir))
	again.Lifetime = 100 * DefaultLifetime
	second := must(must(again.IssueBroker("b.example")).Certificate())
	if !again.cert.Equal(ca.cert) || shortID(first.PublicKey) != shortID(second.PublicKey) {
		t.Error("the CA or the key was replaced")
	}
	if !second.NotAfter.After(first.NotAfter) || second.NotAfter.After(ca.cert.NotAfter) {
		t.Errorf("the certificate ends %s, and its CA %s", second.NotAfter, ca.cert.NotAfter)
	}
	if got, want := Hosts(second), []string{"a.example", "b.example", BrokerService, "::1"}; !slices.Equal(got, want) {
		t.Errorf("the hosts are %v, want %v", got, want)
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		if mode := must(entry.Info()).Mode(); mode&0o077 != 0 {
			t.Errorf("%s has the mode %s", path, mode)
		}
		return nil
	})
}

func TestADamagedKeyIsReportedAndKept(t *testing.T) {
	ca := must(OpenOrCreate(t.TempDir()))
	key := ca.Cluster("edge").KeyFile
	write(t, key, []byte("damaged"))
	if _, err := ca.IssueCluster("edge", 0); err == nil || !strings.Contains(err.Error(), key) {
		t.Errorf("got the error %v", err)
	}
	if string(must(os.ReadFile(key))) != "damaged" {
		t.Error("the key was overwritten")
	}
}

func TestAGivenRSAAuthorityInABundleFromWindowsSigns(t *testing.T) {
	key := must(rsa.GenerateKey(rand.Reader, 2048))
	cert := must(certutil.NewSelfSignedCACert(certutil.Config{CommonName: "given"}, key))
	other := must(OpenOrCreate(t.TempDir()))
	fromWindows := func(pem []byte) []byte {
		return append([]byte("\ufeff"), bytes.ReplaceAll(pem, []byte("\n"), []byte("\r\n"))...)
	}
	dir := t.TempDir()
	write(t, filepath.Join(dir, CAFile), fromWindows(must(certutil.EncodeCertificates(other.cert, cert))))
	write(t, filepath.Join(dir, caKeyFile), fromWindows(must(keyutil.MarshalPrivateKeyToPEM(key))))

	id := must(must(OpenOrCreate(dir)).IssueCluster("edge", 0))
	if err := must(id.Certificate()).CheckSignatureFrom(cert); err != nil {
		t.Error(err)
	}
	if bundle := must(certutil.CertsFromFile(id.CAFile)); len(bundle) != 2 {
		t.Errorf("the edge trusts %d CAs, want both", len(bundle))
	}
}

func TestAnUnusableAuthorityIsRefused(t *testing.T) {
	ca := must(OpenOrCreate(t.TempDir()))
	leaf := must(ca.IssueBridge())
	for want, files := range map[string][2]string{
		"is not a CA":              {leaf.CertFile, leaf.KeyFile},
		"is not the key":           {leaf.CAFile, leaf.KeyFile},
		"holds no unencrypted PEM": {leaf.CAFile, leaf.CAFile},
	} {
		dir := t.TempDir()
		write(t, filepath.Join(dir, CAFile), must(os.ReadFile(files[0])))
		write(t, filepath.Join(dir, caKeyFile), must(os.ReadFile(files[1])))
		if _, err := OpenOrCreate(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q", err, want)
		}
	}
}
