#!/usr/bin/env bash
# Checks each variant of the commit rule's models with spin, and fails on any unexpected outcome.
# With the argument "large", runs the searches that are too long for `make model` instead.
set -euo pipefail

if [[ $# -gt 1 || "${1-large}" != large ]]; then
  echo "usage: $0 [large]" >&2
  exit 2
fi

scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cp "$(dirname "$0")"/../replication/model/*.pml "$scratch"
cd "$scratch"

outcome() { # outcome REPORT
  if grep -qiE 'depth too small|out of memory|MEMLIM bound' "$1"; then
    echo truncated
  elif grep -qE 'assertion violated.*(lostByLeader|lostEverywhere)' "$1"; then
    echo loss
  elif grep -q 'assertion violated.*wasReached' "$1"; then
    echo reached
  elif grep -q 'errors: 0$' "$1" && ! grep -q 'Search not completed' "$1"; then
    echo safe
  else
    echo broken
  fi
}

status=0
model=commit_rule.pml
optimize=-O0 # only the long searches repay the optimizer
megabytes=1500
hash_bits=22
check() { # check EXPECTED SWITCH...
  local expected="$1" switches actual states
  shift
  switches=("${@/#/-D}")
  # Safety is shown on a harsher disk than a real one, but a run that is found must be possible.
  [[ "$expected" == safe ]] || switches+=(-DREAL_DISK)
  spin "${switches[@]}" -a "$model"
  gcc "$optimize" -w -DSAFETY -DNOREDUCE -DMEMLIM="$megabytes" -o pan pan.c
  ./pan -n -m10000 -w"$hash_bits" >report 2>&1 || echo "Search not completed: exit status $?" >>report
  actual="$(outcome report)"
  states="$(awk '/states, stored/ {print $1}' report)"
  printf '%-9s %9s states  %s\n' "$actual" "$states" "$*"
  if [[ "$actual" != "$expected" ]]; then
    echo "expected the outcome \"$expected\"; spin reported:" >&2
    cat report >&2
    status=1
  fi
}

if [[ $# == 1 ]]; then
  optimize=-O2 megabytes=6000 hash_bits=26
  check safe TERMS=3 RECORDS=2
  check safe TERMS=3 RECORDS=2 OLD_RULE
  check safe TERMS=3 HARMLESS_CUTS
  check safe HARMLESS_CUTS DAMAGE SYNC_ONLY
  check safe TERMS=3 DAMAGE
  check safe TERMS=3 SYNC_ONLY
  check safe TERMS=3 CHANGE_OVER DAMAGE
  check safe RECORDS=2 CHANGE_OVER
  check safe RECORDS=2 DAMAGE
  check safe RECORDS=2 SYNC_ONLY
  check safe CHANGE_OVER DAMAGE SYNC_ONLY
  check safe VOTERS=4 CHANGE_OVER
  check safe VOTERS=5
  check safe VOTERS=5 TERMS=1 DAMAGE
  check loss TERMS=3 RECORDS=2 DAMAGE MAX_DAMAGED=2 FIRST_FAULT_TERM=3
  model=witness.pml
  check safe TERMS=3 DAMAGE
  check safe CHANGES=4
  check safe RECORDS=2 DAMAGE
  exit "$status"
fi

optimize=-O1
check safe TERMS=3 CHANGE_OVER
check safe SYNC_ONLY
check safe TERMS=1 CHANGE_OVER DAMAGE SYNC_ONLY
check safe RECORDS=2
optimize=-O0
check safe DAMAGE
check safe VOTERS=1 TERMS=3 RECORDS=2 SYNC_ONLY
check safe VOTERS=2 CHANGE_OVER DAMAGE SYNC_ONLY

check reached REACH_MEMORY
check reached REACH_DISK HARMLESS_CUTS
check reached REACH_LAST_COPY
check reached REACH_REPAIR DAMAGE
check reached REACH_SYNC_ONLY SYNC_ONLY HARMLESS_CUTS
check reached REACH_UNCOMMITTED_ENTRY CHANGE_OVER
check reached REACH_OLD_RULE_AGAIN CHANGE_OVER

check loss MEMORY_OF_MAJORITY
check loss MEMORY_OF_ONE VOTERS=1
check loss MEMORY_AS_DISK VOTERS=2
check loss NO_INTACT_VOTE
check loss CLEAR_AT_COMMIT
check loss STALE_SAMPLE
check loss DAMAGED_VOTES_COUNT DAMAGE
check loss DAMAGE_CLEARS_UNSYNCED DAMAGE
check loss DAMAGE_FORGOTTEN DAMAGE HARMLESS_CUTS
check loss NOTE_KEPT SYNC_ONLY
check loss NOTE_WITHOUT_SYNC SYNC_ONLY
check loss NOTE_WHILE_SUSPECT SYNC_ONLY HARMLESS_CUTS
check loss NEW_ELECTION_WITHOUT_ENTRY CHANGE_OVER
check loss OLD_COMMIT_AFTER_ENTRY CHANGE_OVER
check loss NO_SYNC_BEFORE_META OLD_RULE TERMS=3 RECORDS=2 FIRST_FAULT_TERM=3
check loss NO_SYNC_OF_META OLD_RULE TERMS=3 FIRST_FAULT_TERM=3

model=witness.pml
check safe CHANGES=2 DAMAGE
check reached REACH_ALONE
check reached REACH_TAKE_OVER
check reached REACH_RETURN
check loss ALONE_AT_ONCE
check loss ALONE_FROM_MEMORY
check loss WITNESS_INTACT
check loss WITNESS_IGNORES_LOG
check loss WITNESS_IGNORES_TERM
check loss NO_MAJORITY
exit "$status"
