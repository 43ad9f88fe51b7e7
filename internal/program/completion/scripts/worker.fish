# Completes the commands of worker in fish.
function __worker_answer
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l program (string replace --regex '^~' $HOME -- $words[1])
    $program __complete $words[2..] "$typed" 2>/dev/null
end
complete -c worker --erase
complete -c worker --no-files --arguments '(__worker_answer | string match --invert :files)'
complete -c worker --condition '__worker_answer | string match --quiet :files' --force-files
