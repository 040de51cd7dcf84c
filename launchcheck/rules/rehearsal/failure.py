"""A program that failed in its rehearsal: which rank failed first, and on which line."""

import re
from collections.abc import Sequence

from launchcheck.analysis.case import Case
from launchcheck.analysis.culprits import exception_text, tail
from launchcheck.analysis.rehearsal import FailedProcess, failed_processes
from launchcheck.logs.classify import known_fault
from launchcheck.model.measurements import Sighting, SightingKind
from launchcheck.model.trial import Trial
from launchcheck.model.words import ending, host_ranges
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, diagnosis
from launchcheck.rules.rehearsal.bad_inputs import CODE_OF_SIGHTING, bad_input

_NEED_DEBUGGING = ("rank-crashed", "illegal-memory-access", "device-side-assert")


def first_failure(case: Case, trial: Trial) -> Diagnosis:
    failed = failed_processes(trial)
    if not failed:
        return _command_failed(trial)
    rank, sighting = failed[0]
    error = (sighting and sighting.raised) or exception_text(rank)
    if sighting and _is_the_cause(sighting, error):
        alike = [(other.rank, seen) for other, seen in failed if seen and seen.kind == sighting.kind]
        return bad_input(case, alike, failed=True)
    if sighting and sighting.kind == SightingKind.EXIT and not _comes_from_a_worker(error):
        quoted = _printed_before_exit(trial) or [sighting.text]
        return _rank_failed(case, failed[0], "\n".join(quoted), quoted)
    return _rank_failed(case, failed[0], error, _lines_to_quote(error))


def _command_failed(trial: Trial) -> Diagnosis:
    """With no rank to blame, there is only the command's output to go by."""
    headline = f"in the rehearsal, the command {ending(trial.exit_status) if trial.exit_status else 'failed'}"
    if known := known_fault(trial.output, in_program=True):
        return diagnosis(known.code, "rehearsal", OBSERVED, [headline, "| " + known.line[:300]])
    fix = "run the command by itself, to see all of its output"
    return diagnosis("rank-crashed", "rehearsal", OBSERVED, [headline, *tail(trial.output, 12)], fix)


def _is_the_cause(sighting: Sighting, error: str) -> bool:
    """A huge tensor that did not fit is a matter of memory, and not of 32-bit indexes."""
    known = known_fault(error, in_program=True)
    if sighting.kind == SightingKind.SIZE and known and known.code.endswith("out-of-memory"):
        return False
    return sighting.kind in CODE_OF_SIGHTING


def _comes_from_a_worker(error: str) -> bool:
    """A data loader's worker sends its own traceback along."""
    return "Original Traceback" in error


def _lines_to_quote(error: str) -> list[str]:
    lines = error.strip().splitlines()
    if not _comes_from_a_worker(error):
        return lines[:3]
    program_frames = [line.strip() for line in lines if line.startswith('  File "') and "-packages" not in line]
    return [lines[0], *program_frames[-1:], lines[-1]]


def _printed_before_exit(trial: Trial) -> list[str]:
    """The last lines before the launcher's own complaints."""
    before = re.split(r"^.*(?:Traceback \(most|^[WE]\d{4} )", trial.output, maxsplit=1, flags=re.MULTILINE)[0]
    return before.strip().splitlines()[-3:]


def _rank_failed(case: Case, process: FailedProcess, error: str, quoted: Sequence[str]) -> Diagnosis:
    rank, sighting = process
    hosts = case.host_of([rank.rank])
    headline = f"rank {rank.rank} on {host_ranges(hosts)} failed first"
    place = rank.failure.place if rank.failure else None
    if sighting:
        headline, place = f"{headline}, in {sighting.operator}", sighting.place
    known = known_fault(error, in_program=True)
    code = known.code if known else "rank-crashed"
    lines = [headline, place, *("| " + line[:300] for line in quoted)]
    fix = "start from that line" if code in _NEED_DEBUGGING else None
    return diagnosis(code, "rehearsal", OBSERVED, lines, fix, ranks=[rank.rank], hosts=hosts)
