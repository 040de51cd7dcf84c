"""Tables and fixes that several rules on GPUs share."""

import re
import shlex
from collections.abc import Sequence

from launchcheck.analysis.case import Assignment, Case
from launchcheck.analysis.visibility import ORDER_VARIABLE, has_mixed_cards
from launchcheck.model.node import Gpu, NodeFacts
from launchcheck.model.plan import VISIBLE
from launchcheck.model.report import Placement
from launchcheck.model.words import count

RUN_ON_CPU = "launchcheck --device cpu, if the job is to run on the CPU"
_MOST_RANKS_SHOWN = 16


def rank_table(places: Sequence[Placement]) -> str:
    cells = [
        f"rank {place.rank} → none" if place.index is None else f"rank {place.rank} → GPU {place.index}"
        for place in places[:_MOST_RANKS_SHOWN]
    ]
    if len(places) > _MOST_RANKS_SHOWN:
        cells.append("…")
    return "\n".join("    ".join(cells[start : start + 4]) for start in range(0, len(cells), 4))


def predicted_table(assignments: Sequence[Assignment]) -> str:
    return rank_table([assignment.placement() for assignment in assignments])


def visible_setting(value: str) -> str:
    return f"{VISIBLE}={shlex.quote(value)}"


def variables_showing(gpus: Sequence[Gpu], node: NodeFacts) -> str:
    """The variables that show just these GPUs on this host."""
    indexes = {gpu.index for gpu in gpus}
    numbers = ",".join(str(position) for position, gpu in enumerate(node.gpus) if gpu.index in indexes)
    order = f"{ORDER_VARIABLE}=PCI_BUS_ID " if has_mixed_cards(node) else ""
    return f"{order}{VISIBLE}={numbers}"


def command_with_ranks(case: Case, ranks: int) -> str:
    """`ranks` are those of one host."""
    where, hosts = case.plan.rank_count, len(case.plan.hosts)
    if where is None or not (where.per_host or hosts == 1 or case.plan.traits.forks_its_ranks):
        return f"start at most {count(ranks, 'rank')} there"
    ranks *= 1 if where.per_host else hosts
    if where.index >= len(case.plan.argv):
        words = re.sub(r"[^ =]*$", str(ranks), where.words, count=1)
        return f"{words}, in {case.plan.script_line}" if case.plan.script_line else words
    return shlex.join([*case.plan.argv[: where.index], f"{where.prefix}{ranks}", *case.plan.argv[where.index + 1 :]])
