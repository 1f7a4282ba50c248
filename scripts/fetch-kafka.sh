#!/usr/bin/env bash
# Copies the jars of the reference Apache Kafka into the cache, for `make compat` and `make bench`.
set -euo pipefail

pom="$(cd "$(dirname "$0")/.." && pwd)/test/compat/java/pom.xml"
jars="${MILLRACE_TEST_CACHE:-$HOME/.cache/millrace}/kafka"

if cmp -s "$pom" "$jars/pom.xml"; then
  exit 0
fi
if ! command -v mvn >/dev/null; then
  echo "fetch-kafka: mvn is missing; install Maven and Java 17 or later" >&2
  exit 1
fi
rm -rf "$jars"
mvn --batch-mode --quiet --file "$pom" dependency:copy-dependencies \
  -DincludeScope=runtime -DoutputDirectory="$jars"
cp "$pom" "$jars/pom.xml"
