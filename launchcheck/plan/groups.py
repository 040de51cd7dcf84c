"""Joins the plans of several tasks into one job, and finds the mistakes that lie between them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from launchcheck.model.plan import Group, Mistake, Plan, Rank
from launchcheck.model.words import count, listed
from launchcheck.plan.context import output_of_hostname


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
    static = len(groups) == len(tasks) and groups[0].static
    order = sorted(range(len(tasks)), key=lambda index: groups[index].node_rank if static else index)
    own = [own_ranks(task) for task in tasks]
    together = len(groups) == len(tasks) and groups[0].most_hosts > 1
    size, number = sum(map(len, own)), 0
    for position, index in enumerate(order):
        for place, rank in enumerate(own[index]):
            names = {
                "RANK": number,
                "ROLE_RANK": number,
                "GROUP_RANK": position,
                "WORLD_SIZE": size,
                "ROLE_WORLD_SIZE": size,
                "GROUP_WORLD_SIZE": len(tasks),
            }
            env = rank.env | {name: str(value) for name, value in names.items() if together and name in rank.env}
            own[index][place] = replace(rank, rank=number, env=env)
            number += 1
    mistakes = list(_between(tasks, groups, own, starter)) if tasks[0].launcher != "python" and all(own) else []
    return own, mistakes


def _between(
    tasks: Sequence[Plan], groups: Sequence[Group], own: Sequence[Sequence[Rank]], starter: str
) -> Iterator[Mistake]:
    launcher, hosts = tasks[0].launcher, [ranks[0].host for ranks in own]
    crowded, on_one_host = Counter(hosts).most_common(1)[0]
    group = groups[0] if len(groups) == len(tasks) else None
    if on_one_host > 1 and (group is None or len(tasks) > group.most_hosts):
        message = f"{starter} starts {launcher} {on_one_host} times on {crowded}, and each starts {count(len(own[0]), 'rank')} of its own"
        fix = f"start one task a host (--ntasks-per-node=1), since {launcher} starts the ranks"
        yield Mistake(
            "duplicate-gpu",
            message,
            fix,
            certain=len(own[0]) > 1 and bool(group and (group.static or group.most_hosts > 1)),
        )
        return
    if group is None:
        return
    if len(tasks) < group.least_hosts:
        message = f"{launcher} waits for {group.least_hosts} hosts, and {starter} starts it on {len(tasks)}"
        yield Mistake(
            "not-enough-slots",
            message,
            f"--nnodes {len(tasks)}\nask Slurm for --nodes={group.least_hosts} --ntasks-per-node=1",
        )
    elif len(tasks) > group.most_hosts:
        fate = "each trains alone" if group.most_hosts == 1 else "the rest never join"
        message = f"{starter} starts {launcher} on {len(tasks)} hosts, and it is told of {group.most_hosts}: {fate}"
        fix = (
            f"--nnodes {len(tasks)}"
            + " --rdzv-backend c10d --rdzv-endpoint HOST:29500, without --standalone" * group.meets_on_loopback
        )
        yield Mistake("rendezvous-timeout", message, fix, certain=False)
    node_rank, sharing = Counter(each.node_rank for each in groups).most_common(1)[0]
    if group.static and group.most_hosts > 1 and sharing > 1:
        culprits = [index for index, each in enumerate(groups) if each.node_rank == node_rank]
        message = f"{listed([hosts[index] for index in culprits])} are all given node rank {node_rank}"
        fix = "use --rdzv-backend c10d --rdzv-endpoint HOST:PORT, which needs none\nlet each task expand it: srun bash -c '… --node-rank $SLURM_NODEID …'"
        yield Mistake(
            "duplicate-node-rank", message, fix, ranks=tuple(rank.rank for index in culprits for rank in own[index])
        )
    if (
        group.most_hosts > 1
        and len(set(hosts)) > 1
        and all(
            each.meets_on_loopback or each.master == output_of_hostname(host)
            for each, host in zip(groups, hosts, strict=True)
        )
    ):
        message = f"the hosts are to meet at {group.master if group.meets_on_loopback else '$(hostname)'}, which on each host is that host itself"
        yield Mistake(
            "rendezvous-timeout",
            message,
            'give the first host\'s name: $(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)',
        )
