"""What the real program did in its first steps."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.analysis.culprits import last_words, tail
from launchcheck.analysis.rehearsal import measured, rehearsal_trial, why_no_rehearsal
from launchcheck.logs.classify import is_follow_on, known_fault
from launchcheck.model.enums import CheckStatus, Device
from launchcheck.model.measurements import Sighting
from launchcheck.model.report import Check, RehearsedRank
from launchcheck.model.trial import RankResult, Trial
from launchcheck.model.words import count, ending, host_ranges, numbered, size
from launchcheck.rules.diagnosis import (
    OBSERVED,
    Diagnosis,
    Impact,
    diagnosis,
    incomplete,
)

_CODES = {
    "index": "index-out-of-range",
    "dtype": "dtype-mismatch",
    "size": "int32-overflow",
    "empty": "data-path-missing",
}
_NEARLY_FULL = 0.95
_MOST_RANKS_SHOWN = 8


def _describe(row: RehearsedRank) -> str:
    parts = [f"{row.device}" + (f" (GPU {row.gpu_index})" if row.gpu_index is not None else "")]
    for name, peak, total in (
        ("GPU", row.gpu_peak_bytes, row.gpu_total_bytes),
        ("host", row.host_peak_bytes, row.host_total_bytes),
    ):
        parts += [f"{name} memory {size(peak)}" + (f" of {size(total)}" if total else "")] if peak else []
    return f"rank {row.rank}: " + ", ".join(
        parts
        + [f"{row.step_s * 1000:.3g} ms a step" if row.step_s and row.step_s < 1 else f"{row.step_s:.3g} s a step"]
        if row.step_s
        else parts
    )


def checks(case: Case) -> Iterator[Check]:
    trial, rows = rehearsal_trial(case), measured(case)
    if not case.request.rehearse_steps:
        return
    if trial is None:
        reason = why_no_rehearsal(case) or (
            "no rank was started" if case.starts_ranks else "a static check starts no rank"
        )
        yield Check("rehearsal", CheckStatus.SKIPPED, reason, unfinished=case.starts_ranks)
    elif rows:
        blind = not all(rank.rehearsed.watched_operators for rank in trial.ranks if rank.rehearsed)
        headline = (
            count(min(row.steps for row in rows), "optimizer step")
            + "; a torch before 1.13 hides its operators" * blind
        )
        yield Check("rehearsal", CheckStatus.PASS, "\n".join([headline, *map(_describe, rows[:_MOST_RANKS_SHOWN])]))
    else:
        ended = trial.exit_status == 0
        yield Check(
            "rehearsal",
            CheckStatus.PASS if ended else CheckStatus.SKIPPED,
            "the program ran to its end with no optimizer step" if ended else "no optimizer step was seen",
        )


def findings(case: Case) -> Iterator[Diagnosis]:
    trial = rehearsal_trial(case)
    if trial is None or case.evidence.absences:
        return
    rows = measured(case)
    done = {rank.rank for rank in trial.ranks if rank.finished}
    crashed = any(rank.failure and not rank.helper and rank.rank not in done for rank in trial.ranks)
    if trial.exit_status or (trial.exit_status is None and crashed):
        yield _failure(case, trial)
        return
    for kind, code in _CODES.items():
        seen = [
            (rank, each) for rank in trial.ranks for each in rank.sightings if each.kind == kind and not each.raised
        ]
        if seen:
            yield _sighted(case, code, seen, failed=kind == "empty" and not rows and trial.exit_status == 0)
    if trial.timed_out and not done:
        steps = count(min((row.steps for row in rows), default=0), "optimizer step")
        lines = [f"time ran out in the rehearsal, after {steps}", *tail(trial.output, 3)]
        yield incomplete("rehearsal", lines)
    yield from _resources(case, rows)


def _sighted(case: Case, code: str, seen: Sequence[tuple[RankResult, Sighting]], failed: bool) -> Diagnosis:
    first = seen[0][1]
    ranks = sorted({rank.rank for rank, each in seen if each.place == first.place})
    lines = [
        f"{first.operator} on {numbered('rank', ranks)}: {first.text}",
        first.place,
        first.raised and "| " + first.raised.partition("\n")[0][:300],
        None if failed or first.kind == "empty" else "It did not fail this time, but a kernel may not check.",
    ]
    impact = Impact.STOPS if failed else Impact.HARMS
    return diagnosis(code, "rehearsal", OBSERVED, lines, impact=impact, ranks=ranks, hosts=case.host_of(ranks))


def _last_sighting(rank: RankResult) -> Sighting | None:
    """The one that the rank did not get past."""
    steps = rank.rehearsed.steps if rank.rehearsed else 0
    recent = [each for each in rank.sightings if each.steps == steps]
    if rank.failure:
        message = rank.failure.message
        causes = [each for each in recent if each.raised and each.raised.partition(": ")[2][:80] in message]
        unchecked = [
            each
            for each in rank.sightings
            if not each.raised and each.kind in ("index", "dtype", "size") and "CUDA" in message
        ]
        empty = [each for each in recent if each.kind == "empty" and not steps]
        return next(iter([*causes[-1:], *unchecked[-1:], *empty]), None)
    return recent[-1] if recent and (recent[-1].raised or recent[-1].kind != "empty") else None


def _failure(case: Case, trial: Trial) -> Diagnosis:
    """A launcher's own exception, and what a rank says of a peer that has gone, come last."""
    broken = [(rank, _last_sighting(rank)) for rank in trial.ranks]
    broken = [(rank, seen) for rank, seen in broken if seen or (rank.failure and not is_follow_on(last_words(rank)))]
    broken = [(rank, seen) for rank, seen in broken if not (seen and is_follow_on(seen.raised or ""))]
    if any(rank.failure and not rank.helper and "CalledProcessError" not in rank.failure.type for rank, _ in broken):
        broken = [(rank, seen) for rank, seen in broken if not rank.helper]
    broken.sort(key=lambda each: each[1].time if each[1] else each[0].failure.time if each[0].failure else 0)
    if not broken:
        known = known_fault(trial.output, in_program=True)
        how = ending(trial.exit_status) if trial.exit_status else "failed"
        lines = [
            f"in the rehearsal, the command {how}",
            *(["| " + known[1][:300]] if known else tail(trial.output, 12)),
        ]
        return diagnosis(
            known[0] if known else "rank-crashed",
            "rehearsal",
            OBSERVED,
            lines,
            None if known else "run the command by itself, to see all of its output",
        )
    rank, seen = broken[0]
    said = (seen.raised if seen else None) or last_words(rank)
    known = known_fault(said, in_program=True)
    if seen and seen.kind in _CODES and not (seen.kind == "size" and known and known[0].endswith("out-of-memory")):
        return _sighted(
            case,
            _CODES[seen.kind],
            [(each, its) for each, its in broken if its and its.kind == seen.kind],
            failed=True,
        )
    place = seen.place if seen else rank.failure.place if rank.failure else None
    told = said.strip().splitlines()
    if "Original Traceback" in said:  # a data loader's worker sends its own traceback along
        own = [line.strip() for line in told if line.startswith('  File "') and "-packages" not in line]
        told = [told[0], *own[-1:], told[-1]]
    elif seen and seen.kind == "exit":
        before = re.split(r"^.*(?:Traceback \(most|^[WE]\d{4} )", trial.output, maxsplit=1, flags=re.MULTILINE)[0]
        told = before.strip().splitlines()[-3:] or [seen.text]
        known = known_fault("\n".join(told), in_program=True)
    hosts = case.host_of([rank.rank])
    lines = [
        f"rank {rank.rank} on {host_ranges(hosts)} failed first" + (f", in {seen.operator}" if seen else ""),
        place or "",
        *("| " + line[:300] for line in told[:3]),
    ]
    code = known[0] if known else "rank-crashed"
    fix = "start from that line" if code in ("rank-crashed", "illegal-memory-access", "device-side-assert") else None
    return diagnosis(code, "rehearsal", OBSERVED, lines, fix, ranks=[rank.rank], hosts=hosts)


def _resources(case: Case, rows: Sequence[RehearsedRank]) -> Iterator[Diagnosis]:
    full = [
        row for row in rows if row.gpu_peak_bytes and row.gpu_peak_bytes > _NEARLY_FULL * (row.gpu_total_bytes or 2**62)
    ]
    sharing = Counter((row.host, row.gpu_index) for row in rows)
    crowded = [row for row in rows if row.gpu_index is not None and sharing[row.host, row.gpu_index] > 1]
    on_cpu = [row for row in rows if row.device == "cpu" and case.device == Device.CUDA]
    for code, culprits, what in (
        ("gpu-out-of-memory", full, "nearly filled the GPU"),
        ("duplicate-gpu", crowded, "shared a GPU"),
        ("no-visible-gpu", on_cpu, "trained on the CPU"),
    ):
        if ranks := [row.rank for row in culprits]:
            lines = [f"in the rehearsal, {numbered('rank', ranks)} {what}", *map(_describe, culprits[:4])]
            fix = "move the model to the GPU, or use launchcheck --device cpu" if culprits is on_cpu else None
            yield diagnosis(
                code, "rehearsal", OBSERVED, lines, fix, impact=Impact.HARMS, ranks=ranks, hosts=case.host_of(ranks)
            )
