"""The commands that the hook gives way to. This mirrors hook/hook.bash, so that later launches can be named."""

import re

_TAKES_WHAT_THE_HOOK_NEEDS = re.compile(
    r"^hash -p|^set (-\w*v|-o verbose|\+h|\+o hashall)|^ulimit (.*-\w*f|-\w*n \d{1,3}$)"
    r"|^(export -n|unset) (.* )?PATH$|^unset -f.*[$`]|^export .*SHELLOPTS|BASH_XTRACEFD"
    r"|^compgen -A ?function|^(declare|typeset) -F$"
)
_TRAP = re.compile(r"""(?:builtin |command |\\)?trap (?:-- )?(?P<action>'[^']*'|"[^"]*"|[^ ]*)(?P<signals>.*)""", re.DOTALL)  # fmt: skip


def ends_the_hook(command: str) -> bool:
    return bool(_TAKES_WHAT_THE_HOOK_NEEDS.search(command)) or _may_trap_debug_or_return(command)


def _may_trap_debug_or_return(command: str) -> bool:
    trap = _TRAP.match(command.replace('\\"', ""))
    if trap is None:
        return False
    action_may_be_several_words = re.match(r'[$`]|"\$(\{?@|.*\[@\])', trap["action"])
    return bool(action_may_be_several_words or re.search(r"[$`]|(?i:debug|return)", trap["signals"]))
