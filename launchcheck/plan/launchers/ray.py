"""ray job submit. Source: ray/dashboard/modules/job/cli.py of 2.61."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from launchcheck.model.plan import UNKNOWN, Mistake
from launchcheck.model.program import Program, ProgramKind
from launchcheck.model.ray_job import GpuDemand, RayJob
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.hosts import read_launcher_file
from launchcheck.plan.interpreter import is_python, launcher_python, read_python_command
from launchcheck.plan.options import Options, Parsed
from launchcheck.plan.settings_file import parse_settings

OPTIONS = Options(
    """
    --address= --job-id= --submission-id= --runtime-env= --runtime-env-json= --working-dir= --metadata-json=
    --entrypoint-num-cpus= --entrypoint-num-gpus= --entrypoint-memory= --entrypoint-resources=
    --entrypoint-label-selector= --no-wait --headers= --verify= --log-style= --log-color= --verbose|-v --help
    """,
    "pflag",
)
_LEAVE_THE_PYTHON = ("working_dir", "env_vars", "excludes", "config")


def read(argv: Sequence[str], start: int, context: Context, launch: Launch) -> None:
    options = OPTIONS.parse(argv, start + 1)
    launch.program_at = start
    launch.not_understood += options.unknown + [str(option) for option in options.every("help")]
    launch.own_python = launch.own_python or launcher_python(argv[0], context)
    runtime_env = _runtime_env(options, context)
    variables, others = runtime_env.get("env_vars"), [name for name in runtime_env if name not in _LEAVE_THE_PYTHON]
    folder = options.text("working-dir") or runtime_env.get("working_dir")
    launch.program = _program(argv[options.end :], folder if isinstance(folder, str) else "", context)
    if isinstance(folder, str) and not re.search(f"://|{UNKNOWN}|\\.zip$", folder) and not context.container:
        launch.mistakes += _missing_files(folder, launch.program, context)
    launch.ray = RayJob(
        options.text("address"),
        launch.own_python[:1],
        is_submitted=True,
        demand=_demand(options),
        client_options={each.name: each.value for each in options.every("headers", "verify")},
        variables={name: str(value) for name, value in variables.items()} if isinstance(variables, dict) else {},
        left_out=f"the {others[0]} of its runtime environment" if others else None,
    )


def _runtime_env(options: Parsed, context: Context) -> Mapping[str, Any]:
    name, text = options.text("runtime-env"), options.text("runtime-env-json")
    if name:
        text = read_launcher_file(name, context) or ""
    return parse_settings(text, name or "--runtime-env-json", "ray") if text.strip() else {}


def _demand(options: Parsed) -> GpuDemand | None:
    option = options.last("entrypoint-num-gpus")
    if option is None or not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6})?", option.value):
        return None
    return GpuDemand(float(option.value), str(option), int(float(option.value)), hosts=1)


def _missing_files(folder: str, program: Program, context: Context) -> Iterator[Mistake]:
    """The job starts in its copy of `folder`."""
    is_sure, path = not (context.left_out or context.written), os.path.join(context.path(folder), program.name)
    is_in_the_folder = program.kind == ProgramKind.UNSEEN and re.fullmatch(r"\w[\w/.-]*\.py", program.name)
    if not context.files.exists(context.path(folder)):
        yield Mistake("program-not-found", f"the working folder {folder} does not exist", "correct the path", is_sure)
    elif is_in_the_folder and not context.files.exists(path):
        message = f"{program.name} is not in {folder}, where the job starts"
        yield Mistake("program-not-found", message, "give its path from that folder", is_sure)


def _program(words: Sequence[str], folder: str, context: Context) -> Program:
    """It runs on the cluster. Only a file in the folder that is uploaded can be read here."""
    if not (words and is_python(words[0])):
        return Program(ProgramKind.UNSEEN, "".join(words[:1]), arguments=tuple(words[1:]))
    command = read_python_command(words, 1)
    program = Program(ProgramKind.UNSEEN, command.target, arguments=tuple(words[command.arguments_at :]))
    home = os.path.normpath(context.path(folder))
    path = os.path.join(home, command.target)
    if command.kind == "module":
        return replace(program, kind=ProgramKind.MODULE, search_path=home if folder else os.devnull, cwd=home)
    if command.kind == "script" and folder and not context.container and context.files.isfile(path):
        return replace(program, kind=ProgramKind.SCRIPT, name=path, search_path=os.path.dirname(path), cwd=home)
    return program
