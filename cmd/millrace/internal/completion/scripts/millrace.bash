# shellcheck shell=bash
# Completion for millrace in bash. It does not need the bash-completion package.

_millrace() {
	# COMP_WORDS would split host:9092 and --flag=value, so the line is split here.
	local line=${COMP_LINE:0:COMP_POINT} words candidate
	read -ra words <<<"$line"
	[[ $line == *[[:space:]] ]] && words+=("")
	# Bash replaces only what follows the last = or : of a word.
	local word=${words[${#words[@]} - 1]}
	local kept=${word%"$2"}

	COMPREPLY=()
	while IFS=$'\t' read -r candidate _; do
		if [[ $candidate == :files ]]; then
			compopt -o default 2>/dev/null
		else
			printf -v candidate %q "${candidate#"$kept"}"
			COMPREPLY+=("$candidate")
		fi
	done < <("${1/#\~\//$HOME/}" __complete -- "${words[@]:1}" 2>/dev/null)
}

complete -F _millrace millrace
