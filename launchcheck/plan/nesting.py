"""Puts a launcher's tasks together with what each of them runs: a program, or another launcher."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace

from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import PROBE, Plan, Rank, in_place_of_probe
from launchcheck.model.program import ProgramKind
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.groups import join
from launchcheck.plan.remote import master_at

_MOST_TASKS_READ = 4096  # each by itself, where a task's variables change what it runs


def nest(outer: Plan, launch: Launch, context: Context, read: Callable[[Sequence[str], Context], Plan]) -> Plan:
    words = outer.argv[launch.program_at :]
    if launch.launcher == "mpirun" and ":" in words[1:-1]:
        words = words[: words.index(":", 1)]

    def read_task(task: Rank) -> Plan:
        node = context.node if task.host == context.node.host else NodeFacts(task.host)
        return read(words, replace(context, env={**context.env, **task.env}, node=node, in_task=True))

    tasks = list(outer.ranks) or [Rank(0, 0, context.node.host)]
    first = read_task(tasks[0])
    if first.script_because:
        inside = shlex.join([*outer.argv[: launch.program_at], "launchcheck", *outer.argv[launch.program_at :]])
        outer = replace(
            outer, static_because=outer.static_because or f"{first.script_because}; to check it as it starts: {inside}"
        )
    if first.script and first.script.launches and first.script.launches[0].conditional:
        outer = replace(outer, not_understood=(*outer.not_understood, f"the conditions around {first.script_line}"))
    if first.launcher not in (None, "python"):
        return _launcher_in_launcher(outer, launch, first, tasks, read_task, context.node.host)
    varies = (first.script_line or first.wrappers) and len(tasks) <= _MOST_TASKS_READ
    inner = [first, *(read_task(task) if varies else first for task in tasks[1:])]
    ranks = [
        replace(task, env=task.env | plan.ranks[0].env) if plan.ranks and plan.ranks[0].env else task
        for task, plan in zip(outer.ranks, inner, strict=False)
    ]
    program = first.program
    if program and program.kind == ProgramKind.OTHER:
        program = replace(program, interpreter=launch.own_python)
    static_because = outer.static_because or first.static_because
    # The probe's tasks share one command, so each sets for itself what its script gives it alone.
    own = [plan.ranks[0].env if plan.ranks else {} for plan in inner]
    differing = tuple(
        dict.fromkeys(name for env in own for name in env if own[0].get(name) != env[name] or name not in own[-1])
    )
    wrappers = tuple(word for word in first.wrappers if word.partition("=")[0] not in differing)
    return replace(
        _inherit(outer, first),
        ranks=tuple(ranks),
        program=program,
        wrappers=wrappers,
        task_variables=differing,
        launcher_argv=in_place_of_probe(outer.launcher_argv, (*wrappers, PROBE)),
        static_because=static_because,
    )


def _inherit(outer: Plan, inner: Plan) -> Plan:
    return replace(
        outer,
        wrappers=inner.wrappers,
        container=outer.container or inner.container,
        left_out=inner.left_out or outer.left_out,
        written=inner.written or outer.written,
        script_line=inner.script_line,
        other_launches=inner.other_launches,
        mistakes=outer.mistakes + inner.mistakes,
        not_understood=outer.not_understood + inner.not_understood,
    )


def _launcher_in_launcher(
    outer: Plan, launch: Launch, first: Plan, tasks: list[Rank], read_task: Callable[[Rank], Plan], here: str
) -> Plan:
    inherited = _inherit(outer, first)
    ranks, world_size, mistakes = list(first.ranks), first.world_size, inherited.mistakes
    if outer.world_size and len(tasks) <= _MOST_TASKS_READ and (len(tasks) > 1 or first.group):
        plans = [first, *map(read_task, tasks[1:])]
        own, between = join(plans, launch.launcher)
        ranks = sorted(
            (replace(rank, env=task.env | rank.env) for task, mine in zip(tasks, own, strict=True) for rank in mine),
            key=lambda rank: rank.rank,
        )
        # How Slurm spreads tasks that it was not told how to spread is its own affair.
        between = [
            replace(each, certain=False) if outer.layout_guessed and not each.code.startswith("not-") else each
            for each in between
        ]
        mistakes = tuple(dict.fromkeys([*mistakes, *(each for plan in plans[1:] for each in plan.mistakes), *between]))
        world_size = len(ranks) if first.group and first.group.most_hosts > 1 and not between else first.world_size
    else:
        ranks = [replace(rank, env=tasks[0].env | rank.env) for rank in ranks]
    where = first.rank_count
    one_task = len(tasks) == 1 and PROBE in outer.launcher_argv
    # The one task forks the ranks, or runs the inner launcher, inside whatever the outer one gives it.
    around = tuple(word for word in outer.launcher_argv if word != PROBE)
    # With a task on each of several hosts, that host's agent stands in for it.
    by_agents = outer.remote and len(tasks) == len(outer.hosts) and not first.launcher_argv and not first.remote
    group, remote = first.group, first.remote or outer.remote
    return replace(
        inherited,
        launcher=first.launcher,
        ranks=tuple(ranks),
        world_size=world_size,
        program=first.program,
        controller=first.controller,
        gpu_flag=outer.gpu_flag or first.gpu_flag,
        port=first.port if outer.ranks and tasks[0].host == here and not outer.static_because else None,
        rank_count=where and replace(where, index=where.index + launch.program_at),
        binds_gpus=False,
        wrappers=first.wrappers if remote else (*around, *first.wrappers),
        remote=remote and replace(remote, origin=(outer.remote or remote).origin, relaunch=()),
        master=master_at(group.master, group.port, exclusive=group.static)
        if group and len(tasks) > 1
        else first.master,
        interfaces=first.interfaces,
        launcher_argv=(*around, *first.launcher_argv) if first.launcher_argv else (),
        static_because=outer.static_because
        or first.static_because
        or (
            None
            if one_task or (by_agents and (group is None or group.most_hosts >= len(tasks)))
            else f"to check the ranks, put launchcheck inside: {launch.launcher} … launchcheck {first.launcher} …"
        ),
        mistakes=mistakes,
    )
