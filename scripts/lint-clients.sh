#!/usr/bin/env bash
# Lints and type-checks the Python, JavaScript and Java programs in test/compat.
set -euo pipefail

root="$(cd "$(dirname "$0")/.." && pwd)"
compat="$root/test/compat"
cache="${MILLRACE_TEST_CACHE:-$HOME/.cache/millrace}"

"$root/scripts/fetch-kafka.sh" --apps
"$root/scripts/fetch-clients.sh" --linters

scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT

cd "$compat/python"
"$cache/python/bin/ruff" check --quiet --no-cache
"$cache/python/bin/ruff" format --quiet --no-cache --diff
"$cache/python/bin/mypy" --cache-dir "$cache/python/mypy-cache" --no-error-summary

# Both tools look for packages beside the files that they check, so they are given a copy.
cp "$compat"/node/{*.cjs,tsconfig.json} "$scratch"
ln -s "$cache/node/node_modules" "$scratch"
cd "$scratch"
node_modules/.bin/eslint --max-warnings 0
node_modules/.bin/tsc

# "path" is off because some of Kafka's dependencies name optional jars in their manifests.
javac -J-XX:TieredStopAtLevel=1 -Xlint:all,-path -Werror -proc:none --release 17 \
  -cp "$cache/kafka/*:$cache/apps/*" -d "$scratch" "$compat"/{java,apps}/*.java
