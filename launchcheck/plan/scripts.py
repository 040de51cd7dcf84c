"""`bash -c '…'` and shell scripts as the command."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from launchcheck.model.errors import InputError
from launchcheck.model.plan import Mistake
from launchcheck.plan.context import Context
from launchcheck.plan.hosts import read_launcher_file
from launchcheck.plan.interpreter import shebang
from launchcheck.plan.refusals import OnlyTheJobCanRead
from launchcheck.plan.wrappers import unwrap

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_LONG_FLAGS = {"--login": "l", "--norc": "", "--noprofile": ""}
# With these, bash does not read BASH_ENV, or hands the hook's option or trace on.
_UNFIT_FOR_THE_HOOK = {"POSIXLY_CORRECT", "SHELLOPTS", "BASH_XTRACEFD"}
_OPTIONS_UNFIT_FOR_THE_HOOK = {"posix", "privileged", "verbose", "allexport"}


@dataclass(frozen=True)
class Script:
    name: str  # for messages
    text: str
    arguments: tuple[str, ...]  # from $0 on
    login: bool = False
    shell: str = "sh"
    reads_bash_env: bool = False
    was_read: bool = True
    options: tuple[str, ...] = ()  # the shell's
    is_on_stdin: bool = False
    is_a_file: bool = False

    @property
    def is_bash(self) -> bool:
        return self.shell == "bash"

    def assumptions(self, left_out: str | None) -> list[str]:
        """`left_out` is an earlier command that was not run. It may rewrite the file, as `sed -i` does a template."""
        return [f"the job finds {self.name} as it is now"] if left_out and self.is_a_file else []


def is_shell(word: str) -> bool:
    return os.path.basename(word) in _SHELLS


def runs_a_script(argv: Sequence[str], context: Context) -> bool:
    """On this host, by itself or behind wrappers. The script is not read."""
    while wrapper := unwrap(argv, context):
        argv, context = argv[wrapper.command_at :], wrapper.context
    return not context.container and _with_its_shell(argv, context) is not None


def _with_its_shell(argv: Sequence[str], context: Context) -> Sequence[str] | None:
    if is_shell(argv[0]):
        return argv
    path = context.which(argv[0]) or ""
    first_line = shebang(path, context) if path else []
    # An installed command may be a shell script too, and is no job script.
    is_installed = os.path.basename(os.path.dirname(path)) in ("bin", "shims") and not path.endswith(".sh")
    return [*first_line, path, *argv[1:]] if first_line and is_shell(first_line[0]) and not is_installed else None


def as_script(command: Sequence[str], context: Context) -> Script | None:
    argv = _with_its_shell(command, context)
    if argv is None:
        return None
    shell, flags = os.path.basename(argv[0]), _read_flags(argv)
    is_plain = flags.are_plain and not _UNFIT_FOR_THE_HOOK & context.env.keys()
    script = Script(
        f"{shell}'s input",
        "",
        (argv[0],),
        login="l" in flags.letters,
        shell=shell,
        reads_bash_env=shell == "bash" and is_plain,
        was_read=False,
        options=tuple(argv[1 : flags.end]),
    )
    operands = argv[flags.end :]
    if not operands or "s" in flags.letters:
        return replace(script, is_on_stdin=True)
    if "c" in flags.letters:
        arguments = tuple(operands[1:]) or (argv[0],)
        return replace(script, name=f"{shell} -c", text=operands[0], arguments=arguments, was_read=True)
    return _from_file(script, operands, context, is_run="n" not in flags.letters)


class _Flags(NamedTuple):
    letters: str
    are_plain: bool  # none is known or suspected to upset the hook
    end: int  # the index of the first word that is no option


def _read_flags(argv: Sequence[str]) -> _Flags:
    at, letters, are_plain = 1, "", True
    while at < len(argv) and re.match(r"[-+].", argv[at]):
        word, at = argv[at], at + 1
        if word == "--":
            break
        if word.startswith("--"):
            letters += _LONG_FLAGS.get(word, "")
            are_plain &= word in _LONG_FLAGS
        else:
            letters += word[1:]
        if re.fullmatch(r"[-+]\w*[oO]", word):  # the next word names an option
            are_plain &= _OPTIONS_UNFIT_FOR_THE_HOOK.isdisjoint(argv[at : at + 1])
            at += 1
    return _Flags(letters, are_plain and set(letters) <= set("euxlcsoOEf"), at)


def _from_file(script: Script, operands: Sequence[str], context: Context, is_run: bool) -> Script:
    name = operands[0]
    path = name if context.files.exists(context.path(name)) else context.which(name) or name
    script = replace(script, name=os.path.basename(path), arguments=(path, *operands[1:]))
    try:
        text = read_launcher_file(path, context, code="program-not-found")
    except (OnlyTheJobCanRead, InputError):  # a file past the size limit may be an installer with its archive inside
        return script
    return replace(script, text=text or "", was_read=is_run, is_a_file=True)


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
