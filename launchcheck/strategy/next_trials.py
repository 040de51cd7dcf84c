"""Decides from the evidence so far what to try next. A pure function."""

import re
import sys
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.group import in_place_of_torch_group, own_stack, why_no_torch_group
from launchcheck.analysis.interfaces import probe_variables, working
from launchcheck.analysis.rehearsal import is_due
from launchcheck.analysis.visibility import visible_gpus
from launchcheck.analysis.workers import probes_workers
from launchcheck.model.enums import Device, Level, Purpose
from launchcheck.model.evidence import Evidence
from launchcheck.model.node import ABSENT
from launchcheck.model.plan import UNKNOWN, Plan, Rank
from launchcheck.model.program import Import, Program, ProgramKind
from launchcheck.model.stages import Stage
from launchcheck.model.trial import ProbeConfig, TrialSpec
from launchcheck.rules.judge import stopping_codes
from launchcheck.strategy.isolation import isolating_trials

_PATIENCE_AFTER_A_MISS_S = {"cpu": 12.0, "cuda": 25.0}
_MOST_WORKERS_ON_CPU = 8
_LOGS = re.compile("DEBUG|FILE|TIMELINE|_LOG")  # the probe keeps a log of its own
_WEEK_S = 7 * 24 * 3600.0
_SAME_ELSEWHERE = {"network-interface", "data-path-missing"}  # perhaps: the culprit is known once all hosts are asked
_DRIVER_KNOWS = {"no-visible-gpu", "device-ordinal-out-of-range", "driver-library-mismatch", "fabric-manager-down"}


def next_trials(evidence: Evidence, with_ranks: bool = True) -> list[TrialSpec]:
    """Without ranks, for one of several copies in a job, it stops after the inspection."""
    program, request = evidence.plan.program, evidence.request
    if program is None or not _can_start(evidence):
        return []
    case = Case(evidence)
    if case.trial:
        may_isolate = with_ranks and (evidence.plan.remote or not case.trial.finished)
        specs = isolating_trials(case, job_trial(evidence)) if may_isolate else []
        return specs or ([_rehearsal(case, program)] if is_due(case) and not stopping_codes(evidence) else [])
    if with_ranks and len(case.hosts) < len(evidence.plan.hosts) and not request.inventory:
        return []
    errors = stopping_codes(evidence)
    if program.interpreter and not evidence.trials:
        return [_inspection(case, program)] if _may_go_on(case, errors) else []
    if not program.interpreter and any(node.path_state(sys.executable) in ABSENT for node in evidence.nodes):
        return []
    if request.level != Level.STATIC and not errors:
        return [job_trial(evidence)] if with_ranks else []
    # No rank will load torch. One process does, so that all that is wrong with the software is told at once.
    once = len(evidence.trials) == 1 and evidence.trials[0].finished and not errors & _DRIVER_KNOWS
    return [_loading(case, program)] if once else []


def needs_agents(evidence: Evidence, is_a_task: bool) -> bool:
    """Copies inside a job must meet even to say that one of them has a mistake."""
    plan = evidence.plan
    if evidence.request.level == Level.PLAN:
        return False
    may_have_peers = is_a_task or (plan.group and plan.group.most_hosts > 1)
    return bool(may_have_peers or next_trials(evidence) or (plan.remote and wants_survey(evidence)))


def wants_survey(evidence: Evidence) -> bool:
    """Also when Slurm has started no step: a host that is down may be why."""
    plan = evidence.plan
    if evidence.request.inventory or plan.unnamed_hosts:
        return False
    can_start = _can_start(replace(evidence, plan=replace(plan, static_because=None)))
    return can_start and _may_go_on(Case(evidence), stopping_codes(evidence) - _SAME_ELSEWHERE)


def _may_go_on(case: Case, errors: set[str]) -> bool:
    """An error ends the check, unless it rests on a reading of the GPUs that the driver can confirm or refute."""
    return not errors or (errors <= _DRIVER_KNOWS and _worth_asking(case))


def may_probe(evidence: Evidence) -> bool:
    return _can_start(evidence) and not stopping_codes(evidence)


def _can_start(evidence: Evidence) -> bool:
    plan = evidence.plan
    if (
        evidence.request.level == Level.PLAN
        or evidence.request.passed_before
        or evidence.interrupted
        or evidence.absences
    ):
        return False
    if plan.program is None or not plan.ranks:
        return False
    missing = any(mistake.code == "program-not-found" for mistake in plan.mistakes)
    return not (missing or plan.not_understood or plan.static_because or plan.container)


def _worth_asking(case: Case) -> bool:
    if case.device != Device.CUDA or case.request.inventory:
        return False
    odd_host = any(
        not node.gpus or any(gpu.health.fabric not in (None, "up") for gpu in node.gpus) for node, _ in case.hosts
    )
    return odd_host or not all(
        assignment.visible.plain for assignments in case.assignments.values() for assignment in assignments
    )


def _config(case: Case, program: Program, stages: tuple[Stage, ...], ranks: tuple[Rank, ...]) -> ProbeConfig:
    required = [package for package in ("torch", "horovod", "mpi4py") if case.plan.uses(package)]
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
    )


def _not_a_rank(case: Case) -> tuple[Rank, ...]:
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


def _inspection(case: Case, program: Program) -> TrialSpec:
    """A quick look at the job's interpreter that imports nothing of the job's."""
    live_gpus = case.device == Device.CUDA and not case.request.inventory
    stages = (Stage.START, Stage.PACKAGES, Stage.DRIVER) if live_gpus else (Stage.START, Stage.PACKAGES)
    config = _config(case, program, stages, _not_a_rank(case))
    unread = (
        program.kind == ProgramKind.SCRIPT
        and program.name.endswith(".py")
        and not (program.source_read or program.unread_because)
    )
    config = replace(
        config,
        script=program.name if unread else None,
        list_devices=case.request.level == Level.STATIC or _worth_asking(case),
    )
    return TrialSpec(Purpose.INSPECT, config, _interpreter(case.plan, program), wrappers=case.plan.wrappers)


def _loading(case: Case, program: Program) -> TrialSpec:
    return TrialSpec(
        Purpose.INSPECT,
        _config(case, program, (Stage.START, Stage.IMPORT, Stage.EXTENSIONS), _not_a_rank(case)),
        _interpreter(case.plan, program),
        wrappers=case.plan.wrappers,
    )


def _rehearsal(case: Case, program: Program) -> TrialSpec:
    config = replace(_config(case, program, (), case.plan.ranks), steps=case.request.rehearse_steps)
    return TrialSpec(Purpose.REHEARSAL, config, program.interpreter, case.plan.rehearsal_argv)


def _extensions(case: Case, program: Program) -> tuple[Import, ...]:
    """The job's sure imports that hold CUDA code, link torch or were compiled on site. Horovod has a stage of its own."""
    names = {
        package.name
        for package in case.packages
        if any(package.built_on_site or each.gpu_code or each.cuda or each.links_torch for each in package.libraries)
    } - {"horovod"}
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
        _config(case, program, _job_stages(case, shared), ranks),
        ordinals=tuple(ordinals),
        program_variables={
            name: value for name, value in program.variables.items() if value != UNKNOWN and not _LOGS.search(name)
        },
        backend="gloo" if case.torch_backend == "gloo" else "",
        task_variables=plan.task_variables,
        timed_stack=in_place_of_torch_group(plan),
    )
    spec = TrialSpec(purpose, config, _interpreter(plan, program), plan.launcher_argv, plan.wrappers)
    return (
        spec if evidence.copies > 1 or plan.task_of or len(plan.hosts) > len(case.hosts) else _with_network(case, spec)
    )


def _job_stages(case: Case, gpus_are_shared: bool) -> tuple[Stage, ...]:
    """NCCL refuses two ranks on one GPU, and Horovod may use it."""
    has_torch_group = not why_no_torch_group(case.plan) and not (gpus_are_shared and case.torch_backend == "nccl")

    def is_wanted(stage: Stage) -> bool:
        if stage.info.needs_gpu and case.probe_device != Device.CUDA:
            return False
        if stage.info.needs_torch_group:
            return has_torch_group
        if stage == Stage.HOROVOD and gpus_are_shared:
            return False
        return stage.info.in_every_job or stage in own_stack(case.plan)

    return tuple(filter(is_wanted, Stage))


def _ordinals(case: Case) -> tuple[list[int], bool]:
    """Each rank's cuda:N, and whether some ranks share a GPU."""
    plan, ordinals, gpus = case.plan, {}, []
    for assignment in (each for assignments in case.assignments.values() for each in assignments):
        is_own = case.own_visible is not None and case.own_visible != UNKNOWN
        visible = visible_gpus(assignment.node, case.own_visible).gpus if is_own else assignment.visible.gpus
        # A rank with no GPU of its own gets here only as a warning: its program may well share them out.
        ordinals[assignment.rank.rank] = ordinal = assignment.ordinal % (len(visible) or 1)
        gpus += [(assignment.node.host, gpu.index) for gpu in visible[ordinal : ordinal + 1]]
    may_share = plan.binds_gpus or plan.env.get("NCCL_MULTI_RANK_GPU_ENABLE") == "1" or case.probe_device == Device.CPU
    shared = len(set(gpus)) < len(gpus) and not may_share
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
    """Where a cause can be sought afterwards, a silent group is not waited for until the deadline."""
    first, survey = spec.config.ranks[0].host, case.evidence.survey
    several_hosts = len(case.plan.hosts) > 1
    missed = bool(survey and any(not miss.instead for miss in survey.misses))
    can_isolate = several_hosts or (case.probe_device == Device.CUDA and spec.config.size > 1)
    return replace(
        spec,
        host_variables=probe_variables(case),
        store_address=working(case).get(first, (None, first))[1] if several_hosts else None,
        patience_s=_PATIENCE_AFTER_A_MISS_S[case.probe_device] if missed else _WEEK_S if can_isolate else None,
        doubts_launcher=missed,
    )
