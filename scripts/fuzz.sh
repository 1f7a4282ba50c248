#!/bin/sh
# Runs each fuzz target in turn for the given time, since go test takes only one at once.
set -eu
cd "$(dirname "$0")/.."

grep -roE --include='*_test.go' '^func Fuzz[A-Za-z0-9]+' . | sort | {
	status=0
	while IFS=': ' read -r file _ target; do
		echo "$file $target"
		go test "$(dirname "$file")" -run '^$' -fuzz "^$target\$" -fuzztime "$1" -fuzzminimizetime 2s </dev/null || status=1
	done
	exit "$status"
}
