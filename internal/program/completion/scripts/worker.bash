# Completes the commands of worker in bash.
_worker() {
  local line=${COMP_LINE:0:COMP_POINT} words candidate
  # COMP_WORDS would break mail:send and --mode=observe into pieces. The x stands for the cursor.
  read -a words <<<"${line}x"
  local last=$((${#words[@]} - 1))
  words[last]=${words[last]%x}
  # Bash replaces only the last of those pieces, $2.
  local kept=${words[last]%"$2"}

  COMPREPLY=()
  while IFS=$'\t' read -r candidate _; do
    [ "$candidate" = :files ] && return
    COMPREPLY+=("${candidate#"$kept"}")
  done < <("${1/#\~/$HOME}" __complete "${words[@]:1}" 2>/dev/null)
  compopt +o default 2>/dev/null # bash 3 has no compopt, and so falls back on files
}
complete -o default -F _worker worker
