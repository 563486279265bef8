version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - promlinter
    - reassign
    - revive
    - sloglint
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    # Imports run one way: cmd, then internal/hub/engine, then the rest of internal, then pkg.
    depguard:
      rules:
        product:
          files:
            - "!$test"
            - "!**/cmd/bench/**"
            - "!**/cmd/demo/**"
            - "!**/internal/testing/simedge/**"
            - "!**/internal/testing/testbed/**"
            - "!**/test/**"
          deny:
            - {pkg: github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge, desc: "only for tests, the demo and the benchmark"}
            - {pkg: github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed, desc: "only for tests, the demo and the benchmark"}
            - {pkg: github.com/mochi-mqtt, desc: the embedded broker belongs to internal/testing/testbed}
            - {pkg: go.etcd.io, desc: the embedded etcd belongs to internal/testing/testbed}
            - {pkg: k8s.io/apiserver, desc: the embedded API server belongs to internal/testing/testbed}
        public:
          files: ["**/pkg/**", "!$test"]
          list-mode: lax
          allow: [github.com/ocm-mqtt-bridge/bridge/internal/queue]
          deny:
            - {pkg: github.com/ocm-mqtt-bridge/bridge/internal, desc: pkg is below internal}
        leaves:
          files: ["**/pkg/apis/**", "**/pkg/metrics/**", "**/pkg/wire/**", "!$test"]
          list-mode: lax
          allow: [github.com/ocm-mqtt-bridge/bridge/pkg/apis]
          deny:
            - {pkg: github.com/ocm-mqtt-bridge/bridge, desc: this package is at the bottom}
        queue:
          files: ["**/internal/queue/**", "!$test"]
          list-mode: lax
          allow: [github.com/ocm-mqtt-bridge/bridge/pkg/metrics]
          deny:
            - {pkg: github.com/ocm-mqtt-bridge/bridge, desc: the queue knows nothing of what it holds}
        broker:
          files: ["**/pkg/broker/**", "!$test"]
          deny:
            - {pkg: open-cluster-management.io, desc: the connection knows no resource kinds}
            - {pkg: github.com/ocm-mqtt-bridge/bridge/pkg/handlers, desc: the connection knows no resource kinds}
        handlers:
          files: ["**/pkg/handlers/**", "!$test"]
          deny:
            - {pkg: github.com/ocm-mqtt-bridge/bridge/pkg/broker, desc: handlers decide and do no I/O}
            - {pkg: k8s.io/client-go/rest, desc: handlers decide and do no I/O}
        below-the-engine:
          files: ["**/internal/**", "!$test"]
          deny:
            - {pkg: github.com/ocm-mqtt-bridge/bridge/internal/hub/engine, desc: only commands wire the engine}
        everything:
          deny:
            - {pkg: open-cluster-management.io/sdk-go, desc: pkg/wire speaks this format}
    gocritic:
      disabled-checks: [ifElseChain]
    misspell:
      ignore-rules: [mosquitto, executer] # the second is a key on the wire
    modernize:
      disable: [stringsbuilder] # += reads better where speed is no concern
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: example_test\.go, text: exitAfterDefer} # examples end in log.Fatal, as the standard library's do

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/ocm-mqtt-bridge/bridge]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
