"""Whether the real program can be rehearsed, and what it measured when it was."""

from collections.abc import Sequence
from typing import NamedTuple

from launchcheck.analysis.case import Case
from launchcheck.analysis.culprits import exception_text
from launchcheck.analysis.visibility import find_gpu
from launchcheck.logs.classify import is_follow_on
from launchcheck.model.enums import Purpose
from launchcheck.model.measurements import Sighting, SightingKind
from launchcheck.model.plan import UNKNOWN
from launchcheck.model.program import ProgramKind
from launchcheck.model.report import RehearsedRank
from launchcheck.model.trial import RankResult, Trial


def rehearsal_trial(case: Case) -> Trial | None:
    return next((trial for trial in case.evidence.trials if trial.purpose == Purpose.REHEARSAL), None)


def why_no_rehearsal(case: Case) -> str | None:
    plan, program = case.plan, case.plan.program
    if plan.task_of or case.evidence.copies > 1:
        return "inside a job, the program could not start its group a second time"
    if program is None or program.kind == ProgramKind.OTHER or not program.interpreter:
        return "the program is not Python"
    if plan.server or plan.ray:
        return "its workers cannot be rehearsed"
    if plan.container_run and (plan.container_run.in_each_task or plan.container_run.entry_point):
        return "the job's own containers would have to be started"
    if {"-I", "-E", "-S"} & set(program.interpreter):
        return "python -I, -E and -S load no hook"
    if plan.left_out or UNKNOWN in "".join(plan.rehearsal_argv):
        return f"the script would have to be run first; put launchcheck in front of {plan.script_line}"
    return None


def is_due(case: Case) -> bool:
    return bool(case.request.rehearse_steps and case.trial and not rehearsal_trial(case) and not why_no_rehearsal(case))


def measured(case: Case) -> list[RehearsedRank]:
    trial = rehearsal_trial(case)
    if trial is None:
        return []
    nodes = {node.host: node for node in case.evidence.nodes}
    rows = {}
    for rank in trial.ranks:
        if seen := rank.rehearsed:
            host = "".join(case.host_of([rank.rank]))
            node = nodes.get(host)
            gpu = find_gpu(node, rank.device) if node and rank.device else None
            rows[rank.rank] = RehearsedRank(
                rank.rank, host, seen.device, gpu.index if gpu else None, seen.steps, seen.step_s, seen.gpu_peak_bytes,
                seen.gpu_total_bytes, seen.host_peak_bytes, node.memory.room_bytes if node else None,
            )  # fmt: skip
    return list(rows.values())


def has_failed(trial: Trial) -> bool:
    if trial.exit_status is not None:
        return trial.exit_status != 0
    done = {rank.rank for rank in trial.ranks if rank.finished}
    return any(rank.failure and not rank.helper and rank.rank not in done for rank in trial.ranks)


class FailedProcess(NamedTuple):
    result: RankResult
    sighting: Sighting | None  # the one that it did not get past

    @property
    def time(self) -> float:
        if self.sighting:
            return self.sighting.time
        return self.result.failure.time if self.result.failure else 0

    @property
    def failed_by_itself(self) -> bool:
        """False for one that only found another gone, as a launcher or a peer does."""
        if self.sighting:
            return not is_follow_on(self.sighting.raised or "")
        return self.result.failure is not None and not is_follow_on(exception_text(self.result))


def failed_processes(trial: Trial) -> list[FailedProcess]:
    """The earliest first. A helper process counts only if no rank has an exception of its own."""
    processes = (FailedProcess(rank, _last_sighting(rank)) for rank in trial.ranks)
    failed = [each for each in processes if each.failed_by_itself]
    ranks = [each for each in failed if not each.result.helper]
    if any(each.result.failure and "CalledProcessError" not in each.result.failure.type for each in ranks):
        failed = ranks
    return sorted(failed, key=lambda each: each.time)


def _last_sighting(rank: RankResult) -> Sighting | None:
    steps = rank.rehearsed.steps if rank.rehearsed else 0
    in_last_step = [each for each in rank.sightings if each.steps == steps]
    if rank.failure is None:
        if in_last_step and (in_last_step[-1].raised or in_last_step[-1].kind != SightingKind.EMPTY):
            return in_last_step[-1]
        return None
    if cause := _cause_of(rank.failure.message, in_last_step, rank.sightings):
        return cause
    return None if steps else next((each for each in in_last_step if each.kind == SightingKind.EMPTY), None)


def _cause_of(message: str, in_last_step: Sequence[Sighting], every: Sequence[Sighting]) -> Sighting | None:
    for each in reversed(in_last_step):
        if each.raised and each.raised.partition(": ")[2][:80] in message:
            return each
    if "CUDA" not in message:
        return None
    # CUDA reports a kernel's fault later, so the cause may be a bad input that raised nothing at the time.
    return next(
        (
            each
            for each in reversed(every)
            if not each.raised and each.kind in (SightingKind.INDEX, SightingKind.DTYPE, SightingKind.SIZE)
        ),
        None,
    )
