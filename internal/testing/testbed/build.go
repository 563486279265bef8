package testbed

import (
	"context"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
)

// Module is this project's module path.
const Module = "github.com/ocm-mqtt-bridge/bridge"

// BuildBridge compiles cmd/bridge into dir and returns the binary's path. Call it
// once, from TestMain. The binary has the race detector if the caller has.
func BuildBridge(ctx context.Context, dir string) (string, error) {
	root, err := ModuleDir(ctx, Module)
	if err != nil {
		return "", err
	}
	binary := filepath.Join(dir, "bridge")
	args := []string{"build", "-o", binary}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	build := exec.CommandContext(ctx, "go", append(args, "./cmd/bridge")...)
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the bridge: %w\n%s", err, out)
	}
	return binary, nil
}

// DependOnSource makes `go test` run a package again when the bridge's source
// changes. Its cache knows only the files opened while tests run, not those that
// BuildBridge compiled, so call it from a test.
func DependOnSource(ctx context.Context) error {
	root, err := ModuleDir(ctx, Module)
	if err != nil {
		return err
	}
	for _, dir := range []string{"cmd", "deploy", "internal", "pkg"} {
		if err := filepath.WalkDir(filepath.Join(root, dir), func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
			return err
		}
	}
	return nil
}
