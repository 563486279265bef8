package enroll

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
)

// fleetFile has the broker and the image that the last new edge or token was given, for the next.
const fleetFile = "fleet.json"

func withFleet(ca *pki.CA, defaults Settings) (Settings, error) {
	fleet, err := readSettings(filepath.Join(ca.Dir, fleetFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return defaults, err
	}
	defaults.Broker, defaults.Image = cmp.Or(fleet.Broker, defaults.Broker), cmp.Or(fleet.Image, defaults.Image)
	return defaults, nil
}

func (e *Edge) rememberFleet() error {
	return writeJSON(filepath.Join(e.ca.Dir, fleetFile), map[string]string{"broker": e.Broker, "image": e.Image})
}

func writeJSON(path string, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return pki.WriteFile(path, append(text, '\n'))
}
