"""What the container's options keep from the job: GPUs, variables and files."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.gpu_expectation import is_shut_off_from_gpus
from launchcheck.analysis.uses import uses_of
from launchcheck.model.container import Container, Runtime, Unmounted
from launchcheck.model.enums import Device
from launchcheck.model.plan import VISIBLE, Plan
from launchcheck.model.program import DEVICE_KINDS, GPU_FRAMEWORKS, Program
from launchcheck.model.words import count, listed
from launchcheck.rules.devices.phrases import RUN_ON_CPU
from launchcheck.rules.diagnosis import CERTAIN, Diagnosis, Impact, diagnosis

_SAYS_WHICH_RANK = re.compile(r"(\w+_)?RANK|SLURM_PROCID")


def findings(case: Case) -> Iterator[Diagnosis]:
    container = case.plan.container_run
    if container:
        yield from _without_gpus(case, container)
        yield from _lost_variables(case, container)


def with_option(plan: Plan, container: Container, words: str) -> str:
    """The job's command with these words of shell text after the runtime's name, where it can be found there."""
    argv, size = plan.argv, len(container.command)
    at = next((at + size for at in range(len(argv)) if argv[at : at + size] == container.command), None)
    if at is None or plan.script_line:
        return f"add {words} to {' '.join(container.command)}"
    return f"{shlex.join(argv[:at])} {words} {shlex.join(argv[at:])}"


def _without_gpus(case: Case, container: Container) -> Iterator[Diagnosis]:
    visit, program = case.evidence.visit, case.plan.program
    if not (visit and visit.gpus_outside and program and is_shut_off_from_gpus(case.evidence)):
        return
    if case.request.device != Device.AUTO or case.plan.gpu_flag or case.leaves_gpus_alone:
        return
    if not (case.plan.uses("torch") or program.imports_any(tuple(GPU_FRAMEWORKS))):
        return
    given = container.gpu_option
    lines = [
        f"the job's container has none of the host's {count(visit.gpus_outside, 'GPU')}",
        f"{given} has not brought the driver's libraries into it."
        if given
        else "Nothing in the command asks for them.",
    ]
    has_asked_libcuda = any(rank.packages for rank in case.evidence.results())
    doubt = None if has_asked_libcuda and _needs_a_gpu(program) else "the program may be able to run on the CPU"
    fixes = [gpu_fix(case.plan, container), RUN_ON_CPU]
    yield diagnosis("no-visible-gpu", "container", CERTAIN, lines, fixes, doubt=doubt, hosts=case.plan.hosts)


def gpu_fix(plan: Plan, container: Container) -> str:
    if container.runtime == Runtime.PYXIS:
        return "export NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility"
    if container.gpu_option == container.gpu_fix:
        return f"ask the administrator why {container.name} does not find the driver's libraries"
    return with_option(plan, container, container.gpu_fix)


def _needs_a_gpu(program: Program) -> bool:
    picks = uses_of(program, *DEVICE_KINDS)
    if any(use.guarded for use in program.uses):
        return False
    return program.needs_a_gpu_a_rank or any(use.certain for use in picks)


def _lost_variables(case: Case, container: Container) -> Iterator[Diagnosis]:
    lost = [name for name in container.lost_variables if _is_missed(case, container, name)]
    if not lost:
        return
    lines = [
        f"{listed(lost)} {'does' if len(lost) == 1 else 'do'} not reach the program in its container",
        "It sees the GPUs that the variable would hide." if VISIBLE in lost else None,
        "Each task would take itself for the only one." if any(map(_SAYS_WHICH_RANK.fullmatch, lost)) else None,
    ]
    options = " ".join(map(container.variable_fix.format, lost))
    fixes = [
        f"add {options}, where each task expands it"
        if container.in_each_task
        else with_option(case.plan, container, options)
    ]
    if container.runtime == Runtime.APPTAINER:
        fixes.append("leave out --cleanenv, or the --containall or --compat that implies it")
    yield diagnosis("variable-not-forwarded", "container", CERTAIN, lines, fixes, impact=Impact.HARMS)


def _is_missed(case: Case, container: Container, name: str) -> bool:
    plan = case.plan
    if name == VISIBLE:  # --gpus may do its work
        return case.device == Device.CUDA and container.gpus is None
    if not (name.startswith("MASTER_") or _SAYS_WHICH_RANK.fullmatch(name)):
        return True
    # A launcher inside sets these itself.
    is_one_of_several = bool(plan.task_of) or (container.in_each_task and len(plan.ranks) > 1)
    sets_them = bool(plan.ranks) and any(map(_SAYS_WHICH_RANK.fullmatch, plan.ranks[0].env))
    return is_one_of_several and not sets_them


def with_mount_fix(found: Diagnosis, case: Case) -> Diagnosis:
    """For a file that is missing inside the container, and is there outside."""
    visit, container = case.evidence.visit, case.plan.container_run
    missing = next((each for each in visit.unmounted if each.inside == found.path), None) if visit else None
    if container is None or missing is None:
        return found
    detail = f"The host has {missing.outside}, but that is not mounted in the container."
    return replace(
        found,
        details=(*found.details, detail),
        fixes=(with_option(case.plan, container, _mount(case, container, missing)),),
    )


def _mount(case: Case, container: Container, missing: Unmounted) -> str:
    outside, inside = os.path.dirname(missing.outside), os.path.dirname(missing.inside)
    if missing.outside == missing.inside:
        return container.mount_fix.format(shlex.quote(outside), shlex.quote(inside))
    # The path is relative, so the job is meant to start in the folder that it was typed in.
    folder = shlex.quote(missing.outside.removesuffix("/" + os.path.relpath(missing.inside, case.evidence.cwd)))
    return f"{container.mount_fix.format(folder, folder)} {container.folder_fix.format(folder)}"
