version: "2"
run:
  build-tags: [browser, compat, dist, upgrade]
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - forbidigo
    - gocheckcompilerdirectives
    - gocritic
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - usetesting
    - zerologlint
  settings:
    govet:
      enable: [nilness, unusedwrite]
    exhaustive:
      default-signifies-exhaustive: true
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: import-shadowing
        - name: receiver-naming
        - name: error-strings
        - name: indent-error-flow
        - name: context-as-argument
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: '^time\.(Now|Since|Until|Sleep|After.*|Tick|NewTi.*)$'
          msg: pure packages take the time as an argument
    depguard:
      rules:
        loggers:
          deny:
            - {pkg: log$, desc: pass a zerolog.Logger}
            - {pkg: log/slog, desc: pass a zerolog.Logger}
            - {pkg: github.com/rs/zerolog/log, desc: pass a zerolog.Logger}
        raft:
          files: ["!**/replication/raftlib/**"]
          deny:
            - {pkg: github.com/hashicorp/raft, desc: only replication/raftlib sees hashicorp/raft}
        lower:
          files: ["**/log/**", "**/index/**", "**/protocol/**", "**/internal/**"]
          deny:
            - {pkg: millrace/broker, desc: storage and protocol stand alone}
            - {pkg: millrace/replication, desc: storage and protocol stand alone}
        replication:
          files: ["**/replication/**"]
          deny:
            - {pkg: millrace/broker, desc: replication knows nothing of the broker}
        cores:
          files: ["**/replication/{election,follower,membership,raftlog,stall,tracker,wire,witness}/*.go", "!$test"]
          deny:
            - {pkg: millrace/replication$, desc: the cores do no I/O}
            - {pkg: millrace/replication/transport, desc: the cores do no I/O}
            - {pkg: millrace/replication/statedb, desc: the cores do no I/O}
            - {pkg: millrace/replication/raftlib, desc: the cores do no I/O}
            - {pkg: os, desc: the cores do no I/O}
            - {pkg: net, desc: the cores do no I/O}
            - {pkg: sync, desc: the cores have no lock or goroutine}
            - {pkg: math/rand, desc: the cores take randomness as an argument}
  exclusions:
    rules:
      - {linters: [forbidigo], path-except: '(broker/(group|metadata|producer|quota|session|txn)|replication/(election|follower|membership|raftlog|sim|stall|tracker|wire|witness))/'}
      - {linters: [errcheck], path: '_test\.go$', text: Close}
formatters:
  enable: [gofumpt, goimports]
  settings:
    gofumpt:
      module-path: millrace
    goimports:
      local-prefixes: [millrace]
issues:
  max-same-issues: 0
  max-issues-per-linter: 0
