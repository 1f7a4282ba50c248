#!/bin/sh
# Runs each fuzz target in turn for the given time, since go test takes only one at once.
set -eu
cd "$(dirname "$0")/.."

status=0
for found in $(grep -roE --include='*_test.go' '^func Fuzz[A-Za-z0-9]+' . | sed 's/:func /:/' | sort); do
	package=$(dirname "${found%:*}")
	echo "$package ${found#*:}"
	go test "$package" -run '^$' -fuzz "^${found#*:}\$" -fuzztime "$1" -fuzzminimizetime 2s || status=1
done
exit "$status"
