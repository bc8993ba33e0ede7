# shellcheck shell=bash
# Bash completion for railyard. It reads --help, and so follows the installed version.

_railyard() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words
  # Bash splits --format=tree into three words.
  if [ "$current" = = ]; then
    current=
  elif [ "$previous" = = ]; then
    previous=${COMP_WORDS[COMP_CWORD - 2]}
  fi
  if ((COMP_CWORD == 1)); then
    words="--help --version $("$1" --help | sed -n '/^Subcommands:/,$s/^  \([a-z-]\+\) .*/\1/p')"
  elif [[ $current == -* ]]; then
    words=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | awk '/^  -/ { print $1 }' | tr , ' ')
  else
    words=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | awk -v option="$previous" '
      /^  -/ && index("," $1 ",", "," option ",") && $2 ~ /\|/ { gsub(/\|/, " ", $2); print $2 }')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _railyard railyard
