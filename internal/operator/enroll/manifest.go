package enroll

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"go.yaml.in/yaml/v3"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// manifest renders the YAML that an edge applies. The name is empty for a token.
func (s Settings) manifest(name string, files map[string][]byte) (_ []byte, err error) {
	topics := wire.WorkTopics(s.Source)
	topics = wire.Topics{SourceEvents: topics.SourceEvents, AgentEvents: topics.AgentEvents}
	if name != "" {
		topics = wire.Topics{SourceEvents: wire.Topic(topics.SourceEvents.For(name)), AgentEvents: wire.Topic(topics.AgentEvents.For(name))}
		// As secret as the key, and as stable.
		files["client-id"] = fmt.Appendf(nil, "%s-work-%.16x", name, sha256.Sum256(files[pki.KeyFile]))
	}
	files["mqtt.yaml"], err = yaml.Marshal(broker.File{
		BrokerHost:     s.Broker,
		CAFile:         path.Join(edge.MountPath, pki.CAFile),
		ClientCertFile: path.Join(edge.MountPath, pki.CertFile),
		ClientKeyFile:  path.Join(edge.MountPath, pki.KeyFile),
		Topics:         topics,
	})
	if err != nil {
		return nil, err
	}
	return edge.Manifest{
		Name: name, Broker: s.Broker, Image: s.Image, WorkAgent: s.WorkAgent, WorkImage: s.WorkImage, WorkRole: s.WorkRole, Bindings: s.Bindings, Files: files,
	}.Render()
}

func readIdentity(id pki.Identity) (files map[string][]byte, err error) {
	files = map[string][]byte{}
	for _, name := range []string{pki.CAFile, pki.CertFile, pki.KeyFile, pki.JoinFile} {
		if files[name], err = os.ReadFile(filepath.Join(id.Dir, name)); err != nil {
			return nil, err
		}
	}
	return files, nil
}
