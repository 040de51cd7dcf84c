"""Joins the plans of several tasks into one job, and finds the mistakes that lie between them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.plan import Group, Mistake, Plan, Rank
from launchcheck.model.words import count, listed
from launchcheck.plan.context import output_of_hostname
from launchcheck.plan.launchers.host_flags import host_flags
from launchcheck.plan.launchers.table import PLAIN_PYTHON


def own_ranks(plan: Plan) -> list[Rank]:
    """Those that this very command starts. A torchrun of several hosts also plans the others'."""
    group = plan.group
    return [
        rank
        for rank in plan.ranks
        if group is None or rank.env.get("GROUP_RANK", rank.env.get("CROSS_RANK")) == str(group.node_rank)
    ]


def join(tasks: Sequence[Plan], starter: str) -> tuple[list[list[Rank]], list[Mistake]]:
    """Each task's ranks, numbered across the job. `starter` is what runs the tasks, for messages."""
    groups = [task.group for task in tasks if task.group]
    if len(groups) < len(tasks):
        groups = []
    own = _renumbered([own_ranks(task) for task in tasks], groups)
    if tasks[0].launcher == PLAIN_PYTHON or not all(own):
        return own, []
    return own, _mistakes_between(own, groups, str(tasks[0].launcher), starter)


def _renumbered(own: Sequence[Sequence[Rank]], groups: Sequence[Group]) -> list[list[Rank]]:
    order = list(range(len(own)))
    if groups and groups[0].static:
        order.sort(key=lambda index: groups[index].node_rank)
    form_one_job = groups and groups[0].most_hosts > 1
    size, number = sum(map(len, own)), 0
    renumbered: list[list[Rank]] = [[] for _ in own]
    for position, index in enumerate(order):
        for rank in own[index]:
            values = {
                "RANK": number,
                "ROLE_RANK": number,
                "GROUP_RANK": position,
                "WORLD_SIZE": size,
                "ROLE_WORLD_SIZE": size,
                "GROUP_WORLD_SIZE": len(own),
            }
            env = rank.env | {name: str(value) for name, value in values.items() if form_one_job and name in rank.env}
            renumbered[index].append(replace(rank, rank=number, env=env))
            number += 1
    return renumbered


def _mistakes_between(
    own: Sequence[Sequence[Rank]], groups: Sequence[Group], launcher: str, starter: str
) -> list[Mistake]:
    """`own` and `groups` have an entry for each task. `groups` is empty where the launcher has no rendezvous."""
    group = groups[0] if groups else None
    if crowded := _several_on_one_host(own, group, launcher, starter):
        return [crowded]
    if group is None:
        return []
    mistakes = [_wrong_host_count(group, own, launcher, starter)]
    if group.most_hosts > 1:
        mistakes += [_shared_node_rank(own, groups, launcher), _each_meets_at_itself(own, groups)]
    return [mistake for mistake in mistakes if mistake]


def _several_on_one_host(
    own: Sequence[Sequence[Rank]], group: Group | None, launcher: str, starter: str
) -> Mistake | None:
    host, times = Counter(ranks[0].host for ranks in own).most_common(1)[0]
    if times == 1 or (group and len(own) <= group.most_hosts):
        return None
    message = (
        f"{starter} starts {launcher} {times} times on {host}, and each starts {count(len(own[0]), 'rank')} of its own"
    )
    fix = f"start one task a host (--ntasks-per-node=1), since {launcher} starts the ranks"
    certain = len(own[0]) > 1 and bool(group and (group.static or group.most_hosts > 1))
    return Mistake("duplicate-gpu", message, fix, certain)


def _wrong_host_count(group: Group, own: Sequence[Sequence[Rank]], launcher: str, starter: str) -> Mistake | None:
    hosts, flags = len(own), host_flags(launcher)
    fix = flags.for_hosts(hosts, len(own[0]))
    if hosts < group.least_hosts:
        message = f"{launcher} waits for {group.least_hosts} hosts, and {starter} starts it on {hosts}"
        fix += f"\nask Slurm for --nodes={group.least_hosts} --ntasks-per-node=1"
        is_elastic = group.least_hosts < group.most_hosts  # and so made for hosts that join from other jobs
        return Mistake("not-enough-slots", message, fix, certain=not is_elastic)
    if hosts <= group.most_hosts:
        return None
    outcome = "each trains alone" if group.most_hosts == 1 else "the rest never join"
    message = f"{starter} starts {launcher} on {hosts} hosts, and it is told of {group.most_hosts}: {outcome}"
    if group.meets_on_loopback:
        fix += " " + flags.meeting_place
    return Mistake("rendezvous-timeout", message, fix, certain=False)


def _shared_node_rank(own: Sequence[Sequence[Rank]], groups: Sequence[Group], launcher: str) -> Mistake | None:
    node_rank, times = Counter(group.node_rank for group in groups).most_common(1)[0]
    if times == 1 or not groups[0].static:
        return None
    culprits = [ranks for ranks, group in zip(own, groups, strict=True) if group.node_rank == node_rank]
    message = f"{listed([ranks[0].host for ranks in culprits])} are each given node rank {node_rank}"
    flags = host_flags(launcher)
    fix = f"let each task expand it: srun bash -c '… {flags.node_rank} $SLURM_NODEID …'"
    if flags.without_node_rank:
        fix = f"use {flags.without_node_rank}, which needs none\n{fix}"
    return Mistake("duplicate-node-rank", message, fix, ranks=tuple(rank.rank for ranks in culprits for rank in ranks))


def _each_meets_at_itself(own: Sequence[Sequence[Rank]], groups: Sequence[Group]) -> Mistake | None:
    hosts = [ranks[0].host for ranks in own]
    all_name_themselves = all(
        group.meets_on_loopback or group.master == output_of_hostname(host)
        for group, host in zip(groups, hosts, strict=True)
    )
    if len(set(hosts)) == 1 or not all_name_themselves:
        return None
    address = groups[0].master if groups[0].meets_on_loopback else "$(hostname)"
    message = f"the hosts are to meet at {address}, which on each host is that host itself"
    fix = 'give the first host\'s name: $(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)'
    return Mistake("rendezvous-timeout", message, fix)
