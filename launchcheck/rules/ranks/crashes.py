"""Ranks that raised, exited or were killed, and launchers that gave up."""

import re
import signal
from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.culprits import is_jobs_fault, last_words, root_causes, stack_lines, tail
from launchcheck.analysis.relevance import doubt_about
from launchcheck.catalog.instructions import instruction_set, is_deliberate_trap
from launchcheck.logs.classify import known_fault
from launchcheck.model.enums import Purpose
from launchcheck.model.report import Check
from launchcheck.model.stages import GROUP_STAGES, Stage
from launchcheck.model.trial import FailureKind, RankResult, Trial
from launchcheck.model.words import count, ending, host_ranges, numbered
from launchcheck.rules.diagnosis import (
    OBSERVED,
    Diagnosis,
    diagnosis,
    incomplete,
)
from launchcheck.rules.memory import limits
from launchcheck.rules.stage_check import stage_check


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
        yield _launcher_ended(case, trial, trial.exit_status)


def _other_layout(trial: Trial) -> str | None:
    """A host that was not planned has no copy of the probe."""
    lacks_probe = not trial.finished and re.search(r"can't open file .*launchcheck_probe/start\.py", trial.output)
    return trial.misplaced or ("it starts a rank on another host" if lacks_probe else None)


def _code(case: Case, rank: RankResult, trial: Trial) -> str:
    failure = rank.failure
    if failure and failure.kind == FailureKind.VALUE:
        return "event-sync-failed" if failure.out_of_order else (rank.stage or Stage.START).info.wrong_value_code
    if rank.exit_status == -signal.SIGKILL and trial.oom_kills:
        return "host-out-of-memory"
    if rank.exit_status == -signal.SIGBUS and any(
        rank.host in each.hosts for each in limits.suspects(case) if each.code == "shm-too-small"
    ):
        return "shm-too-small"
    if rank.exit_status == -signal.SIGILL and not is_deliberate_trap(_instruction(rank)):
        return "cpu-instruction-unsupported"
    known = _known(rank) if is_jobs_fault(rank) else None
    if known and known[0] == "device-ordinal-out-of-range" and rank.device:
        return "kernel-wrong"  # the device exists: it is a kernel library that is confused
    return known[0] if known else "import-failed" if failure and failure.kind == FailureKind.IMPORT else "rank-crashed"


def _instruction(rank: RankResult) -> bytes:
    return bytes.fromhex(rank.trap.code) if rank.trap and re.fullmatch("([0-9a-f]{2})*", rank.trap.code) else b""


def _known(rank: RankResult) -> tuple[str, str] | None:
    return known_fault(last_words(rank)) or known_fault(rank.output)


def _broken_ranks(case: Case, trial: Trial, code: str, ranks: list[RankResult]) -> Diagnosis:
    first = next((rank for rank in ranks if rank.failure and rank.failure.suspects), ranks[0])
    stage, failure = first.stage or Stage.START, first.failure
    culprits = _culprits(case, trial, ranks)
    hosts = case.host_of(culprits or [rank.rank for rank in ranks])
    who = f"{numbered('rank', culprits) if culprits else 'the job'} on {host_ranges(hosts)}"
    if failure is None:
        how = ending(first.exit_status or 0)
        lines = [
            f"{who} {how.replace('was', 'were') if len(culprits) > 1 else how} in stage {stage}",
            *tail(first.output),
        ]
    else:
        said = last_words(first) if failure.kind == FailureKind.EXCEPTION else failure.message
        verb = "failed the value check of stage" if failure.kind == FailureKind.VALUE else "failed in stage"
        lines = [f"{who} {verb} {stage}", *(line[:300] for line in said.splitlines()[:4] if line.strip())]
    if first.trap and code == "cpu-instruction-unsupported":
        name = instruction_set(_instruction(first))
        what = f"an instruction of {name}" if name else "an instruction"
        lines.insert(
            1,
            f"{first.trap.library or 'Generated code'} holds {what} ({_instruction(first)[:6].hex(' ')}) that this CPU lacks.",
        )
    known = _known(first)
    if known and not any(known[1][:200] in line for line in lines):
        lines.append("| " + known[1][:300])
    if failure is None or failure.kind != FailureKind.VALUE:
        lines += stack_lines(first)
    fix = None
    if code == "import-failed" and case.plan.program and case.plan.program.interpreter:
        fix = f"install or repair the package for {case.plan.program.interpreter[0]}, or activate the job's environment"
    doubt = doubt_about(case, trial, stage, [rank.rank for rank in ranks])
    if case.request.inventory and (failure is None or re.search("libcuda|libnvidia", failure.message)):
        doubt = "it was tried on this host, not on the inventory's"
    if not is_jobs_fault(first):
        doubt = "this is no error of CUDA, NCCL, Gloo, MPI or Horovod, so it may be launchcheck's own"
        fix = "if the stack holds none of your code, report it with the file from --output report.json"
    check = stage.info.check
    return diagnosis(code, check, OBSERVED, lines, fix, doubt=doubt, ranks=culprits, hosts=hosts, stage=stage)


def _culprits(case: Case, trial: Trial, ranks: list[RankResult]) -> list[int]:
    if trial.purpose == Purpose.INSPECT:
        hosts = {rank.host for rank in ranks}
        return [rank.rank for rank in case.plan.ranks if rank.host in hosts]
    failures = [rank.failure for rank in ranks if rank.failure and rank.failure.kind == FailureKind.VALUE]
    suspects = {suspect for failure in failures for suspect in failure.suspects}
    if suspects and ranks[0].stage in GROUP_STAGES:
        return sorted(suspects)
    return [rank.rank for rank in ranks]


def _launcher_ended(case: Case, trial: Trial, exit_status: int) -> Diagnosis:
    output = "\n".join([trial.output, *(rank.output for rank in trial.ranks)])
    started = any(rank.stage for rank in trial.ranks)
    if not case.plan.launcher_argv or (not started and "launchcheck's probe" in output):
        lines = [f"the probe {ending(exit_status)} before its ranks finished", *tail(output)]
        return incomplete("ranks", lines, "run the check again")
    known = known_fault(output)
    code = known[0] if known else "rank-crashed" if started else "launcher-failed"
    blamed = [int(rank) for rank in re.findall(r"noticed that process rank (\d+)", output)]
    when = "before its ranks finished" if started else "before it started a rank"
    quoted = ["| " + known[1][:300]] if known else tail(output, 12)
    lines = [f"{case.plan.launcher} {ending(exit_status)} {when}", *quoted]
    stage = next((rank.stage for rank in trial.ranks if rank.stage and not rank.finished), None)
    doubt = doubt_about(case, trial, stage or Stage.START, blamed) if stage or case.plan.left_out else None
    return diagnosis(code, "ranks", OBSERVED, lines, doubt=doubt, ranks=blamed, hosts=case.host_of(blamed), stage=stage)
