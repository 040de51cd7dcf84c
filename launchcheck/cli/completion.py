"""`launchcheck completion SHELL`: a script that completes our options, and then leaves the job's words to the shell."""

import sys

from launchcheck.catalog.codes import CODES
from launchcheck.cli.arguments import COMMANDS, Invocation
from launchcheck.cli.streams import write
from launchcheck.model.errors import InputError
from launchcheck.model.settings import FLAGS

_BASH = """\
_launchcheck() {
  local word=${COMP_WORDS[COMP_CWORD]} last=${COMP_WORDS[COMP_CWORD-1]} command= at
  COMPREPLY=()
  for ((at = 1; at < COMP_CWORD; at++)); do
    case ${COMP_WORDS[at]} in
      @VALUED@) ((at++)) ;;
      -*) ;;
      *) if [[ -z $command && " @COMMANDS@ " == *" ${COMP_WORDS[at]} "* ]]; then command=${COMP_WORDS[at]}; continue; fi
         [[ " check plan  " == *" $command "* ]] && declare -F _command_offset >/dev/null && _command_offset $at
         return ;;
    esac
  done
  case $last in
@CHOICES@
    @VALUED@) return ;;
  esac
  case $word,$command in
    -*) COMPREPLY=($(compgen -W "@FLAGS@" -- "$word")) ;;
    *,codes) COMPREPLY=($(compgen -W "@CODES@" -- "$word")) ;;
    *,) COMPREPLY=($(compgen -W "@COMMANDS@" -- "$word") $(compgen -c -- "$word")) ;;
    *,check | *,plan) COMPREPLY=($(compgen -c -- "$word")) ;;
  esac
}
complete -o default -F _launchcheck launchcheck
"""
_CHOICES = {
    flag: " ".join([*option.choices, *CODES] if option.takes_codes else option.choices)
    for flag, option in FLAGS.items()
    if option.choices or option.takes_codes
}


def _bash() -> str:
    choices = [
        f'    {flag}) COMPREPLY=($(compgen -W "{words}" -- "$word")); return ;;' for flag, words in _CHOICES.items()
    ]
    parts = {
        "@VALUED@": " | ".join(flag for flag, option in FLAGS.items() if option.value_name),
        "@COMMANDS@": " ".join(COMMANDS),
        "@FLAGS@": " ".join(FLAGS),
        "@CODES@": " ".join(CODES),
        "@CHOICES@": "\n".join(choices),
    }
    script = _BASH
    for name, text in parts.items():
        script = script.replace(name, text)
    return script


def _zsh() -> str:
    return "autoload -U +X bashcompinit && bashcompinit\n" + _bash()


def _fish() -> str:
    lines = [f"complete -c launchcheck -n __fish_use_subcommand -a '{' '.join(COMMANDS)} (__fish_complete_command)'"]
    lines.append(f"complete -c launchcheck -n '__fish_seen_subcommand_from codes' -xa '{' '.join(CODES)}'")
    for flag, option in FLAGS.items():
        takes = " -r" if option.value_name else ""
        if flag in _CHOICES:
            takes = f" -xa '{_CHOICES[flag]}'"
        lines.append(f'complete -c launchcheck -l {flag[2:]}{takes} -d "{option.help}"')
    return "\n".join(lines) + "\n"


def run(invocation: Invocation) -> int:
    shells = {"bash": _bash, "zsh": _zsh, "fish": _fish}
    if len(invocation.words) != 1 or invocation.words[0] not in shells:
        raise InputError("completion needs bash, zsh or fish, as in: source <(launchcheck completion bash)")
    write(sys.stdout, shells[invocation.words[0]]())
    return 0
