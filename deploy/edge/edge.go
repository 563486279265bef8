// Package edge has what runs on an edge cluster.
package edge

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"fmt"
	"text/template"
)

//go:embed edge.yaml.tmpl
var edgeTemplate string

//go:embed upgrade.yaml.tmpl
var upgradeTemplate string

// AppliedWorkCRD is the definition that ocm-bridge prepare-edge creates where there is none.
//
//go:embed appliedmanifestworks.yaml
var AppliedWorkCRD []byte

// A Manifest is the YAML that connects an edge.
type Manifest struct {
	Name      string // empty if the edge supplies it
	Broker    string
	Image     string
	WorkAgent WorkAgent
	WorkImage string // set if the edge has ever had OCM's agent, and so may have a second Deployment
	WorkRole  string
	Bindings  map[string]string // the role of each ClusterRoleBinding that the edge was ever given
	Files     map[string][]byte // of the Secret at MountPath
}

// Stock reports whether OCM's agent applies the edge's works.
func (m Manifest) Stock() bool { return m.WorkAgent == StockAgent }

// Binding names the ClusterRoleBinding of the present role.
func (m Manifest) Binding() string { return BindingOf(m.WorkRole) }

// Digest changes with the named files.
func (m Manifest) Digest(names ...string) string {
	hash := sha256.New()
	for _, name := range names {
		hash.Write(m.Files[name])
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}

// Render returns the YAML.
func (m Manifest) Render() ([]byte, error) { return render("edge", m) }

// An Upgrade is the spec of a work that replaces an edge's agent.
type Upgrade struct {
	Job   string // a Job runs once, so each attempt needs a name of its own
	Image string
	Args  []string
}

// Render returns the spec as YAML.
func (u Upgrade) Render() ([]byte, error) { return render("upgrade", u) }

func render(name string, data any) ([]byte, error) {
	// JSON is YAML: it quotes a string, and writes bytes in base64 as a Secret wants them.
	toJSON := func(value any) (string, error) {
		text, err := json.Marshal(value)
		return string(text), err
	}
	all := template.Must(template.New("edge").Funcs(template.FuncMap{"json": toJSON}).Parse(edgeTemplate))
	template.Must(all.New("upgrade").Parse(upgradeTemplate))
	var out bytes.Buffer
	err := all.ExecuteTemplate(&out, name, data)
	return out.Bytes(), err
}
