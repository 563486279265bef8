package enroll

import (
	"errors"
	"path/filepath"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
)

// tokenGrace is how long the broker still admits a token that has expired. An edge that joined in
// time can wait that long for its acceptance, and one that is late is told why it is refused.
const tokenGrace = 30 * 24 * time.Hour

// A Token is a key, and the YAML in which it is the only copy.
type Token struct {
	ID string
	*Edge
	yaml []byte
}

// NewToken writes nothing.
func NewToken(ca *pki.CA, given, defaults Settings, expires time.Time) (*Token, error) {
	e := &Edge{First: true, ca: ca}
	if err := e.settle(given, Settings{}, defaults); err != nil {
		return nil, err
	}
	key, pem, err := trust.NewKey()
	if err != nil {
		return nil, err
	}
	cert, err := ca.IssueJoining(key.Public(), expires.Add(tokenGrace))
	if err != nil {
		return nil, err
	}
	yaml, err := e.manifest("", map[string][]byte{pki.CAFile: ca.Bundle().PEM(), pki.CertFile: cert.PEM(), pki.JoinFile: cert.PEM(), pki.KeyFile: pem})
	return &Token{trust.KeyID(key.Public()), e, yaml}, err
}

// Write returns the path of the YAML.
func (t *Token) Write() (string, error) {
	path := tokenFile(t.ca, t.ID, ".yaml")
	return path, errors.Join(writeJSON(tokenFile(t.ca, t.ID, ".json"), t.Settings), pki.WriteFile(path, t.yaml), t.rememberFleet())
}

func tokenFile(ca *pki.CA, id, extension string) string {
	return filepath.Join(ca.Dir, "tokens", filepath.Base(id)+extension)
}
