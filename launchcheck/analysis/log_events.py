"""Which ranks and hosts the events of a log point to, and where in the program."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from launchcheck.catalog.signatures import EventKind
from launchcheck.logs.scan import Event

_LIBRARY = re.compile(r"-packages[/\\]|/lib/python\d|<frozen|/bin/")
_MOST_TRACEBACKS = 8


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
