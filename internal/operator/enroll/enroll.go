// Package enroll gives an edge its certificate and the YAML that connects it.
package enroll

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	settingsFile = "settings.json"
	manifestFile = "edge.yaml"
)

// Settings are an edge's. They are kept beside its key, so renewing needs none.
type Settings struct {
	Source    string         `json:"source"`
	Broker    string         `json:"broker"` // HOST:PORT, as the edge reaches it
	Image     string         `json:"image"`
	WorkAgent edge.WorkAgent `json:"workAgent"`
	WorkImage string         `json:"workImage,omitempty"` // of OCM's agent; it is kept after a switch to ours
	WorkRole  string         `json:"workRole"`
	Box       int            `json:"box,omitempty"` // the one whose key is beside these settings

	Bindings map[string]string `json:"bindings"` // the role of each ClusterRoleBinding that the edge was ever given
	// FormerBroker is set if the edge may have AppliedManifestWorks that are named after another address.
	FormerBroker string `json:"formerBroker,omitempty"`
}

// An Edge is a cluster with checked settings.
type Edge struct {
	Name     string
	First    bool // it was not enrolled before
	Switched bool // it had the other work agent
	Settings
	ca *pki.CA
}

// Plan writes nothing. It takes each setting from given, or else from the edge's last enrolment, or else
// from the token that it has joined with, if any, or else from defaults.
func Plan(ca *pki.CA, name, token string, given, defaults Settings) (*Edge, error) {
	if err := wire.CheckName(name); err != nil {
		return nil, err
	}
	last, err := readSettings(filepath.Join(ca.Cluster(name).Dir, settingsFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	e := &Edge{Name: name, First: err != nil, ca: ca}
	if e.First && token != "" {
		if last, err = readSettings(tokenFile(ca, token, ".json")); err != nil && given.WorkRole == "" {
			return nil, fmt.Errorf("give --work-role, since %s joined with a token whose role is not known here: %w", name, err)
		}
		last.Image = "" // the fleet's is newer
	}
	return e, e.settle(given, last, defaults)
}

func (e *Edge) settle(given, last, defaults Settings) error {
	defaults, err := withFleet(e.ca, defaults)
	if err != nil {
		return err
	}
	if given.Broker != "" {
		if given.Broker, err = brokerHost(e.ca, given.Broker); err != nil {
			return fmt.Errorf("--broker: %w", err)
		}
	}
	e.Settings = Settings{
		Source:   cmp.Or(given.Source, last.Source, defaults.Source),
		Broker:   cmp.Or(given.Broker, last.Broker, defaults.Broker),
		Image:    cmp.Or(given.Image, last.Image, defaults.Image),
		WorkRole: cmp.Or(given.WorkRole, last.WorkRole, defaults.WorkRole),
		Box:      last.Box,
	}
	if err := e.chooseAgent(given, last, defaults); err != nil {
		return err
	}
	switch {
	case e.Broker == "":
		return errors.New("give --broker mqtts://HOST:PORT, as the edge reaches it")
	case e.Image == "":
		return errors.New("give --image: the bridge's image, in a registry that the edge can pull from")
	case strings.ContainsFunc(e.Image+e.WorkImage, unicode.IsSpace):
		return errors.New("--image and --work-image cannot hold white space")
	case e.WorkRole == "" || len(content.IsPathSegmentName(e.WorkRole)) > 0:
		return fmt.Errorf("--work-role: %q cannot be the name of a ClusterRole", e.WorkRole)
	}
	if err := wire.CheckName(e.Source); err != nil {
		return fmt.Errorf("--source-id: %w", err)
	}
	e.Bindings = bindings(last, e.WorkRole)
	return nil
}

func readSettings(path string) (Settings, error) {
	var settings Settings
	data, err := broker.Secret{File: path}.Read()
	if err != nil {
		return settings, err
	}
	if err := json.Unmarshal(data, &settings); err != nil {
		return settings, fmt.Errorf("%s: %w", path, err)
	}
	return settings, nil
}

// brokerHost turns a URL into the HOST:PORT that the stock agent takes.
func brokerHost(ca *pki.CA, url string) (string, error) {
	if !strings.HasPrefix(url, "mqtts://") {
		return "", errors.New("it must have the form mqtts://HOST:PORT, since the edge connects by MQTT with mutual TLS")
	}
	endpoint, err := broker.Config{URL: url}.Endpoint()
	if err != nil {
		return "", err
	}
	// A broker that the user runs may have a certificate that we have never seen.
	if cert, err := ca.Broker().Certificate(); err == nil && cert.VerifyHostname(endpoint.Hostname()) != nil {
		return "", fmt.Errorf("the broker's certificate is good for %s only: add this name with ocm-bridge certs --host %s",
			strings.Join(pki.Hosts(cert), ", "), endpoint.Hostname())
	}
	return endpoint.Host, nil
}

// Write issues or renews the edge's certificate, and returns the path of its YAML.
func (e *Edge) Write() (string, error) {
	id, err := e.ca.IssueCluster(e.Name, e.Box)
	if err != nil {
		return "", err
	}
	if err := writeJSON(filepath.Join(id.Dir, settingsFile), e.Settings); err != nil {
		return "", err
	}
	files, err := readIdentity(id)
	if err != nil {
		return "", err
	}
	yaml, err := e.manifest(e.Name, files)
	if err == nil && e.First {
		err = e.rememberFleet()
	}
	if err != nil {
		return "", err
	}
	path := filepath.Join(id.Dir, manifestFile)
	return path, pki.WriteFile(path, yaml)
}

// KeyID names the key of an edge that has been written.
func (e *Edge) KeyID() (string, error) {
	cert, err := e.ca.Cluster(e.Name).Certificate()
	if err != nil {
		return "", err
	}
	return trust.KeyID(cert.PublicKey), nil
}

// MoveTo sets the old box's key aside, so that Write makes another for the given box.
func (e *Edge) MoveTo(box int) error {
	key := e.ca.Cluster(e.Name).KeyFile
	if err := os.Rename(key, fmt.Sprint(key, ".revoked-", box)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// It accepts nothing, as a first enrolment might, and a new box has no past.
	e.Box, e.First, e.Switched, e.FormerBroker = box, false, false, ""
	return nil
}

// RenewAll renews every enrolled edge, and returns the paths of their YAML. One that fails does not stop the rest.
func RenewAll(ca *pki.CA) ([]string, error) {
	enrolled, err := fs.Glob(os.DirFS(ca.Cluster("").Dir), "*/"+settingsFile)
	var paths []string
	for _, file := range enrolled {
		name := filepath.Dir(file)
		var path string
		e, problem := Plan(ca, name, "", Settings{}, Settings{})
		if problem == nil {
			path, problem = e.Write()
		}
		if problem != nil {
			err = errors.Join(err, fmt.Errorf("renewing %s: %w", name, problem))
			continue
		}
		paths = append(paths, path)
	}
	return paths, err
}
