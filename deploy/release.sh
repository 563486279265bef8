#!/usr/bin/env bash
# Builds release archives into dist/: deploy/release.sh [OS/ARCH...]
# The binary is named ocm-bridge, because iproute2 has a command called bridge.
set -euo pipefail
cd "$(dirname "$0")/.."

(($#)) || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
version=$(git describe --tags --always --dirty)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p dist

for target; do
	name=ocm-bridge_${version}_${target/\//_}
	mkdir "$stage/$name"
	CGO_ENABLED=0 GOOS=${target%/*} GOARCH=${target#*/} \
		go build -trimpath -ldflags "-s -w -X main.version=$version" -o "$stage/$name/ocm-bridge" ./cmd/bridge
	git ls-files '*.md' 'LICENSE*' examples deploy/{chart,crds,monitoring,mosquitto} ':!*.go' | tar -cf - -T - | tar -xf - -C "$stage/$name"
	tar -czf "dist/$name.tar.gz" -C "$stage" "$name"
	echo "dist/$name.tar.gz"
done
(cd dist && shasum -a 256 ocm-bridge_"$version"_*.tar.gz >SHA256SUMS)
