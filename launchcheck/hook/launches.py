"""Which of a script's commands are worth a check, and which checks have passed before."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from launchcheck.hook.scripts import bare_context
from launchcheck.model.evidence import Evidence
from launchcheck.model.plan import UNKNOWN, VISIBLE, ScriptRun
from launchcheck.model.program import GPU_FRAMEWORKS
from launchcheck.plan.command import make_plan
from launchcheck.plan.context import Context
from launchcheck.plan.shell.commands import Likeness, likeness
from launchcheck.plan.watched_files import FileSystemHangs, WatchedFiles
from launchcheck.plan.wrappers import unwrap
from launchcheck.program.reader import read_program

_BEARS_ON_THE_PROBE = re.compile(r"(CUDA|NCCL|GLOO|HOROVOD)_\w+|LD_LIBRARY_PATH|PYTHONPATH")


def is_a_helper(argv: Sequence[str], env: Mapping[str, str], cwd: str, deadline: float) -> bool:
    """Whether it has no launcher of ranks, and no program that imports a GPU framework."""
    files = WatchedFiles()
    try:
        return files.run(lambda: _is_a_helper(argv, replace(bare_context(env, cwd, deadline), files=files)))
    except FileSystemHangs:
        return False


def _is_a_helper(argv: Sequence[str], outer: Context) -> bool:
    context, inner = outer, argv
    while wrapper := unwrap(inner, context):
        inner, context = inner[wrapper.command_at :], wrapper.context
    found = likeness(inner, context)
    if found != Likeness.PYTHON:
        return found == Likeness.NONE
    if context.container:  # its program can be read only in there
        return False
    program = read_program(make_plan(argv, outer), outer.env, outer.cwd, outer.deadline, outer.files)
    return not (program and (program.workers or program.ray or program.imports_any(tuple(GPU_FRAMEWORKS))))


def is_the_planned_one(argv: Sequence[str], script: ScriptRun) -> bool:
    """Going by the words that reading the script could tell."""
    known = [word for word in script.planned_argv if UNKNOWN not in word and word != "exec"]
    remaining = iter(argv)
    return bool(known) and all(word in remaining for word in known)


def layout_of(evidence: Evidence) -> str:
    """The same for two launches that the probe could not tell apart."""
    plan, program = evidence.plan, evidence.plan.program
    parts = (
        plan.launcher,
        [(rank.host, rank.local_rank, plan.variable(rank, VISIBLE)) for rank in plan.ranks],
        sorted((name, value) for name, value in plan.env.items() if _BEARS_ON_THE_PROBE.fullmatch(name)),
        [word for word in (*plan.launcher_argv, *plan.wrappers) if "PORT" not in word],
        program and (program.interpreter, sorted(each.module for each in program.imports), program.variables),
        program and (program.group and program.group.backend, program.makes_no_group, program.stays_on_cpu),
        program and (program.workers, program.device_choice and program.device_choice.ordinals),
        evidence.request,
        (plan.container_run or plan.ray) and plan.argv,
    )
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
