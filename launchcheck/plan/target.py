"""The program that each rank runs, and its interpreter."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from launchcheck.model.plan import UNKNOWN, Mistake
from launchcheck.model.program import SURROUNDINGS, Program, ProgramKind
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.interpreter import is_python, read_python_command, script_python, shebang


def find_program(argv: Sequence[str], launch: Launch, context: Context) -> Program | None:
    """Adds to `launch.mistakes` what is missing."""
    if not (context.container or UNKNOWN in context.cwd or "\0" in context.cwd):
        # A shell keeps the name of a link that it went through. To Python, `..` is the parent of the link's target.
        context = replace(context, cwd=context.files.realpath(context.cwd))
    program = _find_program(argv, launch, context)
    surroundings = {name: value for name, value in context.env.items() if SURROUNDINGS.fullmatch(name)}
    return program and replace(program, cwd=context.cwd, surroundings=surroundings)


def _find_program(argv: Sequence[str], launch: Launch, context: Context) -> Program | None:
    if launch.program_at >= len(argv):
        launch.mistakes.append(
            Mistake(
                "launcher-failed",
                f"{launch.launcher} is given no program",
                "name one; an option whose value is empty may have taken its name",
                certain=UNKNOWN not in "".join(argv[-2:]),
            )
        )
        return None
    word = argv[launch.program_at]
    if launch.python is not None:
        python = launch.python or (("python",) if context.opaque else ())
        if word.startswith("-"):  # the launcher hands it to Python, which takes it for an option
            launch.not_understood.append(word)
            return Program(ProgramKind.UNSEEN, word, python)
        program = _python_program("module" if launch.program_is_module else "script", word, python, launch, context)
        arguments = argv[launch.program_at + 1 :] if launch.arguments is None else launch.arguments
        return replace(program, arguments=tuple(arguments), rank_flags=launch.rank_flags)
    # A launcher also looks in the working directory.
    path = context.which(word) or (context.which("./" + word) if context.depth > 1 and not context.opaque else None)
    if path is None:
        launch.mistakes += missing_command(word, context)
    if is_python(word):
        return _after_python(argv, path, launch, context)
    python = script_python(path, context) if path else ()
    program = (
        _python_program("script", path, python, launch, context)
        if path and python
        else Program(ProgramKind.OTHER, word)
    )
    return replace(program, arguments=tuple(argv[launch.program_at + 1 :]))


def _after_python(argv: Sequence[str], path: str | None, launch: Launch, context: Context) -> Program:
    """The program of `python …`. `path` is where that interpreter was found."""
    word = argv[launch.program_at]
    command = read_python_command(argv, launch.program_at + 1)
    found = path or (word if context.opaque else None)
    python = (found, *command.flags) if found else ()
    flags = argv[launch.program_at + 1 : command.arguments_at - 1]
    # -x skips the source's first line, and -i goes on after an error, so the source does not tell what happens.
    if any(re.fullmatch(r"-[bBdEIOqsSuv]*[ix]\w*", flag) for flag in flags):
        return Program(ProgramKind.UNSEEN, command.target, python, python_word=word)
    program = _python_program(command.kind, command.target, python, launch, context)
    return replace(program, python_word=word, arguments=tuple(argv[command.arguments_at :]))


def _python_program(kind: str, target: str, python: tuple[str, ...], launch: Launch, context: Context) -> Program:
    missing = missing_command(python[0], context) if python and context.which(python[0]) is None else []
    launch.mistakes += missing
    python = () if missing else python
    is_written = kind == "script" and (context.is_written(target) or context.is_a_descriptor(target))
    if context.container or is_written or UNKNOWN in context.path(target):
        return Program(ProgramKind.UNSEEN, target, python)
    if kind == "stdin":
        return Program(ProgramKind.CODE, "", python, context.cwd)
    if kind != "script":
        return Program(ProgramKind(kind), target, python, context.cwd)
    path = context.path(target)
    if not context.files.exists(path):
        if any(context.files.isfile(str(parent)) for parent in PurePosixPath(path).parents):
            return Program(ProgramKind.UNSEEN, target, python)  # Python can run a folder inside a zip file
        fix = _nearest(target, context)
        certain = not (context.left_out or context.may_be_only_on_the_jobs_hosts(path))
        launch.mistakes.append(Mistake("program-not-found", f"{target} does not exist", fix, certain, path=path))
    folder = path if context.files.isdir(path) else os.path.dirname(context.files.realpath(path))
    return Program(ProgramKind.SCRIPT, path, python, folder)


def missing_command(word: str, context: Context) -> list[Mistake]:
    """Empty where the job's PATH or files are not the ones that are seen here."""
    is_written = context.is_written(word)
    if context.container or is_written or UNKNOWN in context.path(word) or (context.opaque and "/" not in word):
        return []
    if context.files.isfile(context.path(word)):
        message, fix = "is not an executable command", _way_to_run(word, context)
    elif "/" in word:
        message, fix = "does not exist", _nearest(word, context)
    else:
        message, fix = "is not on PATH", "activate the job's environment, or give the full path"
    certain = not (context.is_on_a_host_to_come or context.left_out)
    return [Mistake("program-not-found", f"{word} {message}", fix, certain)]


def _way_to_run(name: str, context: Context) -> str:
    if name.endswith(".py") or any(map(is_python, shebang(context.path(name), context))):
        return f"python {name}"
    return f"chmod +x {name}" if "/" in name else f"./{name}"


def misplaced_options(argv: Sequence[str], launch: Launch, program: Program | None, context: Context) -> list[Mistake]:
    """The launcher's options that stand after the program's name, where the program gets them, unless it knows them."""

    def names(words: Sequence[str]) -> dict[str, str]:
        return {
            word.partition("=")[0][2:].replace("_", "-"): word.partition("=")[0]
            for word in words
            if word.startswith("--")
        }

    before, after = names(argv[: launch.program_at]), names(argv[launch.program_at + 1 :])
    late = [after[name] for name in launch.own_options if name in after and name not in before]
    source = ""
    if late and program and program.kind == ProgramKind.SCRIPT:
        source = os.fsdecode(context.files.beginning(program.name, 2**20))
    return [
        Mistake(
            "misplaced-option",
            f"{flag} comes after {argv[launch.program_at]}, so {launch.launcher} does not see it",
            f"move {flag} in front of {argv[launch.program_at]}",
            certain=False,
        )
        for flag in late
        if f"'{flag}'" not in source and f'"{flag}"' not in source
    ]


def _nearest(name: str, context: Context) -> str:
    import difflib

    folder, base = os.path.split(name)
    close = difflib.get_close_matches(base, context.files.names_in(context.path(folder))[:5000], n=1)
    return (
        f"did you mean {os.path.join(folder, close[0])}?"
        if close
        else f"correct the path; it is read from {context.cwd}"
    )
