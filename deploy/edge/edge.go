// Package edge embeds what runs on an edge cluster.
package edge

import _ "embed"

// Template is the YAML that ocm-bridge enroll fills in.
//
//go:embed edge.yaml.tmpl
var Template string

// AppliedWorkCRD is the definition that ocm-bridge prepare-edge creates where there is none.
//
//go:embed appliedmanifestworks.yaml
var AppliedWorkCRD []byte
