package main

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

// useInstalledName makes usage, examples and completion name this binary. go install calls
// it bridge, after its folder.
func useInstalledName(root *cobra.Command) {
	root.Use = filepath.Base(os.Args[0])
	for _, command := range root.Commands() {
		command.Example = strings.ReplaceAll(command.Example, "  ocm-bridge ", "  "+root.Use+" ")
	}
}
