version: "2"
run:
  build-tags: [browser, compat, dist, overload, pipelines, schemas, upgrade]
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
        below-log:
          files: ["**/log/{journal,pagecache,reclaim}/**", "**/index/**", "**/protocol/**", "**/internal/vfs/**"]
          deny:
            - {pkg: millrace/log$, desc: these know files and bytes; the partition log builds on them}
        lower:
          files: ["**/log/**", "**/index/**", "**/protocol/**", "**/internal/**", "!**/cmd/**", "!**/replication/**"]
          deny:
            - {pkg: millrace/broker, desc: storage and protocol stand alone}
            - {pkg: millrace/replication, desc: storage and protocol stand alone}
        commands:
          files: ["**/cmd/millrace/internal/**"]
          list-mode: lax
          allow:
            - millrace/cmd/millrace/internal/client
            - millrace/cmd/millrace/internal/cmdline
            - millrace/cmd/millrace/internal/delivery
            - millrace/cmd/millrace/internal/exit
            - millrace/cmd/millrace/internal/output
            - millrace/cmd/millrace/internal/progress
            - millrace/cmd/millrace/internal/recordio
            - millrace/cmd/millrace/internal/recordtest
            - millrace/cmd/millrace/internal/redrive
          deny:
            - {pkg: millrace/cmd/millrace/internal, desc: only main imports a package of commands}
        client-commands:
          files: ["**/cmd/millrace/**", "!**/servecmd/**"]
          deny:
            - {pkg: millrace/broker$, desc: only serve and dev run a broker; other commands are its clients}
        terminal:
          files: ["**/cmd/millrace/internal/{cmdline,exit,output,progress,recordio}/**"]
          deny:
            - {pkg: millrace/broker, desc: flags and output know nothing of a cluster}
            - {pkg: millrace/cmd/millrace/internal/client, desc: flags and output know nothing of a cluster}
        config-leaves:
          files: ["**/broker/config/{jaas,kafkaconf,properties}/*.go"]
          deny:
            - {pkg: millrace/broker, desc: the file syntax and Kafka's catalogue know nothing of Millrace's settings}
        group-settings:
          files: ["**/broker/config/groupconf/*.go", "!$test"]
          list-mode: lax
          allow: [millrace/broker/config/kafkaconf]
          deny:
            - {pkg: millrace, desc: state machines import the group settings}
        replication:
          files: ["**/replication/**"]
          deny:
            - {pkg: millrace/broker, desc: replication knows nothing of the broker}
        handlers:
          files: ["**/broker/*/**"]
          deny:
            - {pkg: millrace/broker/api/, desc: only package broker imports a family of APIs}
        server:
          files: ["**/broker/server/**"]
          deny:
            - {pkg: millrace/broker/cluster, desc: the server knows nothing of topics or groups}
            - {pkg: millrace/broker/partition, desc: the server knows nothing of topics or groups}
            - {pkg: millrace/broker/group, desc: the server knows nothing of topics or groups}
            - {pkg: millrace/broker/txn, desc: the server knows nothing of topics or groups}
            - {pkg: millrace/replication$, desc: the server knows nothing of topics or groups}
        services:
          files: ["**/broker/{access,authz,cluster,deadletter,shareinspect,groupcoord,inspect,peer,scheduler,sharecoord,shareleader,storage,topicadmin,txncoord}/**"]
          deny:
            - {pkg: millrace/broker/server, desc: only handlers see a connection}
            - {pkg: millrace/broker/monitor, desc: only package broker imports the HTTP port}
        console-parts:
          files: ["**/broker/console/*/*.go"]
          list-mode: lax
          allow: [millrace/broker/console/client, millrace/broker/console/stats, millrace/broker/console/webapi]
          deny:
            - {pkg: millrace/broker/console, desc: only package console imports a family of calls}
            - {pkg: millrace/broker/cluster, desc: the console reaches the cluster only as its user}
            - {pkg: millrace/broker/partition, desc: the console reaches the cluster only as its user}
        console-leaves:
          files: ["**/broker/console/{stats,webapi}/*.go"]
          deny:
            - {pkg: millrace/broker/console, desc: the other parts of the console build on these}
        positions:
          files: ["**/internal/position/*.go", "!$test"]
          deny:
            - {pkg: millrace, desc: a position is resolved from its arguments alone}
            - {pkg: os, desc: a position is resolved from its arguments alone}
            - {pkg: net, desc: a position is resolved from its arguments alone}
        state-machines:
          files: ["**/broker/{group,txn,producer,schedule,share,sharestate,coordinator/machine}/**", "**/log/remote/manifest/**", "!$test"]
          deny:
            - {pkg: millrace/broker/coordinator$, desc: state machines do not see their runtime}
            - {pkg: millrace/replication, desc: state machines do no I/O}
            - {pkg: os, desc: state machines do no I/O}
            - {pkg: net, desc: state machines do no I/O}
            - {pkg: sync$, desc: state machines have no lock or goroutine}
        group-parts:
          files: ["**/broker/group/*/*.go", "**/broker/group/streams/*/*.go"]
          deny:
            - {pkg: millrace/broker/group$, desc: package group routes to the protocols; they do not see it}
        group-order:
          files: ["**/broker/group/{assignor,base,classic,offsets,record}/*.go"]
          deny:
            - {pkg: millrace/broker/group/consumer, desc: consumer groups build on the other parts}
        group-shared:
          files: ["**/broker/group/{assignor,base,offsets,record}/*.go"]
          deny:
            - {pkg: millrace/broker/group/classic, desc: what the protocols share knows none of them}
        transactions:
          files: ["**/broker/{txn,producer,coordinator}/**"]
          deny:
            - {pkg: millrace/broker/group, desc: what coordinators share is in coordinator/machine}
        mirror-decisions:
          files: ["**/broker/mirror/{cursor,plan}/*.go", "!$test"]
          deny:
            - {pkg: millrace/broker/mirror/source, desc: a mirror's decisions do no I/O}
            - {pkg: millrace/broker/cluster, desc: a mirror's decisions do no I/O}
            - {pkg: millrace/replication, desc: a mirror's decisions do no I/O}
            - {pkg: os, desc: a mirror's decisions do no I/O}
            - {pkg: net, desc: a mirror's decisions do no I/O}
            - {pkg: sync, desc: a mirror's decisions have no lock or goroutine}
        cores:
          files: ["**/replication/{election,follower,membership,raftlog,stall,tracker,wire,witness}/*.go", "!$test"]
          deny:
            - {pkg: millrace/replication$, desc: the cores do no I/O}
            - {pkg: millrace/replication/transport, desc: the cores do no I/O}
            - {pkg: millrace/replication/statedb, desc: the cores do no I/O}
            - {pkg: millrace/replication/raftlib, desc: the cores do no I/O}
            - {pkg: millrace/replication/internal, desc: the cores do no I/O}
            - {pkg: os, desc: the cores do no I/O}
            - {pkg: net, desc: the cores do no I/O}
            - {pkg: sync, desc: the cores have no lock or goroutine}
            - {pkg: math/rand, desc: the cores take randomness as an argument}
  exclusions:
    rules:
      - {linters: [forbidigo], path-except: '(internal/position|broker/(coordinator/machine|delegation|group|metadata|mirror/(cursor|plan)|producer|quota|session|share|txn)|replication/(election|follower|membership|raftlog|sim|stall|tracker|wire|witness))/'}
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
