"""Makes one job's evidence out of that of its copies. Pure functions."""

from collections.abc import Sequence
from dataclasses import replace

from launchcheck.analysis.visibility import visible_gpus
from launchcheck.model.container import ContainerVisit
from launchcheck.model.evidence import Evidence
from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import VISIBLE, Mistake, Rank
from launchcheck.plan.groups import join, with_doubt_if_separate
from launchcheck.plan.launchers.table import with_traits
from launchcheck.plan.task_programs import common_reading


def merge_evidence(copies: Sequence[Evidence], starter: str, complete: bool) -> tuple[Evidence, list[list[Rank]]]:
    """The whole, and each copy's ranks in it. `starter` is what started the copies, for messages."""
    numbered_ranks, mistakes_between = join([copy.plan for copy in copies], starter)
    nodes, first = _nodes(copies), copies[0].plan
    own = [
        [replace(rank, env=_own_variables(copy, rank, nodes, first.env)) for rank in ranks]
        for copy, ranks in zip(copies, numbered_ranks, strict=True)
    ]
    everyone = sorted((rank for ranks in own for rank in ranks), key=lambda rank: rank.rank)
    mistakes = _own_mistakes(copies, own)
    if complete:  # with a copy missing, the others cannot be counted or compared
        mistakes += mistakes_between
    plan = replace(
        first,
        launcher=first.task_of or first.launcher,
        program=first.program and common_reading([copy.plan.program for copy in copies if copy.plan.program]),
        unnamed_hosts=(),
        ranks=tuple(everyone),
        world_size=len(everyone),
        mistakes=tuple(mistakes),
        not_understood=tuple(dict.fromkeys(word for copy in copies for word in copy.plan.not_understood)),
        static_because=next((copy.plan.static_because for copy in copies if copy.plan.static_because), None),
    )
    plan = with_doubt_if_separate(plan, [copy.plan for copy in copies])
    # One look at each host's interpreter is enough, and the first is that of the host's first rank.
    inspections = {copy.nodes[0].host: copy.trials for copy in reversed(copies)}
    trials = tuple(trial for host in nodes for trial in inspections[host])
    whole = replace(copies[0], plan=with_traits(plan), nodes=tuple(nodes.values()), trials=trials, copies=len(copies))
    return replace(whole, visit=_visit(copies)), own


def _visit(copies: Sequence[Evidence]) -> ContainerVisit | None:
    visits = [copy.visit for copy in copies if copy.visit]
    failures = {failure.host: failure for visit in visits for failure in visit.failures}
    return replace(visits[0], failures=tuple(failures.values())) if visits else None


def _own_mistakes(copies: Sequence[Evidence], own: Sequence[Sequence[Rank]]) -> list[Mistake]:
    """Each once, with the ranks of all the copies that have it."""
    culprits: dict[Mistake, list[int]] = {}
    for copy, ranks in zip(copies, own, strict=True):
        for mistake in copy.plan.mistakes:
            culprits.setdefault(mistake, []).extend(rank.rank for rank in ranks)
    return [replace(mistake, ranks=tuple(ranks)) for mistake, ranks in culprits.items()]


def _nodes(copies: Sequence[Evidence]) -> dict[str, NodeFacts]:
    """Under device cgroups each copy sees only its own GPUs, so a host's are the union."""
    nodes: dict[str, NodeFacts] = {}
    for node in (copy.nodes[0] for copy in copies):
        known = nodes.setdefault(node.host, node)
        more = [gpu for gpu in node.gpus if gpu.uuid not in {each.uuid for each in known.gpus}]
        gpus = [
            replace(gpu, index=len(known.gpus) + place) if gpu.index in {each.index for each in known.gpus} else gpu
            for place, gpu in enumerate(more)
        ]
        nodes[node.host] = replace(known, gpus=(*known.gpus, *gpus), busy_ports=known.busy_ports or node.busy_ports)
    return nodes


def _own_variables(copy: Evidence, rank: Rank, nodes: dict[str, NodeFacts], common: dict[str, str]) -> dict[str, str]:
    env = {name: value for name, value in copy.plan.env.items() if common.get(name) != value} | rank.env
    node, listed = copy.nodes[0], copy.plan.variable(rank, VISIBLE)
    if len(node.gpus) != len(nodes[node.host].gpus) or (listed is None and VISIBLE in common):
        env[VISIBLE] = ",".join(gpu.uuid or "" for gpu in visible_gpus(node, listed).gpus)
    return env
