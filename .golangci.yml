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
    # Imports run one way: cmd, then the folder of one program, then the shared packages in internal, then pkg.
    depguard:
      rules:
        product:
          files:
            - "!$test"
            - "!**/cmd/bench/**"
            - "!**/cmd/demo/**"
            - "!**/internal/testing/**"
            - "!**/test/**"
          deny:
            - {pkg: github.com/ocm-mqtt-bridge/bridge/internal/testing/, desc: "only for tests, the demo and the benchmark"}
            - {pkg: github.com/mochi-mqtt, desc: the embedded broker belongs to internal/testing/testbed}
            - {pkg: go.etcd.io, desc: the embedded etcd belongs to internal/testing/testbed}
            - {pkg: k8s.io/apiserver, desc: the embedded API server belongs to internal/testing/testbed}
        hub:
          files: ["**/internal/hub/**", "!$test"]
          deny:
            - {pkg: github.com/ocm-mqtt-bridge/bridge/internal/edge/, desc: move what two programs need to a shared package}
            - {pkg: github.com/ocm-mqtt-bridge/bridge/internal/operator/, desc: move what two programs need to a shared package}
        edge:
          files: ["**/internal/edge/**", "!$test"]
          deny:
            - {pkg: github.com/ocm-mqtt-bridge/bridge/internal/hub/, desc: move what two programs need to a shared package}
            - {pkg: github.com/ocm-mqtt-bridge/bridge/internal/operator/, desc: move what two programs need to a shared package}
        operator:
          files: ["**/internal/operator/**", "!$test"]
          deny:
            - {pkg: github.com/ocm-mqtt-bridge/bridge/internal/hub/, desc: move what two programs need to a shared package}
            - {pkg: github.com/ocm-mqtt-bridge/bridge/internal/edge/, desc: move what two programs need to a shared package}
        shared-and-testing:
          files: ["**/internal/**", "!**/internal/hub/**", "!**/internal/edge/**", "!**/internal/operator/**", "!$test"]
          deny:
            - {pkg: github.com/ocm-mqtt-bridge/bridge/internal/hub/, desc: this package belongs to no one program}
            - {pkg: github.com/ocm-mqtt-bridge/bridge/internal/edge/, desc: this package belongs to no one program}
            - {pkg: github.com/ocm-mqtt-bridge/bridge/internal/operator/, desc: this package belongs to no one program}
        kube:
          files: ["**/internal/kube/**", "!$test"]
          deny:
            - {pkg: github.com/ocm-mqtt-bridge/bridge, desc: the client is plain; what the hub adds is in internal/hub/writes}
            - {pkg: github.com/prometheus, desc: the client is plain; what the hub adds is in internal/hub/writes}
        public:
          files: ["**/pkg/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/ocm-mqtt-bridge/bridge/internal/objects
            - github.com/ocm-mqtt-bridge/bridge/internal/queue
            - github.com/ocm-mqtt-bridge/bridge/internal/rollout
          deny:
            - {pkg: github.com/ocm-mqtt-bridge/bridge/internal, desc: pkg is below internal}
        leaves:
          files: ["**/pkg/apis/**", "**/pkg/metrics/**", "**/pkg/wire/**", "!$test"]
          list-mode: lax
          allow: [github.com/ocm-mqtt-bridge/bridge/pkg/apis]
          deny:
            - {pkg: github.com/ocm-mqtt-bridge/bridge, desc: this package is at the bottom}
        objects:
          files: ["**/internal/objects/**", "!$test"]
          list-mode: lax
          allow: [github.com/ocm-mqtt-bridge/bridge/pkg/apis, github.com/ocm-mqtt-bridge/bridge/pkg/wire]
          deny:
            - {pkg: github.com/ocm-mqtt-bridge/bridge, desc: handlers and all three programs import this package}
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
            - {pkg: github.com/ocm-mqtt-bridge/bridge/pkg/agent, desc: handlers decide and do no I/O}
            - {pkg: k8s.io/client-go, desc: handlers decide and do no I/O}
            - {pkg: net$, desc: handlers decide and do no I/O}
            - {pkg: net/http, desc: handlers decide and do no I/O}
            - {pkg: os, desc: handlers decide and do no I/O}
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
