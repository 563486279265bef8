// Package examples holds the manifests that the docs refer to. The demo's tour applies them.
package examples

import "embed"

// FS holds the manifests.
//
//go:embed *.yaml
var FS embed.FS
