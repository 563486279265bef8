package main

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

// useInstalledName makes usage, examples and completion name this binary. Releases install
// it as ocm-bridge, where "bridge" would be iproute2's command.
func useInstalledName(root *cobra.Command) {
	root.Use = filepath.Base(os.Args[0])
	for _, command := range root.Commands() {
		command.Example = strings.ReplaceAll(command.Example, "  bridge ", "  "+root.Use+" ")
	}
}
