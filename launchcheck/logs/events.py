"""A line of a log that bears on a failure."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from launchcheck.catalog.signatures import EventKind
from launchcheck.logs.prefixes import Speaker

# Source: torch's ProcessGroupNCCL.cpp, at a timeout and when another rank has asked for a dump.
COLLECTIVE = r"[Ll]ast enqueued (NCCL )?work: -?\d+"


class Collective(NamedTuple):
    group: str  # empty where the line does not say
    begun: int | None = None  # the number of the last that the rank began
    waits_in: int | None = None
    call: str = ""  # of that one


@dataclass(frozen=True)
class Event:
    kind: EventKind
    code: str | None
    file: str
    line: int
    text: str
    speaker: Speaker
    traceback: tuple[str, ...] = ()  # the lines that lead up to it
    in_summary: bool = False  # it is worded like an entry in a launcher's closing list of failed ranks
    collective: Collective | None = None
    own_report: tuple[str, ...] = ()  # the rest of a finding that launchcheck printed


def collective_in(text: str) -> Collective | None:
    if begun := re.search(r"[Ll]ast enqueued (?:NCCL )?work: (-?\d{1,18})", text):
        group = re.search(r"PG GUID (\w+)|PG (?:ID )?(\d+)", text)
        return Collective(group[1] or group[2] if group else "", begun=int(begun[1]))
    work = re.search(r"SeqNum=(\d{1,18}), OpType=(\w+)(?:, NumelIn=(\d+))?", text)
    if work is None:
        return None
    size = f" of {work[3]} elements" if work[3] and work[2] in ("ALLREDUCE", "BROADCAST") else ""
    return Collective("", waits_in=int(work[1]), call=work[2] + size)
