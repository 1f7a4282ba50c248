#!/usr/bin/env bash
# Builds and runs the benchmark in bench/; -help lists its suites and flags. The report goes to
# standard output as Markdown, and progress to standard error.
#
# BBR paces even loopback traffic, which hides the difference between copying and sendfile. So the
# run gets a network namespace of its own that uses reno. The host's setting is never touched.
set -euo pipefail

root="$(cd "$(dirname "$0")/.." && pwd)"

# Everything is built first, since the namespace has no route to a module proxy.
go build -C "$root" -o bin/millrace-bench ./bench
if [[ -z "${MILLRACE_TEST_BINARY:-}" ]]; then
  export MILLRACE_TEST_BINARY="$root/bin/millrace-under-bench"
  commit="$(git -C "$root" rev-parse --short HEAD 2>/dev/null || echo unknown)" # so that the tables name what they measured
  CGO_ENABLED=0 go build -C "$root" -ldflags "-X main.version=$commit" -o "$MILLRACE_TEST_BINARY" ./cmd/millrace
fi

isolate=(unshare --net)
if ((EUID != 0)); then
  isolate+=(--user --map-root-user)
fi
# shellcheck disable=SC2016 # the shell inside the namespace expands these
isolate+=(sh -c 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up &&
  echo reno >/proc/sys/net/ipv4/tcp_congestion_control && exec "$@"' sh)

if reason="$("${isolate[@]}" true 2>&1)"; then
  exec "${isolate[@]}" "$root/bin/millrace-bench" "$@"
fi
printf '**No network namespace could be set up (%s). This run uses the network settings of the host.**\n\n' "$reason"
exec "$root/bin/millrace-bench" "$@"
