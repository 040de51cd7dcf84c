"""A timeout is told by the ranks that waited. This finds the rank that they waited for."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from launchcheck.analysis.log_events import last_program_frame, origin_of
from launchcheck.catalog.codes import CODES
from launchcheck.catalog.signatures import EventKind
from launchcheck.logs.events import Collective, Event
from launchcheck.model.words import numbered
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, diagnosis
from launchcheck.rules.logs.fixes import fix_for

_MOST_RANKS = 10**6


def who_was_late(events: Sequence[Event]) -> Diagnosis | None:
    timeouts = [event for event in events if event.code == "collective-timeout" and event.kind == EventKind.SYMPTOM]
    numbered_ones = [
        (event, event.collective) for event in events if event.collective and event.speaker.rank is not None
    ]
    if not (timeouts or any(event.kind == EventKind.COLLECTIVE for event in events)):
        return None
    return (
        _behind(numbered_ones, events)
        or _in_another_collective(numbered_ones, events)
        or _on_another_line(timeouts, events)
        or _silent(timeouts, events)
    )


def _blame(code: str, late: Sequence[Event], lines: list[str], events: Sequence[Event]) -> Diagnosis:
    origin, frame = origin_of(late, events), last_program_frame(late[0], late)
    lines += [f"{late[0].file}" + f", line {late[0].line}" * bool(late[0].line) + ":", f"| {late[0].text[:400]}"]
    lines += [f"Its last collective was at: {frame}"] if frame else []
    return diagnosis(code, "log", OBSERVED, lines, fix_for(code, late, events), ranks=origin.ranks, hosts=origin.hosts)


def _ranks(events: Sequence[Event]) -> str:
    return numbered("rank", (event.speaker.rank or 0 for event in events))


def _behind(seen: Sequence[tuple[Event, Collective]], events: Sequence[Event]) -> Diagnosis | None:
    """In a log, a line about any group but the first has the rank's number within that group."""
    for group in dict.fromkeys(each.group for _, each in seen):
        begun = {event.speaker.rank: (each.begun, event) for event, each in seen if each.group == group and each.begun is not None and (group in ("", "0") or not event.line)}  # fmt: skip
        numbers = [number for number, _ in begun.values()]
        if len(set(numbers)) > 1:
            late = [event for number, event in begun.values() if number == min(numbers)]
            headline = f"{_ranks(late)} began collective {min(numbers)} and no more, where others began {max(numbers)}"
            return _blame("rank-stuck", late, [headline], events)
    return None


def _odd_ones(events: Sequence[Event], key: Callable[[Event], Hashable]) -> tuple[list[Event], list[Event]]:
    """Those that differ from most, and the rest. With no majority, all differ."""
    one_a_rank = list({event.speaker.rank: event for event in reversed(events)}.values())
    counts = Counter(map(key, one_a_rank)).most_common(2)
    if len(counts) < 2:
        return [], one_a_rank
    usual = [event for event in one_a_rank if key(event) == counts[0][0] and counts[0][1] > counts[1][1]]
    return [event for event in one_a_rank if event not in usual], usual


def _in_another_collective(seen: Sequence[tuple[Event, Collective]], events: Sequence[Event]) -> Diagnosis | None:
    calls = {event: each.call for event, each in seen if each.waits_in and not each.call.startswith(("SEND", "RECV", "COALESCED"))}  # fmt: skip
    for group, number in dict.fromkeys((each.group, each.waits_in) for event, each in seen if event in calls):
        alike = [event for event, each in seen if event in calls and (each.group, each.waits_in) == (group, number)]
        odd, usual = _odd_ones(alike, calls.__getitem__)
        if odd:
            other = next(event for event in (*usual, *odd) if calls[event] != calls[odd[0]])
            headline = f"collective {number} is {calls[odd[0]]} on {_ranks(odd[:1])}, and {calls[other]} on {_ranks(usual or [other])}"  # fmt: skip
            found = _blame("collective-mismatch", odd, [headline], events)
            # torch's line does not name the group, so with no majority these may be the collectives of two groups.
            return (
                found if usual or group else replace(found, code="collective-timeout", fixes=(CODES[found.code].fix,))
            )
    return None


def _on_another_line(timeouts: Sequence[Event], events: Sequence[Event]) -> Diagnosis | None:
    placed = [event for event in timeouts if event.speaker.rank is not None and last_program_frame(event, [event])]
    odd, usual = _odd_ones(placed, lambda event: last_program_frame(event, [event]))
    if not (odd and usual):
        return None
    lines = [f"{_ranks(odd)} timed out on another line than {_ranks(usual)}", f"Those stood at: {last_program_frame(usual[0], usual)}"]  # fmt: skip
    return _blame("collective-mismatch", odd, lines, events)


def _silent(timeouts: Sequence[Event], events: Sequence[Event]) -> Diagnosis | None:
    """The log may be only a part, so this names ranks and keeps the code."""
    waited = {event.speaker.rank for event in timeouts if event.speaker.rank is not None}
    known = max((event.speaker.rank for event in events if event.speaker.rank is not None), default=0)
    silent = set(range(min(known + 1, _MOST_RANKS))) - waited
    if not 0 < len(silent) < len(waited):
        return None
    lines = [
        f"a collective timed out on {numbered('rank', waited)}, with no word of it from {numbered('rank', silent)}",
        f"{timeouts[0].file}, line {timeouts[0].line}:",
        f"| {timeouts[0].text[:400]}",
        "If the log is whole, the others waited for that rank.",
    ]
    hosts = dict.fromkeys(event.speaker.host for event in events if event.speaker.rank in silent and event.speaker.host)
    fix = fix_for("rank-stuck", timeouts, events)
    return diagnosis("collective-timeout", "log", OBSERVED, lines, fix, ranks=silent, hosts=hosts)
