#compdef millrace
# Completion for millrace in zsh. Source it, or save it as _millrace in a directory of $fpath.

_millrace() {
	local line
	local -a candidates
	for line in ${(f)"$(${(Q)words[1]/#\~\//$HOME/} __complete -- "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)"}; do
		if [[ $line == :files ]]; then
			compset -P '--[^=]#='
			_files
			return
		fi
		line=${${line//\\/\\\\}//:/\\:}
		candidates+=("${line/$'\t'/:}")
	done
	_describe millrace candidates
}

if [[ $funcstack[1] == _millrace ]]; then
	_millrace "$@"
else
	compdef _millrace millrace
fi
