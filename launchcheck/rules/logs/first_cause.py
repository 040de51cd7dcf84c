"""The first cause among the errors of a failed job's log."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from launchcheck.catalog.codes import CODES
from launchcheck.catalog.signatures import CAUSE, HINT, PROGRAM, SYMPTOM
from launchcheck.logs.classify import is_follow_on, is_from_jobs_stack
from launchcheck.logs.scan import ENDING, EXCEPTION, WHEREABOUTS, Event
from launchcheck.model.enums import Device
from launchcheck.model.evidence import Evidence
from launchcheck.model.plan import Plan
from launchcheck.model.report import Report
from launchcheck.model.words import host_ranges, numbered
from launchcheck.rules.diagnosis import (
    INFERRED,
    OBSERVED,
    Diagnosis,
    Impact,
    diagnosis,
)
from launchcheck.rules.verdict import conclude

_LIBRARY = re.compile(r"-packages[/\\]|/lib/python\d|<frozen|/bin/")
_MOST_OTHER_CAUSES = 3
_MOST_TRACEBACK_LINES = 24
# The first of each pair is often only how the second shows.
_BEHIND = {
    "illegal-memory-access": ("gpu-hardware-fault", "known-bad-versions"),
    "no-visible-gpu": ("fabric-manager-down", "driver-library-mismatch", "driver-too-old", "gpu-hardware-fault"),
    "import-failed": ("horovod-build-missing", "abi-mismatch"),
    "p2p-broken": ("gpu-out-of-memory", "gpu-hardware-fault"),
}


def explain(events: Sequence[Event], stop_on: Collection[str] = ()) -> Report:
    """The verdict is pass or warn for a log with no failure, fail with its cause, inconclusive when that is unknown."""
    found, explained = _diagnose(events)
    on_gpus = any("cuda" in event.text.lower() or "nccl" in event.text.lower() for event in events)
    device = Device.CUDA if on_gpus else Device.CPU
    return conclude(Evidence(Plan(()), ()), device, found, finished=explained, stop_on=stop_on if explained else ())


def _diagnose(events: Sequence[Event]) -> tuple[list[Diagnosis], bool]:
    """With False when the job failed and the cause is unknown."""
    causes = [event for event in events if event.kind in (CAUSE, PROGRAM)]
    hints = [event for event in events if event.kind == HINT]
    # A timeout or a kill that comes after a rank's own exception is what that exception did to the rest.
    # Between files the order says nothing.
    rest = [event for event in events if event.kind == SYMPTOM or (event.kind == EXCEPTION and _is_own(event))]
    rest = sorted(
        rest,
        key=lambda event: (
            event.kind == SYMPTOM and any(other.kind != SYMPTOM and other.file != event.file for other in rest[:50])
        ),
    )
    if causes:
        first = next((event for event in causes if event.code in _BEHIND.get(causes[0].code or "", ())), causes[0])
        others = list({event.code: event for event in reversed(causes) if event.code != first.code}.values())[::-1]
        later = [replace(_known(event, events), impact=Impact.NONE) for event in others[:_MOST_OTHER_CAUSES]]
        return [_known(first, events), *later], True
    if rest and rest[0].kind == SYMPTOM:
        return [_known(rest[0], events)], True
    failures = rest or sorted(
        (event for event in events if event.kind in (EXCEPTION, ENDING)), key=lambda event: is_follow_on(event.text)
    )
    if failures and hints and not rest and any(is_from_jobs_stack(event.text) for event in failures):
        return [_known(hints[0], events)], True
    warnings = [
        replace(_known(event, events), basis=INFERRED) for event in {each.code: each for each in hints}.values()
    ]
    if failures:
        return [_unknown(failures[0], events), *warnings], False
    return warnings, True


def _is_own(event: Event) -> bool:
    """NCCL's and Gloo's vague errors say less than whatever is printed beside them."""
    return not is_follow_on(event.text) and not re.search("NCCL|nccl|[Gg]loo|c10d|Horovod|Dist\\w+Error", event.text)


def _speakers(own: Sequence[Event], events: Sequence[Event]) -> tuple[list[int], list[str]]:
    """Where the lines have no prefix, the launcher's last words may name the rank."""
    ranks = sorted({event.speaker.rank for event in own if event.speaker.rank is not None})
    if not ranks:
        last_words = (event for event in events if event.kind == ENDING or event.text.startswith("rank "))
        named = [event.speaker for event in last_words if event.speaker.rank is not None]
        is_summary = [event for event in events if event.kind == WHEREABOUTS and event.text.startswith("rank ")]
        speaker = (
            is_summary[-1].speaker if is_summary else named[0] if named else None
        )  # torchrun lists the root cause last
        ranks = [speaker.rank] if speaker and speaker.rank is not None else []
    hosts = [event.speaker.host for event in own] + [
        event.speaker.host for event in events if event.speaker.rank in ranks
    ]
    return ranks, list(dict.fromkeys(filter(None, hosts)))


def _where(ranks: Sequence[int], hosts: Sequence[str]) -> str:
    return " on ".join(filter(None, [numbered("rank", ranks) if ranks else "", host_ranges(hosts)]))


def _known(first: Event, events: Sequence[Event]) -> Diagnosis:
    code = first.code or ""
    own = [event for event in events if event.code == code and event.kind == first.kind]
    ranks, hosts = _speakers(own, events)
    where, summary = _where(ranks, hosts), CODES[code].summary.rstrip(".")
    frames = [
        line.strip() for event in own[:8] for line in event.traceback if 'File "' in line and not _LIBRARY.search(line)
    ]
    first_frames = [frame for frame in frames if any(frame in line for line in first.traceback)] or frames
    waited = first.kind == SYMPTOM and code.endswith("timeout")
    lines = [
        summary + (f" ({'seen by ' * waited}{where})" if where else ""),
        f"{first.file}, line {first.line}:",
        *(f"| {text[:400]}" for text in list(dict.fromkeys(event.text for event in own))[:2]),
        f"The program's last line: {first_frames[-1]}" if first_frames else None,
        CODES[code].explanation,
        "The log says only that it was killed, which the kernel does for memory."
        if first.kind == SYMPTOM and code == "host-out-of-memory"
        else None,
    ]
    return diagnosis(code, "log", OBSERVED, lines, ranks=ranks, hosts=hosts)


def _unknown(first: Event, events: Sequence[Event]) -> Diagnosis:
    is_summed_up = "local_rank:" in first.text and any(event.text.startswith("rank ") for event in events)
    ranks, hosts = _speakers([] if is_summed_up else [first], events)
    where = _where(ranks, hosts)
    lines = [
        "the job failed, for a reason unknown to launchcheck" + (f" ({where})" if where else ""),
        f"{first.file}, line {first.line}:",
        *(f"| {line[:300]}" for line in (*first.traceback[-_MOST_TRACEBACK_LINES:], first.text)),
    ]
    fix = (
        None if first.traceback else "read the lines before that one\nrun it again with launchcheck --rehearse in front"
    )
    fix = "run it again with NCCL_DEBUG=INFO, or with launchcheck in front" if "nccl" in first.text.lower() else fix
    return diagnosis("rank-crashed", "log", INFERRED, lines, fix, ranks=ranks, hosts=hosts)
