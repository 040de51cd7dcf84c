"""The job's own Horovod and MPI: do they see the ranks that were planned, and were they built for this?"""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.relevance import doubt_about
from launchcheck.model.enums import Device
from launchcheck.model.measurements import Membership
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.trial import RankResult, Trial
from launchcheck.model.words import numbered
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, Impact, diagnosis, incomplete
from launchcheck.rules.software.builds import rebuild_command
from launchcheck.rules.stage_check import stage_check


def checks(case: Case) -> Iterator[Check]:
    program = case.plan.program
    unused = "not used by the job"
    if case.plan.task_of:
        unused = "starting MPI inside a task would keep the job from starting it"
    elif case.plan.forks_in_place_of_launcher:
        unused = "the launcher outside cannot start the probe in a container that is so fenced off"
    other_framework = program and program.imports_any(("horovod",)) and not program.imports_any(("horovod.torch",))
    yield stage_check(
        case, Stage.HOROVOD, _horovod_detail, "only horovod.torch can be checked" if other_framework else unused
    )
    yield stage_check(case, Stage.MPI, _mpi_detail, unused)


def _horovod_detail(trial: Trial) -> str:
    seen = trial.ranks[0].horovod
    build = f"{seen.version} built with {', '.join(seen.built_with)}" if seen else ""
    return f"{build}; asynchronous all-reduces and an optimizer step verified"


def _mpi_detail(trial: Trial) -> str:
    seen = trial.ranks[0].mpi
    return f"mpi4py on {seen.version if seen else 'MPI'}; values verified"


def findings(case: Case) -> Iterator[Diagnosis]:
    trial = case.trial
    if trial is None:
        return
    if case.plan.launcher_argv:
        yield from _misplaced(case, trial, Stage.HOROVOD, "Horovod", "HOROVOD_WITH_MPI=1 " + rebuild_command("horovod"))
        yield from _misplaced(
            case, trial, Stage.MPI, "mpi4py", "pip install --force-reinstall --no-cache-dir --no-binary mpi4py mpi4py"
        )
    horovod = next((rank.horovod for rank in trial.ranks if rank.horovod), None)
    if horovod and case.device == Device.CUDA and "nccl" not in horovod.built_with and len(case.plan.ranks) > 1:
        lines = [
            "Horovod was built without NCCL, so GPU tensors take a slower way",
            f"It was built with {', '.join(horovod.built_with)}.",
        ]
        fix = "HOROVOD_GPU_OPERATIONS=NCCL " + rebuild_command("horovod")
        yield diagnosis("horovod-build-missing", "horovod", OBSERVED, lines, fix, impact=Impact.HARMS)


def _disagreeing(case: Case, trial: Trial, stage: Stage) -> Iterator[tuple[RankResult, Membership]]:
    """The ranks to which Horovod or MPI gave another rank, size or local rank than the plan has."""
    for result in trial.ranks:
        seen = result.horovod if stage == Stage.HOROVOD else result.mpi
        if seen is None:
            continue
        planned = case.plan.ranks[min(result.rank, len(case.plan.ranks) - 1)]
        local_rank_differs = seen.local_rank not in (None, planned.local_rank)
        if seen.rank != result.rank or seen.size != len(trial.ranks) or local_rank_differs:
            yield result, seen


def _misplaced(case: Case, trial: Trial, stage: Stage, name: str, rebuild: str) -> Iterator[Diagnosis]:
    disagreeing = list(_disagreeing(case, trial, stage))
    if not disagreeing:
        return
    result, seen = disagreeing[-1]
    ranks = [result.rank for result, _ in disagreeing]
    if seen.size != 1 or len(trial.ranks) == 1:
        lines = [f"{name} numbers {numbered('rank', ranks)} otherwise than launchcheck planned"]
        yield incomplete(stage, lines, f"put launchcheck inside, as in: {case.plan.launcher} … launchcheck python …")
        return
    doubt = doubt_about(case, trial, stage, ranks)
    if case.plan.program and case.plan.program.names_its_task_number:
        doubt = doubt or "the program reads its task's number itself, and may be meant to work alone"
    local = "" if seen.local_rank is None else f", local rank {seen.local_rank}"
    lines = [
        f"{name} does not see {numbered('rank', ranks)} as {case.plan.launcher} started them",
        f"Rank {result.rank} of {len(trial.ranks)} finds itself rank {seen.rank} of {seen.size}{local}.",
        f"Each process would work alone. {name} ({seen.version}) is built for another MPI than this mpirun's.",
    ]
    fix = f"put the mpirun that {name} was built with first on PATH\n{rebuild}"
    yield diagnosis(
        "abi-mismatch", stage, OBSERVED, lines, fix, doubt=doubt, ranks=ranks, hosts=case.host_of(ranks), stage=stage
    )
