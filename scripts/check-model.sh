#!/usr/bin/env bash
# Checks each variant of the lost-tail model with spin, and fails on any unexpected outcome.
set -euo pipefail

scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cp "$(dirname "$0")/../replication/model/lost_tail.pml" "$scratch"
cd "$scratch"

outcome() { # outcome REPORT
  if grep -qiE 'depth too small|out of memory|MEMLIM bound' "$1"; then
    echo truncated
  elif grep -q 'assertion violated.*lostRecord' "$1"; then
    echo loss
  elif grep -q 'assertion violated.*witnessed' "$1"; then
    echo reached
  elif grep -q 'errors: 0$' "$1" && ! grep -q 'Search not completed' "$1"; then
    echo safe
  else
    echo broken
  fi
}

status=0
optimize=-O0 # only the two long searches repay the optimizer
check() { # check EXPECTED DESCRIPTION SWITCH...
  local expected="$1" description="$2" actual states
  shift 2
  # Safety is shown on a harsher disk than a real one, but a run that is found must be possible.
  [[ "$expected" == safe ]] || set -- "$@" -DSURVIVORS_STAY
  spin "$@" -a lost_tail.pml
  gcc "$optimize" -w -DSAFETY -DNOREDUCE -DMEMLIM=1500 -o pan pan.c
  ./pan -n -m10000 -w23 >report 2>&1 || echo "Search not completed: exit status $?" >>report
  actual="$(outcome report)"
  states="$(awk '/states, stored/ {print $1}' report)"
  printf '%-9s %9s states  %s\n' "$actual" "$states" "$description"
  if [[ "$actual" != "$expected" ]]; then
    echo "expected the outcome \"$expected\"; spin reported:" >&2
    cat report >&2
    status=1
  fi
}

optimize=-O2 check safe "the full rule"
check reached "a record is acknowledged, a cut takes a copy, and a later leader has it" -DWITNESS
check loss "every vote counts alike" -DNO_RULE
optimize=-O1 check loss "no sync before a no-op" -DNO_SYNC_BEFORE_NOOP -DFIRST_CUT_TERM=3
check loss "no sync of the no-op itself" -DNO_SYNC_OF_NOOP -DFIRST_CUT_TERM=3 -DRECORDS=1
check loss "suspicion clears at the commit index" -DCLEAR_AT_COMMIT
check loss "suspicion clears at an index sampled before the restart" -DSTALE_SAMPLE
exit "$status"
