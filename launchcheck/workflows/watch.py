"""Beats → what is new since the last look. The watcher runs this until the job ends."""

import contextlib
import os
import socket
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from launchcheck.agent.watch.keeper import STOP
from launchcheck.agent.watch.listener import Listener
from launchcheck.analysis.stalls import late_folds, odd_folds
from launchcheck.analysis.tracker import Tracker
from launchcheck.model.codec import decode
from launchcheck.model.errors import InputError
from launchcheck.model.node import NodeFacts
from launchcheck.model.watch import Beat, Door, Ending, RankState, Stall, Watch

_TICK_S = 0.5
_SETTLING_S = 30.0  # in which every rank of a group that has formed is heard
_MOST_STALLS = 20  # that are reported


@dataclass(frozen=True)
class News:
    watch: Watch  # all that is known
    latest: Watch  # what of it is to be told now
    remark: str = ""


class Watching:
    def __init__(self, door: Door, stall_s: float, expects_ranks: bool, env: Mapping[str, str]) -> None:
        """Raises OSError."""
        self._listener, self._tracker, self._env = Listener(door), Tracker(stall_s), env
        self._keepers: set[socket.socket] = set()
        self._watch, self._expects_ranks = Watch(), expects_ranks
        self._told: set[object] = set()
        self._with_a_group_s, self._is_stopped = 0.0, False

    def news(self) -> Iterator[News]:
        """It goes on until the keeper, which is this process's parent, has gone or kills it."""
        parent, ticked = os.getppid(), time.monotonic()
        while os.getppid() == parent:
            for caller, said in list(self._listener.hear(_TICK_S / 2)):
                yield from self._take(caller, said)
            if time.monotonic() - ticked >= _TICK_S:
                # The time for which the whole job was suspended, this process with it, does not count.
                seconds, ticked = min(time.monotonic() - ticked, 4 * _TICK_S), time.monotonic()
                self._tracker.tick(seconds)
                if not (self._is_stopped or self._watch.ending):
                    yield from (*self._stalls(), *self._stragglers(), *self._limits(seconds))

    def stop_the_job(self) -> None:
        self._is_stopped = True
        for keeper in self._keepers:
            with contextlib.suppress(OSError):
                keeper.send(STOP)

    def _take(self, caller: socket.socket, said: dict[str, Any] | None) -> Iterator[News]:
        if said is None:
            self._keepers.discard(caller)
            self._tracker.lose(caller)
        elif said.get("keeper") == "ended":
            self._keepers.discard(caller)
            yield from self._ended(0 if said["on_request"] else said["status"], said["on_request"])
            self._listener.hang_up(caller)
        elif "keeper" in said:
            self._keepers.add(caller)
        else:
            with contextlib.suppress(InputError):
                self._tracker.hear(caller, decode(Beat, said))

    def _learn(self, remark: str = "", **fields: Any) -> News:
        self._watch = replace(self._watch, ranks_seen=self._tracker.most_ranks, **fields)
        return News(self._watch, Watch(**fields), remark)

    def _ended(self, status: int, is_on_request: bool) -> Iterator[News]:
        """Inside a job each copy tells of its own part, and the first failure counts."""
        if self._watch.ending or self._is_stopped:
            return
        for _ in range(3 if status else 0):  # the ranks' last words may still be on their way
            for caller, said in list(self._listener.hear(0.05)):
                yield from self._take(caller, said) if "keeper" not in (said or ()) else ()
        self._tracker.tick(0)
        stall = self._watch.stall
        if stall and not stall.is_over and not status and not is_on_request:
            yield replace(self._learn(stall=replace(stall, is_over=True)), latest=Watch())
        elif status and not (stall and not stall.is_over):
            yield self._learn(ending=Ending(status, tuple(self._tracker.gone)), node=self._read_gpus())
        elif status:
            yield replace(self._learn(ending=Ending(status)), latest=Watch())
        elif self._expects_ranks and not is_on_request and not self._tracker.most_ranks and not self._tracker.gone:
            remark = "no rank was watched: none that uses torch loaded the hook from PYTHONPATH"
            yield self._learn(remark, limits=(remark,))
        else:
            yield self._learn()

    def _stalls(self) -> Iterator[News]:
        known = self._watch.stall
        if not self._tracker.is_quiet():
            if known and not known.is_over and self._tracker.has_gone_on(known):
                yield replace(self._learn("the job has gone on", stall=replace(known, is_over=True)), latest=Watch())
            return
        if known and not known.is_over:
            return
        if stall := self._tracker.stall(list(map(_from_outside, self._tracker.ranks()))):
            key = _what_makes_it_new(stall)
            is_new = key not in self._told and len(self._told) < _MOST_STALLS
            self._told |= {key} if is_new else set()
            news = self._learn(stall=stall, node=self._read_gpus())
            yield news if is_new else replace(news, latest=Watch())

    def _stragglers(self) -> Iterator[News]:
        if not self._watch.straggler and (straggler := self._tracker.straggler()):
            yield self._learn(straggler=straggler)

    def _limits(self, seconds: float) -> Iterator[News]:
        before = self._with_a_group_s
        self._with_a_group_s += seconds if self._tracker.has_a_group else 0
        if before < _SETTLING_S <= self._with_a_group_s and (limits := self._tracker.limits()):
            yield self._learn("; ".join(limits), limits=tuple(limits))

    def _read_gpus(self) -> NodeFacts | None:
        from launchcheck.agent.host.facts import read_facts
        from launchcheck.agent.host.nvml_reading import NvmlReading

        node = read_facts(self._env, NvmlReading(self._env, 3.0))
        return node if node.gpus or node.nvidia_pci_devices else None


def _what_makes_it_new(stall: Stall) -> object:
    return tuple(fold.spot.stack[:1] for fold in late_folds(stall) or odd_folds(stall) or stall.folds)


def _from_outside(beat: Beat) -> Beat:
    """More can be learnt of a silent rank on this host."""
    if beat.state != RankState.SILENT or beat.host != os.uname().nodename:
        return beat
    from launchcheck.agent.watch.stacks import find_py_spy, is_stopped, spot_from_outside

    spot = None
    with contextlib.suppress(InputError):
        spot = spot_from_outside(py_spy, beat.pid) if (py_spy := find_py_spy()) else None
    return replace(beat, spot=spot or beat.spot, state=RankState.STOPPED if is_stopped(beat.pid) else beat.state)
