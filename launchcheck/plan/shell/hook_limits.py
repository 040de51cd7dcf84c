"""The commands that the hook gives way to. This mirrors hook/hook.bash, so that later launches can be named."""

import re
from collections.abc import Callable

_TAKES_WHAT_THE_HOOK_NEEDS = re.compile(
    r"^hash -p|^set (-\w*v|-o verbose|\+h|\+o hashall)|^ulimit (.*-\w*f|-\w*n \d{1,3}$)"
    r"|^(export -n|unset) (.* )?PATH$|^unset -f.*[$`]|^export .*SHELLOPTS|BASH_XTRACEFD"
    r"|^compgen -A ?function|^(declare|typeset) -F$"
)
_TRAP = re.compile(r"""(?:builtin |command |\\)?trap (?:-- )?(?P<action>'[^']*'|"[^"]*"|[^ ]*)(?P<signals>.*)""", re.DOTALL)  # fmt: skip
_KEEPS_THE_STATUS = re.compile(r"""\W(exit|return) *[;'"\n]""")


def ends_the_hook(command: str, function_text: Callable[[str], str]) -> bool:
    """`function_text` gives the body of the script's function of that name, or nothing."""
    if _TAKES_WHAT_THE_HOOK_NEEDS.search(command) or _may_trap_debug_or_return(command):
        return True
    trap = _TRAP.match(command)
    bodies = map(function_text, re.findall(r"\w+", trap["action"])) if trap else ()
    return bool(trap and _KEEPS_THE_STATUS.search("\n".join([trap["action"], *bodies, ""])))


def _may_trap_debug_or_return(command: str) -> bool:
    trap = _TRAP.match(command.replace('\\"', ""))
    if trap is None:
        return False
    action_may_be_several_words = re.match(r'[$`]|"\$(\{?@|.*\[@\])', trap["action"])
    return bool(action_may_be_several_words or re.search(r"[$`]|(?i:debug|return)", trap["signals"]))
