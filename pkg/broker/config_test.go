package broker

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func issue(t *testing.T, name string) (*testbed.CA, testbed.KeyPair) {
	t.Helper()
	ca, err := testbed.NewCA(t.TempDir())
	must(t, err)
	pair, err := ca.Issue(name)
	must(t, err)
	return ca, pair
}

// asSaved returns text as various editors save it.
func asSaved(text string) map[string]string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf) // the text is valid
	return map[string]string{"clean": text, "CRLF": crlf, "BOM": "\ufeff" + text, "UTF-16": utf16, "no last newline": strings.TrimSuffix(text, "\n")}
}

func TestConfigFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const clean = `brokerHost: broker.example:8883
username: bridge
password: "0123 #x"
caFile: /certs/ca.crt
clientCertData: Y2VydA==
clientKeyFile: /certs/tls.key
keepAlive: 20
dialTimeout: 5s
pubQoS: 0
subQoS: 2
topics:
  sourceEvents: sources/maestro/consumers/+/sourceevents
  agentEvents: sources/maestro/consumers/+/agentevents
`
	variants := asSaved(clean)
	variants["comments"] = "# the broker\n---\n" + strings.ReplaceAll(clean, "\n", " # why\n\n")
	variants["BOM and a comment"] = "\ufeff# the broker\r\n" + clean
	for name, text := range variants {
		t.Run(name, func(t *testing.T) {
			config, topics, err := LoadFile(write(t, text))
			must(t, err)
			shown := func(s Secret) string { return s.File + "|" + string(s.Data) }
			got := []any{
				config.URL, config.Username, shown(config.Password), shown(config.CA), shown(config.Cert), shown(config.Key),
				config.KeepAlive, config.DialTimeout, *config.PublishQoS, *config.SubscribeQoS, topics,
			}
			want := []any{
				"mqtt://broker.example:8883", "bridge", "|0123 #x", "/certs/ca.crt|", "|cert", "/certs/tls.key|",
				20 * time.Second, 5 * time.Second, byte(0), byte(2),
				wire.Topics{SourceEvents: "sources/maestro/consumers/+/sourceevents", AgentEvents: "sources/maestro/consumers/+/agentevents"},
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
}

func TestBadConfigFileGetsOneLineWithTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                               "is empty",
		"# nothing yet\n":                "is empty",
		"brokerHost: a\ncafile: ca\n":    "line 2: field cafile not found",
		"brokerHost: a\nbrokerHost: b\n": "already defined",
		"keepAlive: soon\n":              "line 1",
		"caData: not base64\n":           "caData is not base64",
		"topics:\n\tagentEvents: a\n":    "line 2",
	} {
		path := write(t, text)
		_, _, err := LoadFile(path)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q: the error is %v, want one line with the path and %q", text, err, want)
		}
	}
}

func TestCredentialFilesReadTheSameHoweverTheyWereSaved(t *testing.T) {
	_, pair := issue(t, "client")
	for name, password := range asSaved("s3cret \n") {
		t.Run(name, func(t *testing.T) {
			resaved := func(path string) Secret { return Secret{File: write(t, asSaved(read(t, path))[name])} }
			config := Config{
				URL: "mqtts://broker.example", Password: Secret{File: write(t, password)},
				CA: resaved(pair.CAFile), Cert: resaved(pair.CertFile), Key: resaved(pair.KeyFile),
			}
			must(t, config.Validate())
			if got, _ := config.password(); string(got) != "s3cret " {
				t.Errorf("the password is %q", got)
			}
		})
	}
}

func TestInlineCertificatesWork(t *testing.T) {
	_, pair := issue(t, "client")
	inline := func(path string) string { return base64.StdEncoding.EncodeToString([]byte(read(t, path))) }
	config, _, err := LoadFile(write(t, fmt.Sprintf("brokerHost: broker.example\ncaData: %s\nclientCertData: %s\nclientKeyData: %s\n",
		inline(pair.CAFile), inline(pair.CertFile), inline(pair.KeyFile))))
	must(t, err)
	settings, err := config.TLS()
	must(t, err)
	if settings.RootCAs == nil || settings.Certificates[0].Leaf.Subject.CommonName != "client" {
		t.Errorf("the TLS settings are %+v", settings)
	}
	if shown := fmt.Sprintf("%v %+v", config.Key, config); strings.Contains(shown, "PRIVATE") || !strings.Contains(shown, "(inline)") {
		t.Errorf("the config prints as %s", shown)
	}
}

func TestEndpointIsEncryptedWheneverThereIsACertificate(t *testing.T) {
	file := Secret{File: "any"}
	for _, test := range []struct {
		config Config
		want   string
	}{
		{Config{URL: "mqtt://127.0.0.1"}, "mqtt://127.0.0.1:1883"},
		{Config{URL: "MQTT://localhost:1"}, "mqtt://localhost:1"},
		{Config{URL: "ws://[::1]/mqtt"}, "ws://[::1]:80/mqtt"},
		{Config{URL: "mqtts://broker.example"}, "mqtts://broker.example:8883"},
		{Config{URL: "mqtt://broker.example", AllowPlaintext: true}, "mqtt://broker.example:1883"},
		{Config{URL: "mqtt://broker.example", CA: file, AllowPlaintext: true}, "mqtts://broker.example:8883"},
		{Config{URL: "mqtt://broker.example:1883", Cert: file}, "mqtts://broker.example:1883"},
		{Config{URL: "ws://broker.example/mqtt", CA: file}, "wss://broker.example:443/mqtt"},
	} {
		if got, err := test.config.Endpoint(); err != nil || got.String() != test.want {
			t.Errorf("%+v dials %v (%v), want %s", test.config, got, err, test.want)
		}
	}
}

func TestValidateNamesTheSettingAndNoSecret(t *testing.T) {
	const local = "mqtt://127.0.0.1"
	_, pair := issue(t, "client")
	_, other := issue(t, "other")
	for _, test := range []struct {
		config Config
		want   string
	}{
		{Config{}, "--broker"},
		{Config{URL: "127.0.0.1:1883"}, "SCHEME://HOST:PORT"},
		{Config{URL: "http://broker.example"}, "mqtt, mqtts, ws or wss"},
		{Config{URL: "mqtt://127.0.0.1:99999"}, "PORT"},
		{Config{URL: "mqtts://me:s3cret@broker.example"}, "--password-file"},
		{Config{URL: "mqtts://me:s3cret%@broker.example"}, "SCHEME://HOST:PORT"},
		{Config{URL: "mqtt://broker.example"}, "--allow-plaintext"},
		{Config{URL: "ws://localhost.example"}, "--allow-plaintext"},
		{Config{URL: local, KeepAlive: time.Millisecond}, "keepalive"},
		{Config{URL: local, MaxPacketSize: -1}, "at least 2048"},
		{Config{URL: local, PublishQoS: new(byte(3))}, "pubQoS"},
		{Config{URL: local, Password: Secret{File: "missing"}}, "password"},
		{Config{URL: local, CA: Secret{File: write(t, "s3cret")}}, "broker's CA"},
		{Config{URL: local, Cert: Secret{File: pair.CertFile}}, "--key-file"},
		{Config{URL: local, Cert: Secret{File: pair.CertFile}, Key: Secret{File: other.KeyFile}}, "does not match"},
	} {
		if err := test.config.Validate(); err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%+v: the error is %v, want %q", test.config, err, test.want)
		}
	}
}
