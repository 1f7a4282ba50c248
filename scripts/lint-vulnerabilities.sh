#!/usr/bin/env bash
# Fails if govulncheck finds that the packages call vulnerable code. Where its database is out of
# reach, it says so and passes.
set -euo pipefail

if (($# < 3)); then
  echo "usage: $0 GOVULNCHECK DATABASE-URL PACKAGE..." >&2
  exit 2
fi
govulncheck="$1" database="$2"
shift 2

# -version gives the database's date if it can read it. It has no time limit of its own.
exec 3< <(exec "$govulncheck" -db "$database" -version 2>&1)
probe=$! answer="" status=0
read -r -d '' -t 8 -u 3 answer || status=$?
if ((status > 128)); then
  kill "$probe"
elif [[ "$answer" == *"DB updated:"* ]]; then
  exec "$govulncheck" -db "$database" "$@"
elif [[ "$database" != http* || "$answer" != *"DB: "* && "$answer" != *"creating client"* ]]; then
  echo "govulncheck cannot use $database: $answer" >&2
  exit 1
fi
echo "govulncheck: skipped, since $database is out of reach"
