#!/usr/bin/env bash
# Lints and type-checks the console's JavaScript.
set -euo pipefail

root="$(cd "$(dirname "$0")/.." && pwd)"
cache="${MILLRACE_TEST_CACHE:-$HOME/.cache/millrace}"

"$root/scripts/fetch-clients.sh" --linters

scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT

# Both tools look for packages beside the files that they check, so they are given a copy.
cp -R "$root"/broker/console/web/. "$root"/test/console/{eslint.config.cjs,tsconfig.json} "$scratch"
ln -s "$cache/node/node_modules" "$scratch"
cd "$scratch"
node_modules/.bin/eslint --max-warnings 0
node_modules/.bin/tsc
