"""Reads a dump of torch's flight recorder: one rank's last collectives. Source: torch's FlightRecorder.hpp."""

import io
import json
import os
import pickle
import re
from collections.abc import Iterator
from typing import Any, NoReturn

from launchcheck.catalog.signatures import EventKind
from launchcheck.logs.events import Collective, Event
from launchcheck.logs.prefixes import Speaker
from launchcheck.model.errors import InputError

_LARGEST_BYTES = 64 * 2**20
_START = re.compile(rb'\x80[\x02-\x05]|(\xef\xbb\xbf)?\s*\{\s*"(comm_lib_version|entries|nccl_comm_state|nccl_version|pg_config)"')  # fmt: skip


class _PlainValues(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("it holds more than plain values, and nothing in it was run")


def is_a_dump(path: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return bool(_START.match(file.read(64)))


def read_dump(path: str) -> list[Event]:
    rank = re.search(r"(\d{1,9})(\.\w+)?$", path)
    if rank is None:
        raise InputError(f"{path} looks like a flight recorder's dump, whose name must end with the rank")
    if os.path.getsize(path) > _LARGEST_BYTES:
        raise InputError(f"{path} is larger than 64 MiB, the limit for a flight recorder's dump")
    with open(path, "rb") as file:
        content = file.read()
    try:
        dump = _PlainValues(io.BytesIO(content)).load() if content[0] == 0x80 else json.loads(content)
        return list(_events(path, Speaker(int(rank[1])), dump.get("entries", ())))
    except Exception as error:  # pickle raises all kinds
        raise InputError(f"{path} is no flight recorder's dump that can be read: {error}") from error


def _events(path: str, speaker: Speaker, entries: Any) -> Iterator[Event]:
    """For each group, the last collective that the rank began, and the first that it has not finished."""
    last: dict[str, Any] = {}
    unfinished: dict[str, Any] = {}
    for entry in (each for each in entries if not each.get("is_p2p")):
        group = str(entry["process_group"][0])
        last[group] = entry
        if not (entry.get("retired") or entry.get("state") == "completed"):
            unfinished.setdefault(group, entry)
    for group, final in last.items():
        entry = unfinished.get(group, final)
        call = str(entry["profiling_name"]).rpartition(":")[2]
        waits_in = int(entry["collective_seq_id"]) if group in unfinished else None
        frames = [
            f'  File "{each["filename"]}", line {each["line"]}, in {each["name"]}' for each in entry.get("frames", ())
        ]
        collective = Collective(group, int(final["collective_seq_id"]), waits_in, call)
        yield Event(EventKind.COLLECTIVE, None, path, 0, call, speaker, tuple(frames[:50][::-1]), collective=collective)
