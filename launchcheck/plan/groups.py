"""Joins the plans of several tasks into one job, and finds the mistakes that lie between them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.plan import UNKNOWN, Group, Mistake, Plan, Rank
from launchcheck.model.words import count, listed
from launchcheck.plan.context import Context, output_of_hostname
from launchcheck.plan.doubts import with_doubt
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


def with_hosts_allocated(plan: Plan, context: Context) -> Plan:
    """Of a job's tasks only the first needs this, and each count goes through all the hosts."""
    if plan.group is None:
        return plan
    from launchcheck.plan.slurm.allocation import hosts_in_the_job

    return replace(plan, group=replace(plan.group, hosts_allocated=hosts_in_the_job(context)))


def join(tasks: Sequence[Plan], starter: str) -> tuple[list[list[Rank]], list[Mistake]]:
    """Each task's ranks, numbered across the job. `starter` is what runs the tasks, for messages."""
    groups = [task.group for task in tasks if task.group]
    if len(groups) < len(tasks):
        groups = []
    are_separate = _are_separate_jobs(tasks)
    own = _renumbered([own_ranks(task) for task in tasks], [] if are_separate else groups)
    if tasks[0].launcher == PLAIN_PYTHON or are_separate or not all(own):
        return own, []
    return own, _mistakes_between(own, groups, tasks[0], starter)


def with_doubt_if_separate(plan: Plan, tasks: Sequence[Plan]) -> Plan:
    """A plan holds one job, and the ranks of several need neither a GPU each nor a way to each other."""
    if not _are_separate_jobs(tasks):
        return plan
    reason = f"each {tasks[0].launcher} belongs to a job of its own"
    plan = replace(plan, static_because=plan.static_because or reason)
    return with_doubt(plan, f"the separate {tasks[0].launcher} jobs that run side by side")


def _are_separate_jobs(tasks: Sequence[Plan]) -> bool:
    """Whether the tasks meet in several places, with all its hosts at each, as with one torchrun for each seed."""
    places: dict[tuple[str, str, str], list[Group]] = {}
    for group in (task.group for task in tasks):
        if group is None:
            return False
        # A launcher that is alone meets at its own host, whatever it calls that.
        master = group.master if group.most_hosts > 1 else ""
        places.setdefault((master, group.port, "" if group.static else group.run_id), []).append(group)
    is_complete = (
        each[0].most_hosts == 1 or each[0].least_hosts <= len(each) <= each[0].most_hosts for each in places.values()
    )
    return len(places) > 1 and all(is_complete)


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
    own: Sequence[Sequence[Rank]], groups: Sequence[Group], first: Plan, starter: str
) -> list[Mistake]:
    """`own` and `groups` have an entry for each task. `groups` is empty where the launcher has no rendezvous."""
    group, launcher = groups[0] if groups else None, str(first.launcher)
    if crowded := _several_on_one_host(own, group, first, starter):
        return [crowded]
    if group is None:
        return []
    mistakes = [_wrong_host_count(groups, own, launcher, starter)]
    if group.most_hosts > 1:
        mistakes += [_shared_node_rank(own, groups, launcher), _each_meets_at_itself(own, groups)]
    return [replace(mistake, needs_a_meeting=group.only_the_ranks_meet) for mistake in mistakes if mistake]


def _several_on_one_host(
    own: Sequence[Sequence[Rank]], group: Group | None, first: Plan, starter: str
) -> Mistake | None:
    launcher = first.launcher
    host, times = Counter(ranks[0].host for ranks in own).most_common(1)[0]
    if times == 1 or (group and len(own) <= group.most_hosts):
        return None
    message = (
        f"{starter} starts {launcher} {times} times on {host}, and each starts {count(len(own[0]), 'rank')} of its own"
    )
    fix = f"start one task a host (--ntasks-per-node=1), since {launcher} starts the ranks"
    has_a_fixed_port = first.port is not None and first.port.certain  # a recent torchrun that is alone takes any
    meet_in_one_place = bool(group and (has_a_fixed_port or group.most_hosts > 1))
    return Mistake("duplicate-gpu", message, fix, certain=len(own[0]) > 1 and meet_in_one_place)


def _wrong_host_count(
    groups: Sequence[Group], own: Sequence[Sequence[Rank]], launcher: str, starter: str
) -> Mistake | None:
    group, hosts, flags = groups[0], len(own), host_flags(launcher)
    fix = flags.for_hosts(hosts, len(own[0]))
    if hosts < group.least_hosts:
        message = f"{launcher} waits for {group.least_hosts} hosts, and {starter} starts it on {hosts}"
        fix += f"\nask Slurm for --nodes={group.least_hosts} --ntasks-per-node=1"
        if _others_may_join(groups):
            return Mistake("not-enough-slots", message + ": other commands must start the rest", fix, certain=False)
        return Mistake("not-enough-slots", message, fix)
    if hosts <= group.most_hosts:
        return None
    outcome = "each trains alone" if group.most_hosts == 1 else "the rest never join"
    message = f"{starter} starts {launcher} on {hosts} hosts, and it is told of {group.most_hosts}: {outcome}"
    if group.meets_on_loopback:
        fix += " " + flags.meeting_place
    return Mistake("rendezvous-timeout", message, fix, certain=False)


def _others_may_join(groups: Sequence[Group]) -> bool:
    """Whether these launchers look like one part of a job, as with one srun for each host."""
    group = groups[0]
    if group.least_hosts < group.most_hosts or group.least_hosts <= group.hosts_allocated:
        return True  # it is elastic, or the allocation has hosts for the rest
    if group.static and all(each.node_rank > 0 for each in groups):
        return True
    names_its_master = group.static and not group.meets_on_loopback
    return len(groups) == 1 and (names_its_master or not group.hosts_allocated)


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
    ranks = tuple(rank.rank for its_ranks in culprits for rank in its_ranks)
    # More tasks than one job takes may be meant for several, each with its own meeting place.
    certain = len(groups) <= groups[0].most_hosts or UNKNOWN not in groups[0].master + groups[0].port
    return Mistake("duplicate-node-rank", message, fix, certain, ranks)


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
