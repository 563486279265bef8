// Package crds embeds the CustomResourceDefinitions that this project ships.
package crds

import "embed"

// FS holds one YAML file for each definition.
//
//go:embed *.yaml
var FS embed.FS
