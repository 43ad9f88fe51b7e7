#compdef worker
# Completes the commands of worker in zsh.
_worker() {
  local -a answer
  answer=(${(f)"$(${~words[1]} __complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)"})
  if [[ $answer == :files ]]; then
    compset -P '--*='
    _files
  else
    # _describe wants "word:description", with the word's own colons escaped.
    answer=("${(@)answer//:/\\:}")
    answer=("${(@)answer/$'\t'/:}")
    _describe worker answer
  fi
}
# Loaded from $fpath, this file is itself called to complete.
if [[ $funcstack[1] == _worker ]]; then _worker; else compdef _worker worker; fi
