#!/usr/bin/env bash
# Puts the benchmark's peers into the cache: RocketMQ's jars, and the NATS server and its driver. With an argument, only that peer.
set -euo pipefail

pom="$(cd "$(dirname "$0")/.." && pwd)/bench/peer/pom.xml"
cache="${MILLRACE_TEST_CACHE:-$HOME/.cache/millrace}"
nats_version=v2.14.10
nisshi_version=0.8.1

rocketmq() {
  cmp -s "$pom" "$cache/rocketmq/pom.xml" && return
  rm -rf "$cache/rocketmq"
  mvn --batch-mode --quiet --file "$pom" dependency:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$cache/rocketmq" &&
    cp "$pom" "$cache/rocketmq/pom.xml"
}

# Both are built outside this module, to keep NATS out of its dependencies.
nats() {
  export CGO_ENABLED=0
  go build -C "$(dirname "$pom")/nats" -o "$cache/bin/nats-driver" . || return
  [[ "$("$cache/bin/nats-server" --version 2>/dev/null)" == *"$nats_version" ]] ||
    GOBIN="$cache/bin" go install "github.com/nats-io/nats-server/v2@$nats_version"
}

# It needs Rust 1.96, and takes about twenty minutes on two cores.
nisshi() {
  [[ "$("$cache/bin/nisshi" --version 2>/dev/null)" == *"$nisshi_version" ]] ||
    cargo install nisshi --version "$nisshi_version" --locked --no-default-features --features libsql --root "$cache"
}

case "$*" in
  rocketmq) rocketmq ;;
  nats) nats ;;
  nisshi) nisshi ;;
  "")
    rocketmq || echo "fetch-peers: RocketMQ could not be fetched, so the benchmark will report it as not run" >&2
    nats || echo "fetch-peers: NATS could not be built, so the benchmark will report it as not run" >&2
    ;;
  *)
    echo "usage: $0 [rocketmq|nats|nisshi]" >&2
    exit 2
    ;;
esac
