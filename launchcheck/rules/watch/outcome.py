"""All that was seen while the job ran."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from launchcheck.model.node import NodeFacts
from launchcheck.model.report import Placement
from launchcheck.model.watch import Watch
from launchcheck.rules.devices.health import node_findings
from launchcheck.rules.diagnosis import Diagnosis, Impact
from launchcheck.rules.watch import failure, waiting


def findings(watch: Watch, placements: Sequence[Placement]) -> Iterator[Diagnosis]:
    """A hang that never ended is the cause of the timeout that follows it."""
    if watch.stall:
        yield _with_gpus(waiting.stalled(watch.stall, "watch", placements), watch.node)
    if watch.ending and (watch.stall is None or watch.stall.is_over):
        yield _with_gpus(failure.first_cause(watch.ending, placements), watch.node)
    if watch.node:
        yield from (replace(each, check="watch", impact=Impact.HARMS) for each in node_findings(watch.node))
    if watch.straggler:
        yield waiting.slow(watch.straggler, "watch", placements)


def _with_gpus(found: Diagnosis, node: NodeFacts | None) -> Diagnosis:
    if not (node and node.gpus):
        return found
    free = ", ".join(
        f"GPU {gpu.index} " + ("gives no answer" if gpu.memory_free_mib is None else f"{gpu.memory_free_mib} MiB")
        for gpu in node.gpus
    )
    return replace(found, details=(*found.details, f"Free memory on {node.host} just then: {free}."))
