#!/usr/bin/env bash
# Puts RocketMQ's jars and the NATS server into the cache, for `make bench`. With an argument, only that one.
set -euo pipefail

pom="$(cd "$(dirname "$0")/.." && pwd)/bench/peer/pom.xml"
cache="${MILLRACE_TEST_CACHE:-$HOME/.cache/millrace}"
nats_version=v2.15.4

rocketmq() {
  cmp -s "$pom" "$cache/rocketmq/pom.xml" && return
  rm -rf "$cache/rocketmq"
  mvn --batch-mode --quiet --file "$pom" dependency:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$cache/rocketmq" &&
    cp "$pom" "$cache/rocketmq/pom.xml"
}

# Installing by version keeps the server out of this module's dependencies.
nats() {
  [[ "$("$cache/bin/nats-server" --version 2>/dev/null)" == *"$nats_version" ]] ||
    GOBIN="$cache/bin" CGO_ENABLED=0 go install "github.com/nats-io/nats-server/v2@$nats_version"
}

case "$*" in
  rocketmq) rocketmq ;;
  nats) nats ;;
  "")
    rocketmq || echo "fetch-peers: RocketMQ could not be fetched, so the benchmark will report it as not run" >&2
    nats || echo "fetch-peers: NATS could not be built, so the benchmark will report it as not run" >&2
    ;;
  *)
    echo "usage: $0 [rocketmq|nats]" >&2
    exit 2
    ;;
esac
