"""Reads what the probe's ranks write in the scratch folder."""

import json
import os
import re
import time
from typing import Any, Dict, Optional

from launchcheck.agent.host.library_cache import cached_library
from launchcheck.agent.process.supervised import read_tail
from launchcheck.model.codec import decode, encode
from launchcheck.model.redaction import end_of
from launchcheck.model.stages import Stage
from launchcheck.model.trial import RankResult


class JournalReader:
    def __init__(self, scratch: str, name: str) -> None:
        self._scratch = scratch
        self._base = os.path.join(scratch, name)
        self._offset = 0
        self.pid: Optional[int] = None
        self.last_heard = time.time()
        self.fields: Dict[str, Any] = {"passed": [], "skipped": {}}

    @property
    def stage(self) -> Optional[Stage]:
        return Stage(self.fields["stage"]) if "stage" in self.fields else None

    @property
    def ended(self) -> bool:
        return "exit_status" in self.fields or "finished" in self.fields

    @property
    def broke(self) -> bool:
        return "failure" in self.fields or (self.ended and "finished" not in self.fields)

    def catch_up(self) -> None:
        try:
            with open(self._base + ".journal", "rb") as file:
                file.seek(self._offset)
                *lines, _ = file.read().split(b"\n")  # the last may still be being written
        except FileNotFoundError:
            return
        for line in lines:
            self._offset += len(line) + 1
            self._apply(json.loads(line))

    def _apply(self, entry: Dict[str, Any]) -> None:
        event, fields = entry["event"], self.fields
        self.last_heard = entry["time"]
        if event == "process":
            self.pid = entry["pid"]
        elif event == "begin":
            fields.update(stage=entry["stage"], steps=0)
        elif event == "step":
            fields["steps"] += 1
        elif event == "pass":
            fields["passed"].append(entry["stage"])
        elif event == "skip":
            fields["skipped"][entry["stage"]] = entry["reason"]
        elif event == "measure":
            fields[entry["name"]] = entry["value"]
        elif event == "failure":
            # A failed value check is not undone by what goes wrong while its cause is sought.
            if "failure" not in fields or entry["kind"] == "value":
                fields.update(failure=entry, stack=entry["stack"])
        elif event == "finish":
            fields["finished"] = True
        elif event == "exit":
            fields["exit_status"] = entry["status"]

    def is_starting_nccl(self) -> bool:
        """A start can take minutes on a healthy machine. A hang in a transport comes after this line."""
        if not self.fields.get("starting_nccl") or self.ended:
            return False
        return "Init COMPLETE" not in read_tail(self._base + ".nccl", 2**16)

    def dumped_stack(self) -> str:
        """The main thread in faulthandler's last dump, turned round to read like a traceback."""
        main_thread = re.split(r"most recent call first\):\n", read_tail(self._base + ".stack", 2**16))[-1]
        frames = re.findall(r'^  File "(.*)", line (\d+) in (.*)$', main_thread, re.MULTILINE)
        return "".join(f'  File "{file}", line {line}, in {name}\n' for file, line, name in reversed(frames))

    def result(self, rank: int, host: str) -> RankResult:
        fields: Dict[str, Any] = dict(self.fields, rank=rank, host=host)
        fields["packages"] = [_with_libraries(package) for package in fields.get("packages", ())]
        fields["starting_nccl"] = self.is_starting_nccl()
        nccl_log = read_tail(self._base + ".nccl", 2**21)
        fields.update(network_choices(nccl_log))
        if "finished" not in fields:
            stack = fields.get("stack") or self.dumped_stack()
            fields["stack"] = end_of(stack.replace(self._scratch + os.sep, ""), 6000)
            fields["output"] = read_tail(self._base + ".output") + "".join(
                re.findall(r"^.*NCCL WARN.*\n", nccl_log, re.MULTILINE)[:10]
            )
        return decode(RankResult, fields)


def network_choices(nccl_log: str) -> Dict[str, Any]:
    """A plugin's name may hold a blank, as in NET/AWS Libfabric/0/GDRDMA."""
    text = nccl_log.replace("via direct shared memory", "via SHM/direct")
    ways = re.findall(r"\] (?:\[\w+\] )?via (NET/\w+(?: \w+)+/\S+|\S+)", text)
    provider = re.search(r"NET/OFI Selected [Pp]rovider is (\w+)", text)
    return {"transports": sorted(set(ways)), "ofi_provider": provider and provider[1]}


def _with_libraries(package: Dict[str, Any]) -> Dict[str, Any]:
    """The probe lists a package's files, and the agent reads them."""
    libraries = (cached_library(path, package["built_on_site"]) for path in package.get("files", ()))
    return dict(package, libraries=[encode(library) for library in libraries if library])
