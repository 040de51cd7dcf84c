"""Parallel sizes and batch sizes, against the number of ranks and against each other."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from launchcheck.analysis import parallel_sizes as tables
from launchcheck.analysis.case import Case
from launchcheck.analysis.group import group_size
from launchcheck.analysis.uses import uses_of
from launchcheck.model.enums import CheckStatus
from launchcheck.model.program import Program, Use, UseKind
from launchcheck.model.questions import Setting
from launchcheck.model.report import Check
from launchcheck.model.words import count, listed
from launchcheck.rules.diagnosis import CERTAIN, Diagnosis, diagnosis
from launchcheck.rules.program.source import doubt_of, source_of

_SPLITS_THE_MODEL = re.compile(r".*(parallel|_stages).*|[tpmsc]p(_size)?")


class _Framework(NamedTuple):
    name: str
    table: tables.Table
    settings: dict[str, Setting]  # by the table's names

    @property
    def sizes(self) -> dict[str, int]:
        """A switch, or a value that is no number, counts as 0."""
        return {
            name: _number(each)
            for name, each in self.settings.items()
            if _number(each) or "pipeline" in name or not each.value
        }


def _number(setting: Setting) -> int:
    return int(setting.value) if re.fullmatch("-?[0-9]{1,9}", setting.value) else 0


def _frameworks(case: Case, program: Program) -> Iterator[_Framework]:
    """Each is known by the names of its settings."""
    plain = {each.name: each for each in program.settings if "." not in each.name or each.name.startswith("deepspeed.")}
    degrees = {each.name.rpartition(".")[2]: each for each in program.settings}
    if {tables.TENSOR, tables.PIPELINE, tables.CONTEXT} & plain.keys() or {
        "num_layers",
        "global_batch_size",
    } <= plain.keys():
        if _are_known(plain):
            yield _Framework("Megatron", tables.megatron, plain)
    elif set(tables.DEGREES) & degrees.keys():
        if _are_known(degrees):
            yield _Framework("torchtitan", tables.torchtitan, degrees)
    elif any(name.startswith("deepspeed.") for name in plain) and not _splits_the_model(program):
        has_a_trainer = program.setting("deepspeed") and "per_device_train_batch_size" in plain
        yield _Framework("DeepSpeed", tables.trainer_with_deepspeed if has_a_trainer else tables.deepspeed, plain)


def _are_known(settings: dict[str, Setting]) -> bool:
    sizes = [each for name, each in settings.items() if name.endswith(("parallel_size", "parallel_degree"))]
    return all(map(_number, sizes))


def _splits_the_model(program: Program) -> bool:
    """DeepSpeed then counts fewer ranks than the job has."""
    splits = any(_SPLITS_THE_MODEL.fullmatch(each.name) and each.value not in ("0", "1") for each in program.settings)
    return splits or program.imports_any(("deepspeed.pipe", "megatron"))


def _ranks(case: Case) -> int | None:
    """None where the program may start more by itself, or its group has other ranks than the command starts."""
    plan = case.plan
    if group_size(plan) not in (None, plan.world_size):
        return None
    is_whole = len(plan.ranks) == plan.world_size and not (plan.task_of and case.evidence.copies == 1)
    is_alone = plan.traits.is_plain_python and not plan.task_of
    return (
        plan.world_size if is_whole and not (is_alone or plan.ray or (plan.program and plan.program.workers)) else None
    )


def checks(case: Case) -> Iterator[Check]:
    program, ranks = case.plan.program, _ranks(case)
    if program is None or ranks is None:
        return
    names = [f"{each.name}'s sizes" for each in _frameworks(case, program)] + ["the mesh"] * bool(
        uses_of(program, UseKind.MESH)
    )
    if names:
        yield Check("sizes", CheckStatus.PASS, f"{listed(names)}, against {count(ranks, 'rank')}")


def findings(case: Case) -> Iterator[Diagnosis]:
    program, ranks = case.plan.program, _ranks(case)
    if program is None or ranks is None:
        return
    for framework in _frameworks(case, program):
        if misfit := next(framework.table(framework.sizes, ranks), None):
            yield _does_not_fit(framework, misfit, ranks)
    for use in uses_of(program, UseKind.MESH)[:1]:
        yield from _mesh(case, use, ranks)


def _does_not_fit(framework: _Framework, misfit: tables.Misfit, ranks: int) -> Diagnosis:
    given = [str(framework.settings[name]) for name in misfit.names if name in framework.settings]
    changes = tables.sizes_that_work(framework.table, framework.sizes, ranks) or {}
    words = [
        framework.settings[name].with_value(value) for name, value in changes.items() if name in framework.settings
    ]
    fix = (" " if all(word.startswith("--") for word in words) else ", and ").join(words)
    doubt = f"the program is not seen to hand them to {framework.name} as they are"
    return diagnosis("parallel-config", "sizes", CERTAIN, [f"{listed(given)}: {misfit.message}"], fix, doubt=doubt)


def _mesh(case: Case, use: Use, ranks: int) -> Iterator[Diagnosis]:
    """Source: torch/distributed/device_mesh.py of 2.13."""
    shape = [int(each) for each in use.value.split()]
    if math.prod(shape) == ranks:
        return
    inner = math.gcd(shape[-1], ranks) if len(shape) > 1 else ranks
    fitting = (ranks // inner, *[1] * (len(shape) - 2), inner)[-len(shape) :]
    lines = [
        f"{use.place} makes a mesh of {' × '.join(map(str, shape))} ranks, and the job has {ranks}",
        source_of(use),
    ]
    doubt = None if math.prod(shape) > ranks else "the other ranks may be meant to stay outside it"
    if not use.certain or case.plan.layout_guessed:
        doubt = "the number of ranks is a guess" if use.certain else doubt_of(use)
    yield diagnosis("parallel-config", "sizes", CERTAIN, lines, f"give the mesh the shape {fitting}", doubt=doubt)
