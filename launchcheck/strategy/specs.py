"""What each kind of trial is to do: its ranks, stages and devices."""

import re
import sys
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.group import (
    does_without_torch,
    in_place_of_torch_group,
    own_stack,
    why_no_other_collectives,
    why_no_torch_group,
)
from launchcheck.analysis.interfaces import probe_variables, working
from launchcheck.analysis.visibility import visible_gpus
from launchcheck.analysis.workers import probes_workers
from launchcheck.model.enums import Device, Level, Purpose
from launchcheck.model.evidence import Evidence
from launchcheck.model.plan import UNKNOWN, Plan, Rank
from launchcheck.model.program import JAX_USERS, Import, Program, ProgramKind
from launchcheck.model.stages import Stage
from launchcheck.model.trial import ProbeConfig, TrialSpec

_PATIENCE_WITH_A_DEAD_LINK_S = {Device.CPU: 12.0, Device.CUDA: 25.0}
_MOST_WORKERS_ON_CPU = 8
_LOGS = re.compile("DEBUG|FILE|TIMELINE|_LOG")  # the probe keeps a log of its own
_WEEK_S = 7 * 24 * 3600.0


def should_ask_the_driver(case: Case) -> bool:
    """Whether NVML and CUDA_VISIBLE_DEVICES leave open which GPUs CUDA will show. Asking can take seconds."""
    if case.device != Device.CUDA or case.request.inventory:
        return False
    odd_host = any(
        not node.gpus or any(gpu.health.fabric not in (None, "up") for gpu in node.gpus) for node, _ in case.hosts
    )
    return odd_host or not all(
        assignment.visible.plain for assignments in case.assignments.values() for assignment in assignments
    )


def _config(case: Case, program: Program, stages: tuple[Stage, ...], ranks: tuple[Rank, ...]) -> ProbeConfig:
    required = [package for package in ("torch", "horovod", "mpi4py", "jax") if case.plan.uses(package)]
    return ProbeConfig(
        stages=stages,
        ranks=ranks,
        size=len(ranks),
        device=case.probe_device,
        required=tuple(required),
        imports=program.imports,
        extensions=_extensions(case, program),
        search_path=program.search_path,
        gpu_memory_bytes=case.request.gpu_memory_bytes,
        thorough=case.request.level == Level.FULL,
        times_collectives=case.request.level == Level.FULL or bool(case.plan.cluster_hosts),
        needs_matmul=bool(case.plan.cluster_hosts),
        burn_s=case.request.burn_s,
    )


def _one_process_a_host(case: Case) -> tuple[Rank, ...]:
    """One process on each host that has an agent, with the variables of that host's first rank but for its number."""
    here = case.evidence.nodes[0].host
    firsts = {node.host: ranks[0] for node, ranks in case.hosts} if case.plan.host_env else {here: case.plan.ranks[0]}
    return tuple(
        Rank(
            number,
            0,
            host,
            {name: value for name, value in first.env.items() if not re.search("RANK|PROCID|LOCALID", name)},
        )
        for number, (host, first) in enumerate(firsts.items())
    )


def _interpreter(plan: Plan, program: Program) -> tuple[str, ...]:
    """Another host looks the word up on the PATH that the launcher gives it."""
    return (
        (program.python_word, *program.interpreter[1:])
        if plan.host_env and program.python_word
        else program.interpreter
    )


def inspection(case: Case, program: Program) -> TrialSpec:
    """A quick look at the job's interpreter that imports nothing of the job's."""
    # A container may have been given libcuda without NVML.
    live_gpus = (case.device == Device.CUDA and not case.request.inventory) or case.plan.is_inside_a_container
    stages = (Stage.START, Stage.PACKAGES, Stage.DRIVER) if live_gpus else (Stage.START, Stage.PACKAGES)
    config = _config(case, program, stages, _one_process_a_host(case))
    unread = (
        program.kind == ProgramKind.SCRIPT
        and program.name.endswith(".py")
        and not (program.source_read or program.unread_because)
    )
    config = replace(
        config,
        script=program.name if unread else None,
        list_devices=case.request.level == Level.STATIC or should_ask_the_driver(case),
    )
    return TrialSpec(Purpose.INSPECT, config, _interpreter(case.plan, program), wrappers=case.plan.wrappers)


def import_trial(case: Case, program: Program) -> TrialSpec:
    stages = (Stage.START, *(() if does_without_torch(case.plan) else (Stage.IMPORT,)), Stage.EXTENSIONS)
    return TrialSpec(
        Purpose.INSPECT,
        _config(case, program, stages, _one_process_a_host(case)),
        _interpreter(case.plan, program),
        wrappers=case.plan.wrappers,
    )


def rehearsal(case: Case, program: Program) -> TrialSpec:
    config = replace(_config(case, program, (), case.plan.ranks), steps=case.request.rehearse_steps)
    return TrialSpec(Purpose.REHEARSAL, config, program.interpreter, case.plan.rehearsal_argv)


def _extensions(case: Case, program: Program) -> tuple[Import, ...]:
    """The job's sure imports that hold CUDA code, link torch or were compiled on site. Horovod and JAX have stages of their own."""
    names = {
        package.name
        for package in case.packages
        if any(package.built_on_site or each.gpu_code or each.cuda or each.links_torch for each in package.libraries)
    } - {"horovod", *JAX_USERS}
    return tuple(
        each
        for each in program.imports
        if each.certain and (each.module if each.file else each.module.partition(".")[0]) in names
    )


def job_trial(evidence: Evidence) -> TrialSpec:
    case, program = Case(evidence), evidence.plan.program or Program(ProgramKind.OTHER, "")
    plan, ranks, purpose = case.plan, case.plan.ranks, Purpose.JOB
    if not program.interpreter:  # any Python can show that the launcher starts its ranks
        config = replace(_config(case, program, (Stage.START,), ranks), ordinals=(0,) * len(ranks))
        return TrialSpec(purpose, config, (sys.executable, "-I"), plan.launcher_argv, plan.wrappers)
    ordinals, shared = _ordinals(case)
    if workers := _worker_count(case, program):
        ordinals, shared, purpose = list(range(workers)), False, Purpose.SPAWN
        ranks = tuple(Rank(ordinal, ordinal, ranks[0].host) for ordinal in ordinals)
    config = replace(
        _config(case, program, _job_stages(case, len(ranks), shared), ranks),
        ordinals=tuple(ordinals),
        program_variables={
            name: value for name, value in program.variables.items() if value != UNKNOWN and not _LOGS.search(name)
        },
        backend="gloo" if case.torch_backend == "gloo" else "",
        task_variables=plan.task_variables,
        jax=program.jax if _jax_processes_are_all_here(case, program) else None,
        timed_stack=in_place_of_torch_group(plan),
    )
    spec = TrialSpec(purpose, config, _interpreter(plan, program), plan.launcher_argv, plan.wrappers)
    is_the_whole_job = len(case.hosts) >= len(plan.hosts) and (evidence.copies > 1 or not plan.task_of)
    return _with_network(case, spec) if is_the_whole_job else spec


def _jax_processes_are_all_here(case: Case, program: Program) -> bool:
    """Otherwise other commands start the rest, and the probe tries this one's devices alone."""
    is_alone = len(case.plan.ranks) == 1 and case.plan.traits.is_plain_python and not case.plan.task_of
    return case.is_a_jax_job and program.jax is not None and not is_alone


def _job_stages(case: Case, size: int, gpus_are_shared: bool) -> tuple[Stage, ...]:
    """NCCL refuses two ranks on one GPU, and Horovod may use it."""
    has_torch_group = not why_no_torch_group(case.plan) and not (gpus_are_shared and case.torch_backend == "nccl")

    def is_wanted(stage: Stage) -> bool:
        if stage.info.needs_gpu and case.probe_device != Device.CUDA:
            return False
        if stage.info.package == "torch" and does_without_torch(case.plan):
            return stage.info.without_torch_too
        is_alone = size == 1
        if stage == Stage.SPEED and is_alone and case.probe_device == Device.CPU:
            return False
        if stage == Stage.COLLECTIVES and (is_alone or why_no_other_collectives(case.plan, case.request.level)):
            return False
        if stage.info.needs_torch_group:
            return has_torch_group
        if stage == Stage.HOROVOD and gpus_are_shared:
            return False
        return stage.info.in_every_job or stage in own_stack(case.plan)

    return tuple(filter(is_wanted, Stage))


def _ordinals(case: Case) -> tuple[list[int], bool]:
    """Each rank's cuda:N, and whether some ranks share a GPU."""
    plan, ordinals, used = case.plan, {}, []
    for assignment in (each for on_host in case.assignments.values() for each in on_host):
        visible = assignment.visible.gpus
        if case.own_visible not in (None, UNKNOWN):
            visible = visible_gpus(assignment.node, case.own_visible).gpus
        # A rank with no GPU of its own gets here only as a warning: its program may well share them out.
        ordinals[assignment.rank.rank] = ordinal = assignment.ordinal % (len(visible) or 1)
        if visible:
            used.append((assignment.node.host, visible[ordinal].index))
    may_share = plan.binds_gpus or plan.env.get("NCCL_MULTI_RANK_GPU_ENABLE") == "1" or case.probe_device == Device.CPU
    shared = len(set(used)) < len(used) and not may_share
    return [ordinals[rank.rank] if rank.rank in ordinals else case.ordinal(rank) for rank in plan.ranks], shared


def _worker_count(case: Case, program: Program) -> int:
    """How many ranks stand for the workers that one process is seen to start. 0 for none."""
    if program.workers is None or not probes_workers(case):
        return 0
    if case.probe_device == Device.CPU:
        return min(program.workers.most or 0, _MOST_WORKERS_ON_CPU)
    gpus = min((len(assignments[0].visible.gpus) for assignments in case.assignments.values()), default=0)
    number = min(gpus, program.workers.most or gpus)
    return number if number > 1 else 0


def _with_network(case: Case, spec: TrialSpec) -> TrialSpec:
    first, survey = spec.config.ranks[0].host, case.evidence.survey
    several_hosts = len(case.plan.hosts) > 1
    has_a_dead_link = bool(survey and any(not miss.instead for miss in survey.misses))
    # Where a cause can be sought afterwards, a silent group is not waited for until the deadline.
    patience_s = None
    if has_a_dead_link:
        patience_s = _PATIENCE_WITH_A_DEAD_LINK_S[case.probe_device]
    elif several_hosts or (case.probe_device == Device.CUDA and spec.config.size > 1):
        patience_s = _WEEK_S  # the clock cuts it to a share of the time
    return replace(
        spec,
        host_variables=probe_variables(case),
        store_address=working(case).get(first, (None, first))[1] if several_hosts else None,
        patience_s=patience_s,
        doubts_launcher=has_a_dead_link,
    )
