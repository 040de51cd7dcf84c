"""The first cause among the errors of a failed job's log."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from launchcheck.analysis.log_events import Origin, last_program_frame, origin_of, signal_in, weighed_by_the_ending
from launchcheck.catalog.codes import CODES
from launchcheck.catalog.signatures import EventKind
from launchcheck.logs.classify import is_follow_on, is_from_jobs_stack
from launchcheck.logs.events import Event
from launchcheck.model.enums import Device
from launchcheck.model.evidence import Evidence
from launchcheck.model.plan import Plan
from launchcheck.model.report import Report
from launchcheck.model.words import host_ranges, numbered
from launchcheck.rules.diagnosis import INFERRED, OBSERVED, Diagnosis, Impact, diagnosis
from launchcheck.rules.logs.fixes import fix_for
from launchcheck.rules.logs.timeouts import who_was_late
from launchcheck.rules.verdict import conclude

_MOST_OTHER_CAUSES = 3
_MOST_TRACEBACK_LINES = 24
# A code, and the deeper faults that often show as that code.
_DEEPER_CAUSES = {
    "illegal-memory-access": ("gpu-hardware-fault", "known-bad-versions"),
    "no-visible-gpu": ("fabric-manager-down", "driver-library-mismatch", "driver-too-old", "gpu-hardware-fault"),
    "import-failed": ("horovod-build-missing", "abi-mismatch"),
    "p2p-broken": ("gpu-out-of-memory", "gpu-hardware-fault"),
}


class _Outcome(NamedTuple):
    found: list[Diagnosis]
    explained: bool = True  # False when the job failed and the cause is unknown


def explain(events: Sequence[Event], stop_on: Collection[str] = ()) -> Report:
    """The verdict is pass or warn for a log with no failure, fail with its cause, inconclusive when that is unknown."""
    found, explained = _diagnose(weighed_by_the_ending(events))
    on_gpus = any("cuda" in event.text.lower() or "nccl" in event.text.lower() for event in events)
    device = Device.CUDA if on_gpus else Device.CPU
    return conclude(Evidence(Plan(()), ()), device, found, finished=explained, stop_on=stop_on if explained else ())


def _diagnose(events: Sequence[Event]) -> _Outcome:
    if causes := _of_kind(events, EventKind.CAUSE, EventKind.PROGRAM):
        return _Outcome(_from_causes(causes, events))
    errors = _symptoms_and_own_exceptions(events)
    is_a_wait = not errors or errors[0].code == "collective-timeout"
    if is_a_wait and (late := who_was_late(events)):
        return _Outcome([late])
    if errors and errors[0].kind == EventKind.SYMPTOM:
        return _Outcome([_known(errors[0], events)])
    if errors:
        return _unexplained(errors[0], events)
    failures = _of_kind(events, EventKind.EXCEPTION, EventKind.ENDING)
    complaints = _of_kind(events, EventKind.COMPLAINT)
    if not failures and complaints:
        said = [event for event in events if event.code and (event.file, event.line) == (complaints[0].file, complaints[0].line)]  # fmt: skip
        return _Outcome([_known(said[0], events)]) if said else _unexplained(complaints[0], events)
    if not failures:
        return _Outcome(_warnings(events))
    # Only vague errors are left. If they come from CUDA, NCCL or the like, a hint is the best explanation.
    hints = _of_kind(events, EventKind.HINT)
    waits = [event for event in hints if event.code == "rendezvous-timeout"]
    if waits and not signal_in(events):
        return _Outcome([_known(waits[0], events)])
    if hints and any(is_from_jobs_stack(event.text) for event in failures):
        return _Outcome([_known(hints[0], events)])
    return _unexplained(min([*failures, *complaints], key=_says_less), events)


def _says_less(event: Event) -> tuple[bool, bool, bool]:
    """NCCL's own words come first, then a rank's or the shell's, and last the launcher's that a rank has gone."""
    by_a_launcher = re.search(r"srun: error|exitcode|exit code|exits with|non-zero|Killing subprocess", event.text)
    return not event.text.startswith("Last error: "), is_follow_on(event.text), bool(by_a_launcher)


def _of_kind(events: Sequence[Event], *kinds: EventKind) -> list[Event]:
    return [event for event in events if event.kind in kinds]


def _from_causes(causes: Sequence[Event], events: Sequence[Event]) -> list[Diagnosis]:
    """The first cause, or a deeper one behind it. A few others follow as notes."""
    deeper = _DEEPER_CAUSES.get(causes[0].code or "", ())
    first = next((event for event in causes if event.code in deeper), causes[0])
    others = list({event.code: event for event in reversed(causes) if event.code != first.code}.values())[::-1]
    notes = [replace(_known(event, events), impact=Impact.NONE) for event in others[:_MOST_OTHER_CAUSES]]
    return [_known(first, events), *notes]


def _symptoms_and_own_exceptions(events: Sequence[Event]) -> list[Event]:
    """The likeliest cause first. A timeout or a kill after a rank's own exception is an effect of that exception."""
    errors = [event for event in events if event.kind == EventKind.SYMPTOM or _is_own_exception(event)]
    # A peer's closed socket says least of all.
    if any(event.code != "host-lost" for event in errors) or signal_in(events):
        errors = [event for event in errors if event.code != "host-lost"]
    # Between files the order says nothing, so a symptom also goes behind an exception in another file.
    files = {event.file for event in errors[:50] if event.kind == EventKind.EXCEPTION}
    return sorted(errors, key=lambda event: event.kind == EventKind.SYMPTOM and bool(files - {event.file}))


def _is_own_exception(event: Event) -> bool:
    """NCCL's and Gloo's vague errors say less than whatever is printed beside them."""
    if event.kind != EventKind.EXCEPTION or is_follow_on(event.text):
        return False
    return not re.search("NCCL|nccl|[Gg]loo|c10d|Horovod|Dist\\w+Error", event.text)


def _warnings(events: Sequence[Event]) -> list[Diagnosis]:
    hints = {event.code: event for event in _of_kind(events, EventKind.HINT)}
    return [replace(_known(event, events), basis=INFERRED) for event in hints.values()]


def _where(origin: Origin) -> str:
    ranks = numbered("rank", origin.ranks) if origin.ranks else ""
    return " on ".join(filter(None, [ranks, host_ranges(origin.hosts)]))


def _known(first: Event, events: Sequence[Event]) -> Diagnosis:
    code, is_symptom = first.code or "", first.kind == EventKind.SYMPTOM
    if first.own_report:
        return _as_reported(first)
    alike = [event for event in events if event.code == code and event.kind == first.kind]
    origin = origin_of(alike, events)
    headline = CODES[code].summary.rstrip(".")
    if where := _where(origin):
        only_waited = is_symptom and code.endswith("timeout")
        headline += f" (seen by {where})" if only_waited else f" ({where})"
    texts = list(dict.fromkeys(event.text for event in alike))
    lines = [headline, f"{first.file}, line {first.line}:", *(f"| {text[:400]}" for text in texts[:2])]
    if frame := last_program_frame(first, alike):
        lines.append(f"The program's last line: {frame}")
    lines.append(CODES[code].explanation)
    if is_symptom and code == "host-out-of-memory":
        lines.append("The log says only that it was killed, which the kernel does for memory.")
    if is_symptom and code == "host-lost":  # those who say so are not the lost ones
        origin = Origin([], [])
        lines[0], lines[-1] = (
            "A peer closed its connection",
            "Its host, its link or its process failed: read its own log.",
        )
    return diagnosis(code, "log", OBSERVED, lines, fix_for(code, alike, events), ranks=origin.ranks, hosts=origin.hosts)


def _as_reported(event: Event) -> Diagnosis:
    """launchcheck's own finding, in its own words."""
    fixes = [line[5:] for line in event.own_report if line.startswith(("fix: ", " or: "))]
    facts = [line for line in event.own_report if line[5:] not in fixes]
    lines = [event.text.partition("]: ")[2], f"{event.file}, line {event.line}, as launchcheck reported:", *facts]
    return diagnosis(event.code or "", "log", OBSERVED, lines, fixes)


def _unexplained(first: Event, events: Sequence[Event]) -> _Outcome:
    # That line has only a local rank, where the launcher's summary has the global one.
    summary_knows_better = "local_rank:" in first.text and any(event.in_summary for event in events)
    origin = origin_of([] if summary_knows_better else [first], events)
    where = _where(origin)
    signal = signal_in(events)
    lines = [
        "the job failed, for a reason unknown to launchcheck" + (f" ({where})" if where else ""),
        f"A process was ended by {signal}." if signal else None,
        f"{first.file}, line {first.line}:",
        *(f"| {line[:300]}" for line in (*first.traceback[-_MOST_TRACEBACK_LINES:], first.text)),
    ]
    fix = None
    if signal in ("SIGSEGV", "SIGFPE", "SIGABRT") and not first.traceback and "nccl" not in first.text.lower():
        fix = "compiled code crashed: run it again with PYTHONFAULTHANDLER=1, to see the Python line"
    elif signal == "SIGHUP":
        fix = "its terminal was closed, and nohup does not shield torchrun: start it under setsid or tmux"
    elif "nccl" in first.text.lower() or first.text.startswith("Last error"):
        fix = "run it again with NCCL_DEBUG=INFO, or with launchcheck in front"
    elif not first.traceback:
        fix = "read the lines before that one\nrun it again with launchcheck --rehearse in front"
    found = diagnosis("rank-crashed", "log", INFERRED, lines, fix, ranks=origin.ranks, hosts=origin.hosts)
    return _Outcome([found, *_warnings(events)], explained=False)
