"""The program that each rank runs, and its interpreter."""

import difflib
import os
from collections.abc import Sequence

from launchcheck.model.plan import Mistake, Program
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.interpreter import is_python, read_python_command, script_python, shebang


def find_program(argv: Sequence[str], launch: Launch, context: Context) -> Program | None:
    """Adds to `launch.mistakes` what is missing."""
    if launch.program_at >= len(argv):
        launch.mistakes.append(Mistake("program-not-found", f"{launch.launcher} is given no program", "name one"))
        return None
    word = argv[launch.program_at]
    if launch.python is not None:
        return _python_program("module" if launch.program_is_module else "script", word, launch.python, launch, context)
    # MPI also looks in the working directory.
    path = context.which(word) or (context.which("./" + word) if launch.launcher_argv else None)
    if path is None:
        launch.mistakes.append(missing_command(word, context))
    if is_python(word):
        command = read_python_command(argv, launch.program_at + 1)
        return _python_program(command.kind, command.target, (path, *command.flags) if path else (), launch, context)
    python = script_python(path, context) if path else ()
    if path and python:
        return _python_program("script", path, python, launch, context)
    return Program("other", word, launch.own_python)


def _python_program(kind: str, target: str, python: tuple[str, ...], launch: Launch, context: Context) -> Program:
    if python and context.which(python[0]) is None:
        launch.mistakes.append(missing_command(python[0], context))
        python = ()
    if kind != "script":
        return (
            Program("code", "", python, context.cwd) if kind == "stdin" else Program(kind, target, python, context.cwd)
        )
    path = context.path(target)
    if not os.path.exists(path):
        launch.mistakes.append(Mistake("program-not-found", f"{target} does not exist", _nearest(target, context)))
    folder = path if os.path.isdir(path) else os.path.dirname(os.path.realpath(path))
    return Program("script", path, python, folder)


def missing_command(word: str, context: Context) -> Mistake:
    if os.path.isfile(context.path(word)):
        runner = "python " if word.endswith(".py") or any(map(is_python, shebang(context.path(word)))) else ""
        fix = f"{runner}{word}" if runner else f"chmod +x {word}" if "/" in word else f"./{word}"
        return Mistake("program-not-found", f"{word} is not an executable command", fix)
    if "/" in word:
        return Mistake("program-not-found", f"{word} does not exist", _nearest(word, context))
    return Mistake(
        "program-not-found", f"{word} is not on PATH", "activate the job's environment, or give the full path"
    )


def _nearest(name: str, context: Context) -> str:
    folder, base = os.path.split(name)
    try:
        close = difflib.get_close_matches(base, os.listdir(context.path(folder))[:5000], n=1)
    except OSError:
        close = []
    return (
        f"did you mean {os.path.join(folder, close[0])}?"
        if close
        else f"correct the path; it is read from {context.cwd}"
    )
