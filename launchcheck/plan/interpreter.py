"""Finds the Python that a command would run, and what is installed in it, without running it."""

import glob
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from launchcheck.plan.context import Context

_PYTHON = re.compile(r"(python|pypy)(\d[\d.]*[a-z]?)?")
# pip and conda write this pair of lines where the interpreter's path would not fit in a #! line.
_TRAMPOLINE = re.compile(r"#!/bin/sh\s*\n'''exec' (.+?) \"\$0\" \"\$@\"")
_FLAGS_THAT_CHANGE_IMPORTS = "sSEIOBP"
_OPTIONS_THAT_CHANGE_IMPORTS = ("utf8", "int_max_str_digits", "pycache_prefix")
_KINDS = {"c": "code", "m": "module"}


def is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(word)))


@dataclass(frozen=True)
class PythonCommand:
    flags: tuple[str, ...]  # those that the probe's interpreter needs too
    kind: str  # script, module, code or stdin
    target: str
    arguments_at: int


def read_python_command(argv: Sequence[str], start: int) -> PythonCommand:
    """`start` is the index after the interpreter's name."""
    flags: list[str] = []
    at = start
    while at < len(argv) and argv[at].startswith("-") and argv[at] != "-":
        word = argv[at]
        at += 2 if word == "--check-hash-based-pycs" else 1
        if word == "--":
            break
        if word.startswith("--"):
            continue
        # In -uWignore, u is a plain flag, and W takes the rest of the word or else the next word.
        plain, *with_value = re.split("([cmWX])", word[1:], maxsplit=1)
        flags += ["-" + letter for letter in plain if letter in _FLAGS_THAT_CHANGE_IMPORTS]
        if not with_value:
            continue
        letter, value = with_value
        if not value:
            value, at = "".join(argv[at : at + 1]), at + 1
        if letter == "X" and value.partition("=")[0] in _OPTIONS_THAT_CHANGE_IMPORTS:
            flags.append("-X" + value)
        if letter in _KINDS:
            return PythonCommand(tuple(flags), _KINDS[letter], value, at)
    if at >= len(argv) or argv[at] == "-":
        return PythonCommand(tuple(flags), "stdin", "-", at + 1)
    return PythonCommand(tuple(flags), "script", argv[at], at + 1)


def shebang(path: str, context: Context) -> list[str]:
    """The command that an executable script hands itself to, with `env` looked through."""
    head = os.fsdecode(context.files.beginning(path, 4096))
    try:
        trampoline = _TRAMPOLINE.match(head)
        if trampoline:  # in a relocatable environment, only the shell can tell where its Python lies
            return [] if re.search("[$`~]", trampoline[1]) else shlex.split(trampoline[1])
    except ValueError:
        return []
    words = head[2:].partition("\n")[0].split() if head.startswith("#!") and "\0" not in head[:256] else []
    if words and os.path.basename(words[0]) == "env":
        return [word for word in words[1:] if word != "-S"]
    return words


def script_python(path: str, context: Context) -> tuple[str, ...]:
    words = shebang(path, context)
    if not words or not is_python(words[0]):
        return ()
    return (context.which(words[0]) or words[0], *read_python_command(words, 1).flags)


def launcher_python(word: str, context: Context) -> tuple[str, ...]:
    """The interpreter of an installed launcher. A shim (pyenv's, say) has the right `python` beside it."""
    path = context.which(word)
    if path is None:
        return ()
    beside = (context.which(os.path.join(os.path.dirname(path), name)) for name in ("python", "python3"))
    return script_python(path, context)[:1] or tuple(filter(None, beside))[:1]


def installed_file_has(python: Sequence[str], pattern: str, text: bytes, context: Context) -> bool | None:
    """None when no such file is found."""
    content = installed_file(python, pattern, context)
    return None if content is None else text in content


def installed_file(python: Sequence[str], pattern: str, context: Context) -> bytes | None:
    """A file of a package in that interpreter."""
    folders = [glob.escape(context.path(folder)) for folder in context.env.get("PYTHONPATH", "").split(":") if folder]
    if python:
        folders.append(glob.escape(os.path.dirname(os.path.dirname(python[0]))) + "/lib*/python3*/*-packages")
    for folder in folders:
        for path in context.files.matching(os.path.join(folder, pattern)):
            if content := context.files.beginning(path, 8 * 2**20):
                return content
    return None


def with_folder_on_the_python_path(context: Context, first: bool) -> dict[str, str]:
    """For a launcher that adds the working directory to PYTHONPATH."""
    earlier = context.env.get("PYTHONPATH")
    folders = [context.cwd, earlier] if first else [earlier, context.cwd]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
