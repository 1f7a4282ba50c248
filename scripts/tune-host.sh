#!/usr/bin/env bash
# Checks and tunes a Linux host for Millrace; docs/guide/tuning.md gives the reasons. It is one file, so
# that it can be copied to a host alone. A test holds `check` to the output of `millrace doctor`.
set -euo pipefail
export LC_ALL=C
umask 022

usage() {
  cat <<'END'
Usage: tune-host.sh check  [--root DIR] [--data-dir DIR]...
       tune-host.sh apply  [--root DIR] [--dry-run] [--user NAME]
       tune-host.sh revert [--root DIR] [--dry-run]

  check    report the findings and their fixes; exit with 1 if one is serious
  apply    set kernel values now and at boot, and limits at login; all of it or none
  revert   put back what apply found, and remove its files

  --data-dir DIR  check the file system that holds DIR (default ./data)
  --dry-run       print the changes and make none; needs no root
  --root DIR      use the proc, sys, etc and var under DIR
  --user NAME     give the limits to this user (default millrace)
END
}

readonly open_files=131072 least_open_files=20000 locked_bytes=268435456 read_ahead_kib=1024
readonly mark='# Written by tune-host.sh, whose revert command removes it.'
# Name, bound, target and reason. Of a value with several numbers the last is judged: the ceiling.
readonly sysctls=(
  'vm.swappiness||1|A higher value swaps the broker out to keep cached files; 0 can have it killed while swap is free.'
  'vm.dirty_background_ratio|at most |5|Write-back that starts late comes in bursts, which delay reads and syncs.'
  'vm.dirty_ratio|at least |40|The kernel pauses writers as dirty pages near this share of memory.'
  'vm.max_map_count|at least |262144|Indexes are mapped into memory, and a process that runs out of maps cannot allocate.'
  'fs.file-max|at least |1048576|Every process on the host shares this many open files.'
  'net.core.somaxconn|at least |4096|Clients reconnect all at once after a restart, and a short queue drops them.'
  'net.ipv4.tcp_rmem|at least |16777216|The largest receive buffer caps what a distant producer or leader can send.'
  'net.ipv4.tcp_wmem|at least |16777216|The largest send buffer caps what a distant consumer or follower can fetch.'
)

say() { printf 'tune-host.sh: %s\n' "$*" >&2; }
fail() { say "$@" || true; exit 1; }
misuse() { say "$*; see 'tune-host.sh --help'" || true; exit 2; }

# Reading

content() { cat "$1" 2>/dev/null || true; }
sysctl_path() { echo "$root/proc/sys/${1//.//}"; }
word() { content "$root/$1" | awk -v row="^$2" -v n="$3" 'sub(row, "") && !seen++ { print $n }'; } # FILE ROW N

sysctl_value() {
  local words=()
  read -ra words 2>/dev/null <"$root/proc/sys/${1//.//}" || true
  echo "${words[*]}"
}

number() { # Prints nothing for other text. What is too large for arithmetic counts as huge.
  if [[ $1 =~ ^(unlimited|[0-9]{17,})$ ]]; then
    echo $((10 ** 16))
  elif [[ $1 =~ ^[0-9]+$ ]]; then
    echo $((10#$1))
  fi
}

# A dirty threshold is set either as a ratio or in bytes, and writing one zeroes the other. This
# prints the NAME=VALUE that is in force, which is the one to write in order to get it back.
assignment() {
  local name=${1/%_bytes/_ratio} value bytes=0
  value=$(sysctl_value "$name")
  [[ $name != *_ratio || $value != 0 ]] || bytes=$(number "$(sysctl_value "${name%_ratio}_bytes")")
  if ((bytes > 0)); then
    echo "${name%_ratio}_bytes=$bytes"
  else
    echo "$name=$value"
  fi
}

assess() { # ROW; sets name, want, why, current, wanted, found, n and good
  local bound target value memory
  IFS='|' read -r name bound target why <<<"$1"
  want=$bound$target current=$(assignment "$name")
  value=${current#*=}
  found=${value##* }
  n=$(number "$found") wanted=$name=${value%"$found"}$target
  [[ -n $n ]] || found=
  if [[ $current == *_bytes=* ]]; then
    memory=$(number "$(word proc/meminfo MemTotal: 1)") found=
    if ((memory > 0)); then
      n=$((n / 1024)) n=$((n * 100 / memory))
      found="$n (set as $value bytes)"
    fi
  fi
  case $bound in
    'at least ') good=$((n >= target)) ;;
    'at most ') good=$((n <= target)) ;;
    *) good=$((n == target)) ;;
  esac
}

# check

declare -A tally=([serious]=0 [advice]=0 [ok]=0 [unknown]=0)

finding() { # SUBJECT FOUND WANT GOOD SERIOUS WHY FIX
  local severity=advice text="$2, want $3"$'\n'"         $6"$'\n'"         Fix: $7"
  if [[ -z $2 ]]; then
    severity=unknown text="cannot be read, want $3"
  elif (($4)); then
    severity=ok text=$2
  elif (($5)); then
    severity=serious
  fi
  tally[$severity]=$((${tally[$severity]} + 1))
  printf '%-8s %s: %s\n' "$severity" "$1" "$text"
}

is() { [[ " ${*:2} " == *" $1 "* ]] && echo 1 || echo 0; } # WORD CHOICE...

check_kernel() {
  local row name want why current wanted found n good serious swap
  local by_unit=' in the systemd unit, or tune-host.sh apply and a new login'
  swap=$(number "$(word proc/meminfo SwapTotal: 1)")
  for row in "${sysctls[@]}"; do
    assess "$row"
    case $name in
      vm.swappiness) serious=$((n > 10 && swap > 0)) ;;
      vm.max_map_count) serious=$((n < 65530)) ;;
      *) serious=0 ;;
    esac
    finding "$name" "$found" "$want" "$good" "$serious" "$why" "tune-host.sh apply, or sysctl -w '$wanted'"
  done

  found=$(word proc/self/limits 'Max open files' 2) n=$(number "$found") # Go raises the soft limit to the hard one
  finding limit.nofile "${n:+$found}" "at least $open_files" $((n >= open_files)) $((n < least_open_files)) \
    'Each connection and each open segment takes a descriptor.' "LimitNOFILE=$open_files$by_unit"
  found=$(word proc/self/limits 'Max locked memory' 1) n=$(number "$found")
  finding limit.memlock "${n:+$found}" "at least $locked_bytes" $((n >= locked_bytes)) 0 \
    'An index page that is not locked in memory can make a produce wait for the disk.' "LimitMEMLOCK=$locked_bytes$by_unit"

  local path=/sys/kernel/mm/transparent_hugepage/enabled
  found=$(content "$root$path" | sed -n 's/.*\[\(.*\)\].*/\1/p')
  finding huge-pages "$found" 'madvise or never' $((!$(is "$found" always))) 0 \
    'Making huge pages for every process causes pauses, and takes memory from the page cache.' \
    "echo madvise >$path, and boot with transparent_hugepage=madvise"
}

find_mount() { # DIR; sets device, point, kind and options. Of several on one point, the last is on top.
  local line head tail candidate
  while IFS= read -r line; do
    read -ra head <<<"${line%% - *}"
    read -ra tail <<<"${line#* - }"
    [[ $line == *' - '* && ${#head[@]} -ge 6 && ${#tail[@]} -ge 2 ]] || continue
    printf -v candidate %b "${head[4]//\\/\\0}"
    if [[ $1/ == "${candidate%/}"/* && ${#candidate} -ge ${#point} ]]; then
      device=${head[2]} point=$candidate kind=${tail[0]} options=,${head[5]},${tail[-1]},
    fi
  done <<<"$(content "$root/proc/self/mountinfo")"
}

option() { # FALLBACK CHOICE...
  local choice
  for choice in "${@:2}"; do
    [[ $options != *,$choice,* ]] || { echo "$choice" && return; }
  done
  echo "${point:+$1}"
}

check_data_dir() {
  local dir device='' point='' kind='' options='' why serious=1 found path n
  dir=$(realpath -m ${root:+-s} -- "$1") # this machine's links say nothing about another root
  find_mount "$dir"
  case $kind in
    tmpfs | ramfs) why='It is held in memory, so a reboot loses every record.' ;;
    nfs | nfs4 | cifs | smb3 | 9p) why='On a network file system a lost server hangs the broker, and locks may not hold.' ;;
    overlay) why="A container's own layer is deleted with the container." serious=0 ;;
    *) why='Preallocation and paced write-back may have no effect on it.' serious=0 ;;
  esac
  finding "file-system of $dir" "$kind" 'ext4 or xfs' "$(is "$kind" ext4 xfs)" $serious "$why" \
    'put the data directory on a local ext4 or xfs volume'
  found=$(option on nobarrier barrier=0)
  finding "barriers of $dir" "$found" on "$(is "$found" on)" 1 \
    "Without them a sync leaves data in the drive's cache, where a power cut can take it." \
    "mount -o remount,barrier $point, and the same in /etc/fstab"
  found=$(option strictatime noatime relatime)
  finding "access-times of $dir" "$found" noatime "$(is "$found" noatime)" 0 \
    'Reading a segment that has just been written also writes its inode.' \
    "mount -o remount,noatime $point, and the same in /etc/fstab"
  for path in /sys/dev/block/"$device"/{queue,../queue}/read_ahead_kb; do # a partition's queue is its disk's
    n=$(number "$(content "$root$path")")
    [[ -z $n ]] || break
  done
  finding "read-ahead of $dir" "${n:+$n KiB}" "at least $read_ahead_kib KiB" $((n >= read_ahead_kib)) 0 \
    'Recovery and consumers that are far behind read long runs, and small requests slow them.' \
    "echo $read_ahead_kib >$path, and a udev rule to keep it"
}

check() {
  local dir
  check_kernel
  for dir in "${data_dirs[@]:-./data}"; do check_data_dir "$dir"; done
  printf '\n%d serious, %d advice, %d ok, %d unknown\n' "${tally[serious]}" "${tally[advice]}" "${tally[ok]}" "${tally[unknown]}"
  ((tally[serious] == 0)) || fail 'the host has serious findings; each has its fix above'
}

# apply and revert make a plan, see that every step is allowed, and only then carry it out. A step
# notes how to undo it before it acts.

verbs=() paths=() values=() summaries=() undos=() made_dirs=()

plan() { verbs+=("$1") paths+=("$2") values+=("$3") summaries+=("$4"); }

plan_sysctl() { # NAME=VALUE
  local current
  current=$(assignment "${1%%=*}")
  [[ $current == "$1" ]] || plan set "$(sysctl_path "${1%%=*}")" "$1" "set $1 (was ${current#"${1%%=*}="})"
}

is_ours() { [[ -f $1 && $(head -n 1 "$1" 2>/dev/null) == "$mark" ]]; }

plan_write() { # PATH CONTENT
  [[ ! -e $1 ]] || is_ours "$1" || fail "$1 was not written by this script; move it away. Nothing was changed"
  [[ $(content "$1") == "$2" ]] || plan write "$1" "$2" "write $1"
}

set_sysctl() { # NAME=VALUE; read back, since the kernel may round or ignore a value
  { echo "${1#*=}" >"$(sysctl_path "${1%%=*}")"; } 2>/dev/null && [[ $(sysctl_value "${1%%=*}") == "${1#*=}" ]]
}

make_dir() {
  [[ ! -d $1/ ]] || return 0
  make_dir "${1%/*}" && made_dirs=("$1" "${made_dirs[@]}") && mkdir "$1"
}

do_step() {
  local path=${paths[$1]} value=${values[$1]}
  if [[ ${verbs[$1]} == set ]]; then
    undos[$1]=$(assignment "${value%%=*}")
    set_sysctl "$value"
    return
  fi
  # A copy comes back by a rename, which works on a full disk too. Only *.conf files are loaded.
  if [[ -e $path ]]; then
    cp -p "$path" "$path.old" && undos[$1]=restore || return
  else
    undos[$1]=remove
  fi
  if [[ ${verbs[$1]} == remove ]]; then
    rm "$path"
  else
    make_dir "${path%/*}" && echo "$value" >"$path.new" && sync "$path.new" && mv "$path.new" "$path"
  fi
}

undo_step() {
  case ${undos[$1]:-} in
    '') ;;
    restore) mv "${paths[$1]}.old" "${paths[$1]}" ;;
    remove) rm -f "${paths[$1]}" ;;
    *) [[ $(assignment "${undos[$1]%%=*}") == "${undos[$1]}" ]] || set_sysctl "${undos[$1]}" ;;
  esac
}

tidy() {
  rm -f {"$boot_file","$limits_file","$record"}.{old,new} 2>/dev/null || true # also those of a run that was killed
  rmdir "${made_dirs[@]}" "${record%/*}" 2>/dev/null || true # only those that are empty
}

roll_back() {
  trap '' HUP INT TERM PIPE
  set +e
  local i stuck=
  for ((i = ${#verbs[@]} - 1; i >= 0; i--)); do
    [[ -z $stuck || ${paths[i]} != "$record" || $command == revert ]] || continue # revert will need it
    undo_step "$i" || stuck+="${stuck:+, }${summaries[i]}"
  done
  tidy
  [[ -z $stuck ]] || fail "could not undo: $stuck. The old values are in $record; run 'tune-host.sh revert'"
  fail 'everything was put back as it was'
}

require_access() {
  local i path
  for i in "${!verbs[@]}"; do
    path=${paths[i]}
    if [[ ${verbs[i]} != set ]]; then
      path=$(dirname "$path")
      until [[ -e $path ]]; do path=$(dirname "$path"); done
      [[ -d $path ]] || fail "$path is not a directory. Nothing was changed"
      [[ -w $path ]] || fail "cannot write in $path; run as root, with that file system writable. Nothing was changed"
    elif [[ ! -w $path ]]; then
      fail "cannot write $path; run as root, and on the host: in a container /proc/sys is read-only. Nothing was changed"
    fi
  done
}

carry_out() {
  local i
  if ((${#verbs[@]} == 0)); then
    ((dry_run)) || tidy
    echo "nothing to $command"
  elif ((dry_run)); then
    printf 'would %s\n' "${summaries[@]}"
  else
    require_access
    trap roll_back EXIT
    trap 'fail interrupted' HUP INT TERM PIPE
    for i in "${!verbs[@]}"; do do_step "$i" || fail "could not ${summaries[i]}"; done
    trap '' HUP INT TERM
    trap - EXIT PIPE
    tidy
    printf '%s\n' "${summaries[@]}"
  fi
}

load_record() { # sets recorded, the NAME=VALUE lines from before the first apply
  local line name
  recorded=()
  [[ -e $record ]] || return 0
  is_ours "$record" || fail "$record is unreadable or damaged; restore or remove it. Nothing was changed"
  while IFS= read -r line; do
    name=${line%%=*}
    [[ $line =~ ^[a-z0-9._-]+=[0-9]+( [0-9]+)*$ && " ${sysctls[*]}" == *" ${name/%_bytes/_ratio}|"* ]] ||
      fail "$record is damaged at '$line'; mend or remove that line. Nothing was changed"
    recorded+=("$line")
  done < <(awk 'NR > 1 && NF' "$record")
}

warn_of_overrides() { # NAME...
  local file name
  for file in "$root"/{etc,run,usr/lib}/sysctl.d/*.conf "$root/etc/sysctl.conf"; do
    [[ -f $file && ! -L $file && ${file##*/} > ${boot_file##*/} ]] || continue
    for name; do
      if grep -Eqs "^[[:space:]]*-?${name/%_ratio/_(ratio|bytes)}[[:space:]]*=" "$file"; then
        say "$file also sets $name, and wins at boot"
      fi
    done
  done
}

apply() {
  local row name want why current wanted found n good change names=() changes=() lines=()
  load_record
  for row in "${sysctls[@]}"; do
    assess "$row"
    [[ -n $found ]] || { say "skipping $name, which cannot be read here" && continue; }
    if ((good)); then
      wanted=$current # it is kept at boot too, since it may have been set by hand
    else
      changes+=("$wanted")
      [[ " ${recorded[*]/_bytes=/_ratio=}" == *" $name="* ]] || recorded+=("$current")
    fi
    names+=("$name") lines+=("${wanted/=/ = }")
  done
  # The record goes first, so that revert works even after kill -9.
  ((${#recorded[@]} == 0)) || plan_write "$record" "$(printf '%s\n' "$mark" "${recorded[@]}")"
  for change in "${changes[@]}"; do plan_sysctl "$change"; done
  plan_write "$boot_file" "$(printf '%s\n' "$mark" "${lines[@]}")"
  plan_write "$limits_file" "$(printf '%s\n' "$mark" "$user - nofile $open_files" "$user - memlock $((locked_bytes / 1024))")"
  carry_out
  warn_of_overrides "${names[@]}"
}

revert() {
  local line file
  load_record
  for line in "${recorded[@]}"; do
    [[ -e $(sysctl_path "${line%%=*}") ]] || { say "skipping ${line%%=*}, which this kernel lacks" && continue; }
    plan_sysctl "$line"
  done
  for file in "$boot_file" "$limits_file" "$record"; do
    if is_ours "$file"; then plan remove "$file" '' "remove $file"; fi
  done
  carry_out
}

command=${1:-} root=/ user=millrace dry_run=0 data_dirs=()
[[ " $* " != *' --help '* && " $* " != *' -h '* && $command != help ]] || { usage && exit; }
[[ $command =~ ^(check|apply|revert)$ ]] || misuse 'begin with check, apply or revert'
shift
while (($# > 0)); do
  [[ $1 != --@(root|data-dir|user)=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
  case "$command $1" in
    'apply --dry-run' | 'revert --dry-run') dry_run=1 && shift && continue ;;
    *' --root') root=${2:-} ;;
    'check --data-dir') data_dirs+=("${2:-}") ;;
    'apply --user') user=${2:-} ;;
    *) misuse "$command does not take $1" ;;
  esac
  # An unset variable in --root "$dir" must not come to mean this machine.
  [[ -n ${2:-} && $2 != --* ]] || misuse "$1 needs a value"
  shift 2
done
[[ $user =~ ^[A-Za-z_][A-Za-z0-9_.-]*$ ]] || misuse "--user is '$user'; give a user's name"
[[ -d $root/proc/sys ]] || fail "there is no ${root%/}/proc/sys; only Linux hosts can be checked"
root=$(realpath -- "$root")
root=${root%/}
readonly boot_file=$root/etc/sysctl.d/90-millrace.conf limits_file=$root/etc/security/limits.d/90-millrace.conf
readonly record=$root/var/lib/millrace-tune-host/previous

if [[ $command != check ]] && ((!dry_run)) && command -v flock >/dev/null; then
  exec 9<"$root/proc/sys"
  flock -n 9 || fail 'another apply or revert is running. Nothing was changed'
fi
case $command in
  check) check ;;
  apply) apply ;;
  revert) revert ;;
esac
