"""The job's output and cache folders: whether each host can write there, has room, and sees the same files."""

import errno
import os
import shlex
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.model.enums import CheckStatus, Level
from launchcheck.model.node import NodeFacts
from launchcheck.model.report import Check
from launchcheck.model.storage import Output, OutputState
from launchcheck.model.words import MIB, count, size
from launchcheck.rules.diagnosis import INFERRED, OBSERVED, Diagnosis, Impact, Line, diagnosis, fact

_LEAST_ROOM_BYTES = 256 * MIB  # a checkpoint of even a small model takes more
_FULL = (errno.ENOSPC, errno.EDQUOT)


def _nodes(case: Case) -> Sequence[NodeFacts]:
    """The job's hosts that were asked, or else this one in their place."""
    asked = [node for node, _ in case.hosts if node.outputs]
    return (asked[:1] if case.request.inventory else asked) or case.evidence.nodes[:1]


def _room_bytes(state: OutputState) -> int | None:
    return min((each for each in (state.free_bytes, state.quota_bytes) if each is not None), default=None)


def checks(case: Case) -> Iterator[Check]:
    states = [state for node in _nodes(case) for state in node.outputs.values()]
    if states:
        room = min(filter(None, map(_room_bytes, states)), default=None)
        parts = [
            f"{count(len(_nodes(case)[0].outputs), 'output')} can be written",
            f"{size(room)} free" if room else "",
        ]
        parts += ["the hosts share them"] * any(state.sees_first_host for state in states)
        yield Check("storage", CheckStatus.PASS, "; ".join(filter(None, parts)))


def findings(case: Case) -> Iterator[Diagnosis]:
    for node in _nodes(case):
        seen = set()
        for output in case.plan.program.outputs if case.plan.program else ():
            state = node.outputs.get(output.path)
            if state and state.nearest not in seen and (found := _fault(case, node, output, state)):
                seen.add(state.nearest)
                yield found


def _fault(case: Case, node: NodeFacts, output: Output, state: OutputState) -> Diagnosis | None:
    if state.errno in _FULL or (
        not state.errno and (room := _room_bytes(state)) is not None and room < _LEAST_ROOM_BYTES
    ):
        return _full(node, output, state)
    if state.errno:
        return _not_writable(case, node, output, state)
    return _not_shared(case, node, output) if state.sees_first_host is False else None


def _not_writable(case: Case, node: NodeFacts, output: Output, state: OutputState) -> Diagnosis:
    headline = fact("{path} cannot be written on {hosts}", path=output.path)
    cause = f"It comes from {output.origin}. {state.nearest}: {os.strerror(state.errno)}."
    is_elsewhere = case.request.inventory or case.plan.static_because or node.host not in case.plan.hosts
    doubt = case.plan.left_out
    if is_elsewhere or case.request.level == Level.PLAN:
        doubt = "it was tried here, and the job may run elsewhere"
    elif not (output.certain and state.nearest != output.path and state.errno != errno.ESTALE):
        doubt = "the job is not seen to write there on every host"
    fix = f"write to a folder of your own\nhave {shlex.quote(state.nearest)} made writable for you"
    return diagnosis("output-not-writable", "storage", OBSERVED, [headline, cause], fix, doubt=doubt, hosts=[node.host])


def _full(node: NodeFacts, output: Output, state: OutputState) -> Diagnosis:
    by_quota = state.errno == errno.EDQUOT or (
        state.quota_bytes is not None and state.quota_bytes == _room_bytes(state)
    )
    room = "no room" if state.errno else f"only {size(_room_bytes(state) or 0)}"
    headline = fact(
        "{path} has {room} left{how} on {hosts}", path=output.path, room=room, how=" in your quota" * by_quota
    )
    lines: list[Line] = [headline, f"It comes from {output.origin}."]
    doubt = "it is not known how much the job writes"
    return diagnosis("disk-full", "storage", OBSERVED, lines, doubt=doubt, hosts=[node.host])


def _not_shared(case: Case, node: NodeFacts, output: Output) -> Diagnosis:
    first = case.plan.hosts[0]
    headline = fact("what {first} writes in {path} is not seen on {hosts}", first=first, path=output.path)
    harm = "a cache that rank 0 builds" if output.is_cache else "a checkpoint that rank 0 saves"
    lines: list[Line] = [headline, f"It comes from {output.origin}. The other hosts will not find {harm}."]
    return diagnosis("storage-not-shared", "storage", INFERRED, lines, impact=Impact.HARMS, hosts=[node.host])
