# The default target is the bridge. The target "demo" adds the hub and the
# edges of docker-compose.yaml.

FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ENV CGO_ENABLED=0
ARG VERSION
RUN go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/ ./cmd/bridge

FROM scratch AS base
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bridge /bridge
USER 65532:65532

FROM build AS build-demo
RUN go build -trimpath -ldflags "-s -w" -o /out/ ./cmd/demo \
 && mkdir -p /out/state/hub /out/state/edges /out/state/pki/broker /out/state/pki/bridge /out/state/pki/issuer /out/state/pki/clusters

FROM base AS demo
COPY --from=build-demo /out/demo /demo
# A new volume takes the owner of the directory that it covers.
COPY --from=build-demo --chown=65532:65532 /out/state /state
ENTRYPOINT ["/demo"]

FROM base AS bridge
ENTRYPOINT ["/bridge"]
