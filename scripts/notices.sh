#!/usr/bin/env bash
# Prints the licences and notices of all that is linked into the binary for GOOS and GOARCH. It fails if a module has none.
set -euo pipefail
cd "$(dirname "$0")/.."
export CGO_ENABLED=0 LC_ALL=C

fail() { echo "notices.sh: $*" >&2; exit 1; }
section() { printf '\n======== %s ========\n\n' "$1" && cat "$2"; }

# legal DIR [OPTION...] finds the files that a licence may ask to be passed on.
legal() {
  find "$@" -type f \( -iname '*licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' -o -iname 'patents*' \) ! -name '*.go' | sort
}

# A package may have terms of its own, so every directory from it up to its module's root counts.
directories() {
  go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}}|{{.Dir}}|{{$.Dir}}{{end}}{{end}}' ./cmd/millrace |
    while IFS='|' read -r module root dir; do
      while [[ $dir == "$root"/* ]]; do
        echo "$module|${dir#"$root"}|$root"
        dir="${dir%/*}"
      done
      echo "$module||$root"
    done | sort -u -t '|' -k 1,1 -k 2,2
}

cat <<'END'
The millrace binary contains the following software of others, under the terms given with each.
The source of a Go module is fetched by: go mod download MODULE@VERSION
END

# Some systems move Go's licence out of GOROOT. The copies of its own modules have the same text.
terms="$(go env GOROOT)/LICENSE"
[[ -f $terms ]] || terms="$(go env GOROOT)/src/vendor/golang.org/x/net/LICENSE"
section "$(go env GOVERSION): LICENSE" "$terms"

linked="$(directories)"
while IFS='|' read -r module below root; do
  files="$(legal "$root$below" -maxdepth 1)"
  [[ -n $files || -n $below ]] || fail "$module has no licence file, so it cannot be passed on"
  [[ -z $files ]] || while read -r file; do section "$module: ${file#"$root"/}" "$file"; done <<<"$files"
done <<<"$linked"

# What the binary embeds, such as a script of the console's, keeps its licence beside it.
legal broker cmd | while read -r file; do section "$file" "$file"; done
