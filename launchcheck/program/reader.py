"""Adds to a plan's program what its source shows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from launchcheck.model.files import HOST_FILES, Files
from launchcheck.model.jobs_own import JOBS_LOGS
from launchcheck.model.plan import Plan
from launchcheck.model.program import Import, Program, ProgramKind, Workers
from launchcheck.plan.launchers.table import output_paths
from launchcheck.program.gpu_or_cpu import merge_import, merge_uses
from launchcheck.program.import_path import ImportPath
from launchcheck.program.installed import other_python
from launchcheck.program.observer import Observer
from launchcheck.program.sources import OutOfTime, Source, Sources
from launchcheck.program.start_up import what_may_redirect_paths
from launchcheck.program.summary import summarize
from launchcheck.program.walk import Walk

_START_WORKERS = (
    "vllm",
    "sglang",
    "sglang_router",
    "verl",
    "ray",
    "lmdeploy",
    "openrlhf",
    "llamafactory",
    "axolotl",
    "torchtune",
    "lm_eval",
)


def read_program(
    plan: Plan, env: Mapping[str, str], cwd: str, deadline: float = float("inf"), files: Files = HOST_FILES
) -> Program | None:
    program = plan.program
    if program is None or program.kind in (ProgramKind.OTHER, ProgramKind.UNSEEN, ProgramKind.PACKAGED):
        return program
    try:
        return _read(plan, program, env, program.cwd or cwd, Sources(deadline, files))
    except OutOfTime:
        return replace(program, unread_because="the time ran out")
    except RecursionError:
        return replace(program, unread_because="it is nested too deeply")


def _entry(program: Program, sources: Sources, folders: Sequence[str]) -> tuple[Source | None, list[str]]:
    """The main file, and the packages that are imported before it."""
    if program.kind == ProgramKind.CODE:
        main = sources.of_text("-c", program.name) if program.name else None
        return main, []
    if program.kind == ProgramKind.SCRIPT:
        is_folder = sources.disk.isdir(program.name)
        return sources.of_file(os.path.join(program.name, "__main__.py") if is_folder else program.name), []
    parts = program.name.split(".")
    for part in parts:
        path, folders = sources.locate(part, folders)
    if folders:
        path, parts = sources.locate("__main__", folders)[0], [*parts, "__main__"]
    main = sources.of_file(path) if path else None
    return main, parts[:-1]


def _unread(program: Program) -> Program:
    """An installed module, or a file that could not be parsed."""
    is_module = program.kind == ProgramKind.MODULE
    is_a_server = is_module and program.name.partition(".")[0] in _START_WORKERS
    return replace(
        program,
        imports=(Import(program.name, certain=True),) if is_module else (),
        workers=Workers(program.name, "python -m", one_a_gpu=False) if is_a_server else None,
        arguments_unread="its source was not read" if program.arguments else None,
    )


def _launchers_outputs(plan: Plan, program: Program, cwd: str) -> list[str]:
    """The folders and files that the launcher makes before it starts the program."""
    argv = plan.script.planned_argv if plan.script else plan.argv
    return [os.path.join(cwd, path) for path in output_paths(argv[: len(argv) - len(program.arguments)])]


def _read(plan: Plan, program: Program, env: Mapping[str, str], cwd: str, sources: Sources) -> Program:
    variables = {**env, **plan.env, **(plan.ranks[0].env if plan.ranks else {})}
    main, packages = _entry(program, sources, ImportPath(program, variables, cwd, sources).in_front)
    if main is None:
        return _unread(program)

    logs = [os.path.join(cwd, variables[name]) for name in (*JOBS_LOGS, "NCCL_DEBUG_FILE") if variables.get(name)]
    made_beforehand = list(map(sources.disk.realpath, (*plan.written, *_launchers_outputs(plan, program, cwd), *logs)))

    def follow(has_gpus: bool) -> tuple[Walk, Observer]:
        walk = Walk(main, sources, ImportPath(program, variables, cwd, sources))
        walk.skips_asserts = "-O" in program.interpreter or bool(variables.get("PYTHONOPTIMIZE"))
        walk.observer = observer = Observer(walk, plan, program, env, cwd, has_gpus)
        # What comes before the launch may change the source itself.
        changes_source = any(path.endswith((".py", ".pth", ".so")) for path in plan.written)
        walk.files_gap = "what the script does first" if plan.left_out or changes_source else None
        walk.source_may_change = walk.files_gap is not None
        for path in made_beforehand:
            observer.paths.allow_missing(path)
        walk.run(packages)
        return walk, observer

    walk, observer = follow(has_gpus=True)
    # Whether the hosts have GPUs is not known yet, so both answers are followed.
    if observer.asked_for_gpus and not (walk.is_large_and_uncertain and not any(use.certain for use in walk.uses)):
        on_cpu, _ = follow(has_gpus=False)
        walk.uses = merge_uses(walk.uses, on_cpu.uses)
        walk.imports = {name: merge_import(each, on_cpu.imports.get(name)) for name, each in walk.imports.items()}
    walk.list_other_imports()
    program = summarize(program, walk, observer, sources)
    if variables.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0" and observer.paths.may_write:
        # One rank may write what another fails to read, and the next try then finds it.
        program = program.after_a_writer("an earlier try under --max-restarts")
    if (program.paths or program.outputs) and (hook := what_may_redirect_paths(program, cwd, sources)):
        program = program.with_paths_in_doubt(f"{hook}, which may change where a path leads")
    return replace(program, other_python=other_python(plan, program, walk.path, sources))
