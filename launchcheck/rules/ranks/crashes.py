"""Ranks that raised, exited or were killed."""

import re
import signal
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.analysis.culprits import (
    exception_text,
    fault_of,
    in_words,
    is_jobs_fault,
    root_causes,
    stack_lines,
    tail,
)
from launchcheck.analysis.relevance import doubt_about
from launchcheck.catalog.instructions import instruction_set, is_deliberate_trap
from launchcheck.model.enums import Purpose
from launchcheck.model.report import Check
from launchcheck.model.stages import GROUP_STAGES, Stage
from launchcheck.model.trial import FailureKind, RankResult, Trial
from launchcheck.model.words import count, ending, host_ranges, numbered
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, diagnosis, incomplete
from launchcheck.rules.logs.fixes import fix_for_words
from launchcheck.rules.memory import limits
from launchcheck.rules.ranks.launcher_exit import launcher_gave_up
from launchcheck.rules.stage_check import stage_check

# The GPU's context, --gpu-memory and NCCL's buffers.
_TAKE_WHAT_THE_JOB_TAKES = (Stage.DEVICE, Stage.MEMORY, Stage.RENDEZVOUS)


def checks(case: Case) -> Iterator[Check]:
    yield stage_check(
        case, Stage.START, lambda trial: f"{count(len(trial.ranks), 'rank')} in Python {trial.ranks[0].python}"
    )


def findings(case: Case) -> Iterator[Diagnosis]:
    trial = case.evidence.decisive_trial
    if trial is None:
        return
    if how := _other_layout(trial):
        lines = [f"{case.plan.launcher} lays the ranks out otherwise than launchcheck planned: {how}"]
        yield incomplete("ranks", lines, f"put launchcheck inside, as in: {case.plan.launcher} … launchcheck python …")
        return
    groups: dict[tuple[str, Stage | None], list[RankResult]] = {}
    for rank in root_causes(trial):
        groups.setdefault((_code(case, rank, trial), rank.stage), []).append(rank)
    for (code, _), ranks in groups.items():
        yield _broken_ranks(case, trial, code, ranks)
    if not groups and not trial.finished and trial.exit_status is not None:
        yield launcher_gave_up(case, trial, trial.exit_status)


def _other_layout(trial: Trial) -> str | None:
    """A host that was not planned has no copy of the probe."""
    lacks_probe = not trial.finished and re.search(r"can't open file .*launchcheck_probe/start\.py", trial.output)
    return trial.misplaced or ("it starts a rank on another host" if lacks_probe else None)


def _code(case: Case, rank: RankResult, trial: Trial) -> str:
    failure = rank.failure
    if failure and failure.kind == FailureKind.VALUE:
        return "event-sync-failed" if failure.out_of_order else (rank.stage or Stage.START).info.wrong_value_code
    if code := _code_by_signal(case, rank, trial):
        return code
    if is_jobs_fault(rank) and (known := fault_of(rank)):
        if known.code == "device-ordinal-out-of-range" and rank.device:
            return "kernel-wrong"  # the device exists: it is a kernel library that is confused
        return known.code
    return "import-failed" if failure and failure.kind == FailureKind.IMPORT else "rank-crashed"


def _code_by_signal(case: Case, rank: RankResult, trial: Trial) -> str | None:
    if rank.exit_status == -signal.SIGKILL and trial.oom_kills:
        return "host-out-of-memory"
    if rank.exit_status == -signal.SIGBUS and any(
        rank.host in risk.hosts for risk in limits.risks(case) if risk.code == "shm-too-small"
    ):
        return "shm-too-small"
    if rank.exit_status == -signal.SIGILL and not is_deliberate_trap(_instruction(rank)):
        return "cpu-instruction-unsupported"
    return None


def _instruction(rank: RankResult) -> bytes:
    return bytes.fromhex(rank.trap.code) if rank.trap and re.fullmatch("([0-9a-f]{2})*", rank.trap.code) else b""


def _broken_ranks(case: Case, trial: Trial, code: str, ranks: list[RankResult]) -> Diagnosis:
    """One finding for ranks that broke alike. One of them is shown."""
    shown = next((rank for rank in ranks if rank.failure and rank.failure.suspects), ranks[0])
    stage, numbers = shown.stage or Stage.START, [rank.rank for rank in ranks]
    culprits = _culprits(case, trial, ranks)
    hosts = case.host_of(culprits or numbers)
    lines = [_headline(trial, shown, culprits, hosts), _illegal_instruction(shown, code), *_what_it_said(shown)]
    known = fault_of(shown)
    if known and not any(known.line[:200] in line for line in lines if line):
        lines.append("| " + known.line[:300])
    if shown.failure is None or shown.failure.kind != FailureKind.VALUE:
        lines += stack_lines(shown)
    fix, doubt = _fix(case, shown, code), _doubt(case, trial, shown, code, numbers)
    return diagnosis(
        code, stage.info.check, OBSERVED, lines, fix, doubt=doubt, ranks=culprits, hosts=hosts, stage=stage
    )


def _headline(trial: Trial, shown: RankResult, culprits: Sequence[int], hosts: Sequence[str]) -> str:
    who = f"{numbered('rank', culprits) if culprits else 'the job'} on {host_ranges(hosts)}"
    stage = in_words(trial, shown.stage or Stage.START)
    if shown.failure is None:
        how = ending(shown.exit_status or 0)
        return f"{who} {how.replace('was', 'were') if len(culprits) > 1 else how} in {stage}"
    if shown.failure.kind == FailureKind.VALUE:
        return f"{who} failed the value check of {stage}"
    return f"{who} failed in {stage}"


def _illegal_instruction(rank: RankResult, code: str) -> str | None:
    if rank.trap is None or code != "cpu-instruction-unsupported":
        return None
    instruction = _instruction(rank)
    name = instruction_set(instruction)
    what = f"an instruction of {name}" if name else "an instruction"
    return f"{rank.trap.library or 'Generated code'} holds {what} ({instruction[:6].hex(' ')}) that this CPU lacks."


def _what_it_said(rank: RankResult) -> list[str]:
    if rank.failure is None:
        return tail(rank.output)
    said = exception_text(rank) if rank.failure.kind == FailureKind.EXCEPTION else rank.failure.message
    return [line[:300] for line in said.splitlines()[:4] if line.strip()]


def _fix(case: Case, shown: RankResult, code: str) -> str | None:
    if not is_jobs_fault(shown):
        return "if the stack holds none of your code, report it with the file from --output report.json"
    program = case.plan.program
    if code == "import-failed" and program and program.interpreter:
        return f"install or repair the package for {program.interpreter[0]}, or activate the job's environment"
    return fix_for_words(code, exception_text(shown))


def _doubt(case: Case, trial: Trial, shown: RankResult, code: str, ranks: Sequence[int]) -> str | None:
    if not is_jobs_fault(shown):
        return "this is no error of CUDA, NCCL, Gloo, MPI or Horovod, so it may be launchcheck's own"
    if case.request.inventory and (shown.failure is None or re.search("libcuda|libnvidia", shown.failure.message)):
        return "it was tried on this host, not on the inventory's"
    if code == "gpu-out-of-memory" and shown.stage not in _TAKE_WHAT_THE_JOB_TAKES:
        return "the job may need less memory than the probe's own tensors and libraries"
    return doubt_about(case, trial, shown.stage or Stage.START, ranks)


def _culprits(case: Case, trial: Trial, ranks: list[RankResult]) -> list[int]:
    if trial.purpose == Purpose.INSPECT:
        hosts = {rank.host for rank in ranks}
        return [rank.rank for rank in case.plan.ranks if rank.host in hosts]
    failures = [rank.failure for rank in ranks if rank.failure and rank.failure.kind == FailureKind.VALUE]
    wrong_senders = {sender for failure in failures for sender in failure.suspects}
    if wrong_senders and ranks[0].stage in GROUP_STAGES:
        return sorted(wrong_senders)
    return [rank.rank for rank in ranks]
