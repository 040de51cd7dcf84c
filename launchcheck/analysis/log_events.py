"""Which ranks and hosts the events of a log point to, and where in the program."""

import re
import signal
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from launchcheck.catalog.signatures import EventKind
from launchcheck.logs.events import Event

_LIBRARY = re.compile(r"-packages[/\\]|/lib/python\d|<frozen|/bin/")
_MOST_TRACEBACKS = 8
_FAILURES = (EventKind.CAUSE, EventKind.PROGRAM, EventKind.SYMPTOM, EventKind.EXCEPTION, EventKind.ENDING, EventKind.COMPLAINT)  # fmt: skip
_SIGNAL_NUMBER = re.compile(r"(?:exitcode ?:|return code =|exit code:?) -(\d\d?)\b|[Ss]ignal:? (\d\d?)\b|exit (?:code|status):? (1[345]\d)\b")  # fmt: skip
_SIGNALS_IN_WORDS = {
    "Segmentation fault": "SIGSEGV", "Segfault": "SIGSEGV", "Floating point exception": "SIGFPE", "Aborted": "SIGABRT",
    "Terminated": "SIGTERM", "SIGHUP": "SIGHUP", "SIGSEGV": "SIGSEGV", "SIGABRT": "SIGABRT",
}  # fmt: skip


class Origin(NamedTuple):
    ranks: list[int]
    hosts: list[str]


def origin_of(own: Sequence[Event], events: Sequence[Event]) -> Origin:
    """Who printed `own`, as far as all the log's `events` tell."""
    ranks = sorted({event.speaker.rank for event in own if event.speaker.rank is not None})
    if not ranks and (blamed := _rank_blamed_by_launcher(events)) is not None:
        ranks = [blamed]
    hosts = [event.speaker.host for event in own]
    hosts += [event.speaker.host for event in events if event.speaker.rank in ranks]
    return Origin(ranks, list(dict.fromkeys(filter(None, hosts))))


def _rank_blamed_by_launcher(events: Sequence[Event]) -> int | None:
    summary = [event for event in events if event.kind == EventKind.LOCATION and event.in_summary]
    if summary:
        return summary[-1].speaker.rank  # the root cause is listed last
    endings = (event for event in events if event.kind == EventKind.ENDING or event.in_summary)
    return next((event.speaker.rank for event in endings if event.speaker.rank is not None), None)


def last_program_frame(first: Event, alike: Sequence[Event]) -> str | None:
    """The innermost frame outside libraries: from `first` if it has one, else from the events like it."""
    lines = [line for event in alike[:_MOST_TRACEBACKS] for line in event.traceback]
    frames = [line.strip() for line in lines if 'File "' in line and not _LIBRARY.search(line)]
    frames = [frame for frame in frames if any(frame in line for line in first.traceback)] or frames
    return frames[-1] if frames else None


def signal_in(events: Sequence[Event]) -> str | None:
    """The first that ended a process. A launcher sends SIGTERM to the other ranks, so that one counts last."""
    names = []
    for event in events:
        if event.kind in (EventKind.ENDING, EventKind.EXCEPTION, EventKind.COMPLAINT):
            names += [name for words, name in _SIGNALS_IN_WORDS.items() if words in event.text]
            for negative, plain, from_a_shell in _SIGNAL_NUMBER.findall(event.text):
                number = int(negative or plain or int(from_a_shell) - 128)
                names += [signal.Signals(number).name] if 0 < number < 32 else []
    return min(names, key=lambda name: name == "SIGTERM", default=None)


def weighed_by_the_ending(events: Sequence[Event]) -> list[Event]:
    """An error that the job outlived is only a hint, and nothing at all where its cause is unknown."""
    weighed = []
    for file in dict.fromkeys(event.file for event in events):
        own = [event for event in events if event.file == file]
        finished_at = max((event.line for event in own if event.kind == EventKind.FINISHED), default=0)
        # What a dead process had buffered, or the script's next line, may still follow its death.
        restarted_at = max((event.line for event in own if event.kind == EventKind.RESTART), default=0)
        is_sure = any(event.text for event in own if event.kind == EventKind.FINISHED)  # a framework says so
        is_sure |= any(event.traceback and event.line > finished_at > 0 for event in own)  # it lived to fail later
        if any(_is_a_death(event, is_sure) and restarted_at < event.line < finished_at for event in own):
            finished_at = 0
        for event in own:
            if event.line >= finished_at or event.kind not in _FAILURES:
                weighed.append(event)
            elif event.code:
                weighed.append(replace(event, kind=EventKind.HINT))
    return weighed


def _is_a_death(event: Event, has_finished: bool) -> bool:
    """A traceback that was caught at the top of a module looks like one that was not."""
    frames = [line for line in event.traceback if 'File "' in line]
    is_uncaught = frames and not has_finished and re.search(r"in (<module>|_run_module_as_main)$", frames[0])
    is_a_kill = event.kind == EventKind.SYMPTOM or event.code in ("host-out-of-memory", "cpu-instruction-unsupported", "script-failed", "program-not-found")  # fmt: skip
    is_an_ending = event.kind == EventKind.ENDING and "command not found" not in event.text  # the shell goes on
    return bool(is_uncaught or is_a_kill or event.own_report or is_an_ending)
