"""`bash -c '…'` and shell scripts as the command."""

import itertools
import os
import re
from collections.abc import Sequence

from launchcheck.model.plan import UNKNOWN, Mistake
from launchcheck.model.records import dataclass
from launchcheck.plan.context import Context, Refused
from launchcheck.plan.hosts import read_launcher_file
from launchcheck.plan.interpreter import is_python, shebang
from launchcheck.plan.launchers import recognise
from launchcheck.plan.wrappers import unwrap

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")


@dataclass(frozen=True)
class Script:
    name: str  # for messages
    text: str
    arguments: tuple[str, ...]  # from $0 on
    login: bool = False
    is_bash: bool = False

    def replaying(self, setup: str) -> tuple[str, ...]:
        """Words that run `setup` with the script's own arguments, and then whatever words follow them."""
        if not setup and not self.login:
            return ()
        own = len(self.arguments) - 1
        text = (
            f'launchcheck_rest=("${{@:{own + 1}}}"); set -- "${{@:1:{own}}}"\n{setup}\nexec "${{launchcheck_rest[@]}}"'
        )
        return ("bash", "-lc" if self.login else "-c", text, *self.arguments)


def is_shell(word: str) -> bool:
    return os.path.basename(word) in _SHELLS


def as_script(argv: Sequence[str], context: Context) -> Script | None:
    if argv[0] == "eval":
        return Script("eval", " ".join(argv[1:]), ("bash",))
    if not is_shell(argv[0]):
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
    is_bash = os.path.basename(argv[0]) == "bash"
    if "c" in flags:
        return Script(
            f"{os.path.basename(argv[0])} -c", argv[at], tuple(argv[at + 1 :]) or (argv[0],), "l" in flags, is_bash
        )
    path = argv[at] if os.path.exists(context.path(argv[at])) else context.which(argv[at]) or argv[at]
    try:
        return Script(
            os.path.basename(path),
            read_launcher_file(path, context) or "",
            (path, *argv[at + 1 :]),
            "l" in flags,
            is_bash,
        )
    except Refused as refusal:
        raise Refused(str(refusal), refusal.mistake.fix, "program-not-found") from refusal


def likeness(argv: Sequence[str], context: Context) -> int:
    """How much a line looks like the job: 3 with a launcher of ranks, 2 for srun with a script, 1 for other Python."""
    while wrapper := unwrap(argv, context):
        argv = argv[wrapper.command_at :]
    text, launch = " ".join(argv), recognise(argv, context)
    has_program = re.search(r"\.(py|sh)\b| -m | --module |\b(ba)?sh\b", text) or UNKNOWN in argv[-1]
    if (launch or argv[0] == "eval" or is_shell(argv[0])) and has_program:
        if (launch and launch[0].launcher != "srun") or re.search(
            r"torchrun|torch\.distributed\.|deepspeed |accelerate |horovodrun|mpirun", text
        ):
            return 3
        return 2 if launch and not re.search(r" (-n ?|--ntasks[= ])1 ", text) else 1
    return int(bool(launch) or (is_python(argv[0]) and "pip" not in argv[1:3]) or argv[0].endswith((".py", ".sh")))


def broken_continuations(script: Script) -> list[Mistake]:
    """A blank after the backslash, or a comment below it, ends the command there."""
    ends = re.finditer(r"^[^#\n]*\\([ \t]+(#.*)?$|\n[ \t]*#.*\n[ \t]*-)", script.text, re.MULTILINE)
    lines = [script.text.count("\n", 0, match.start()) + 1 for match in itertools.islice(ends, 3)]
    fix = "end the line with the backslash, and move the comment above the command"
    return [
        Mistake(
            "misplaced-option",
            f"{script.name}, line {line}: the command ends here, in spite of the backslash",
            fix,
            certain=False,
        )
        for line in lines
    ]


def dos_line_ends(script: Script) -> list[Mistake]:
    """The shell keeps the CR as part of a line's last word, which the parser here does not."""
    match = re.search(r"^[^#\n]*\r$", script.text, re.MULTILINE)
    if match is None:
        return []
    line = script.text.count("\n", 0, match.start()) + 1
    message = f"{script.name}, line {line}: it has a DOS line end, which the shell takes for part of the last word"
    return [Mistake("launcher-failed", message, f"dos2unix {script.name}", certain=False)]
