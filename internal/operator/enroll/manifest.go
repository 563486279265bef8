package enroll

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"text/template"

	"go.yaml.in/yaml/v3"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// MountPath is where the edge's pods see their Secret.
const MountPath = "/etc/broker"

// manifest renders the YAML that an edge applies.
func manifest(name string, settings Settings, id pki.Identity) ([]byte, error) {
	files, err := secretFiles(name, settings, id)
	if err != nil {
		return nil, err
	}
	// JSON is YAML: it quotes a string, and writes bytes in base64 as a Secret wants them.
	toJSON := func(value any) (string, error) {
		text, err := json.Marshal(value)
		return string(text), err
	}
	digest := func(names ...string) string {
		hash := sha256.New()
		for _, name := range names {
			hash.Write(files[name])
		}
		return fmt.Sprintf("%.8x", hash.Sum(nil))
	}
	var out bytes.Buffer
	err = template.Must(template.New("edge").Funcs(template.FuncMap{"json": toJSON, "digest": digest}).Parse(edge.Template)).Execute(&out, struct {
		Settings
		Name, MountPath, Binding string
		Files                    map[string][]byte
	}{settings, name, MountPath, edge.BindingOf(settings.WorkRole), files})
	return out.Bytes(), err
}

func secretFiles(name string, settings Settings, id pki.Identity) (map[string][]byte, error) {
	files := map[string][]byte{}
	var err error
	for _, file := range []string{id.CAFile, id.CertFile, id.KeyFile} {
		if files[filepath.Base(file)], err = os.ReadFile(file); err != nil {
			return nil, err
		}
	}
	// As secret as the key, and as stable.
	files["client-id"] = fmt.Appendf(nil, "%s-work-%.16x", name, sha256.Sum256(files[filepath.Base(id.KeyFile)]))

	mounted := func(file string) string { return path.Join(MountPath, filepath.Base(file)) }
	topics := wire.WorkTopics(settings.Source)
	files["mqtt.yaml"], err = yaml.Marshal(broker.File{
		BrokerHost:     settings.Broker,
		CAFile:         mounted(id.CAFile),
		ClientCertFile: mounted(id.CertFile),
		ClientKeyFile:  mounted(id.KeyFile),
		Topics: wire.Topics{
			SourceEvents: wire.Topic(topics.SourceEvents.For(name)),
			AgentEvents:  wire.Topic(topics.AgentEvents.For(name)),
		},
	})
	return files, err
}
