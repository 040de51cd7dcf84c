"""`bash -c '…'` and shell scripts as the command."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from launchcheck.plan.context import Context
from launchcheck.plan.hosts import read_launcher_file
from launchcheck.plan.interpreter import shebang

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")


@dataclass(frozen=True)
class Script:
    name: str  # for messages
    text: str
    arguments: tuple[str, ...]  # from $0 on
    login: bool = False

    def replaying(self, setup: str) -> tuple[str, ...]:
        """Words that run `setup` with the script's own arguments, and then whatever words follow them."""
        if not setup and not self.login:
            return ()
        own = len(self.arguments) - 1
        text = (
            f'launchcheck_rest=("${{@:{own + 1}}}"); set -- "${{@:1:{own}}}"\n{setup}\nexec "${{launchcheck_rest[@]}}"'
        )
        return ("bash", "-lc" if self.login else "-c", text, *self.arguments)


def as_script(argv: Sequence[str], context: Context) -> Script | None:
    if os.path.basename(argv[0]) not in _SHELLS:
        path = context.which(argv[0])
        first_line = shebang(path) if path else []
        is_script = path and first_line and os.path.basename(first_line[0]) in _SHELLS
        # An installed command may be a shell script too, and is no job script.
        if (
            not path
            or not is_script
            or (os.path.basename(os.path.dirname(path)) in ("bin", "shims") and not path.endswith(".sh"))
        ):
            return None
        argv = [*first_line, path, *argv[1:]]
    at, flags = 1, ""
    while at < len(argv) and re.match(r"[-+].", argv[at]):
        flags += {"--login": "l"}.get(argv[at], "" if argv[at].startswith("--") else argv[at][1:])
        at += 2 if re.fullmatch(r"[-+]\w*[oO]", argv[at]) else 1
    if at >= len(argv):
        return None
    if "c" in flags:
        return Script(f"{os.path.basename(argv[0])} -c", argv[at], tuple(argv[at + 1 :]) or (argv[0],), "l" in flags)
    text = None if context.container else read_launcher_file(argv[at], context, missing_ok=True)
    return None if text is None else Script(os.path.basename(argv[at]), text, tuple(argv[at:]), "l" in flags)
