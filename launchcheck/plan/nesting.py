"""Puts a launcher's tasks together with what each of them runs: a program, or another launcher."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import PROBE, Master, Plan, Rank, in_place_of_probe
from launchcheck.model.program import ProgramKind
from launchcheck.plan.containers.tasks import as_seen_inside, with_a_container_a_task
from launchcheck.plan.context import Context, Launch, unknown
from launchcheck.plan.doubts import with_doubt
from launchcheck.plan.groups import join, with_doubt_if_separate, with_hosts_allocated
from launchcheck.plan.launchers.table import PLAIN_PYTHON
from launchcheck.plan.remote import master_at
from launchcheck.plan.task_programs import for_all_tasks

_MOST_TASKS_READ = 4096  # up to this many are read one by one, since a task's variables may change what it runs
_SLURMS_OWN_ON_EACH_HOST = ("SLURM_NODEID", "SLURM_PROCID", "SLURMD_NODENAME")


def nest(outer: Plan, launch: Launch, context: Context, read: Callable[[Sequence[str], Context], Plan]) -> Plan:
    words = outer.argv[launch.program_at : launch.program_end]
    tasks = list(outer.ranks) or [Rank(0, 0, context.node.host)]

    def read_task(task: Rank) -> Plan:
        node = context.node if task.host == context.node.host else NodeFacts(task.host)
        env, is_later = {**context.env, **task.env}, task is not tasks[0]
        if launch.launcher != "srun" and node is not context.node:  # MPI may reach that host with an srun of its own
            env |= {name: unknown(name) for name in _SLURMS_OWN_ON_EACH_HOST if name in env}
        in_task = replace(context, env=env, node=node, in_task=True, own_ranks_only=is_later)
        if launch.launcher == "srun" and launch.remote is None and node is not context.node:
            in_task = replace(in_task, waits_for_its_host=True)
        return read((words[0], *_rank_argument(launch, task), *words[1:]), in_task)

    first = with_hosts_allocated(read_task(tasks[0]), context)
    outer = _with_doubts_of_a_script(outer, launch, first)
    has_a_launcher = first.launcher not in (None, PLAIN_PYTHON)
    may_vary = has_a_launcher or first.script_line or first.wrappers or first.container_run or launch.rank_flags
    if may_vary and len(tasks) <= _MOST_TASKS_READ:
        plans = [first, *map(read_task, tasks[1:])]
        plans[0] = for_all_tasks(plans)
    else:
        samples = [read_task(tasks[1]), read_task(tasks[-1])] if may_vary else []
        plans = [for_all_tasks([first, *samples])] * len(tasks)
    tasks = [as_seen_inside(task, first.container_run) for task in tasks]
    if has_a_launcher:
        plan = _launcher_in_launcher(outer, launch, tasks, plans, context.node.host)
    else:
        plan = _program_in_launcher(replace(outer, ranks=tuple(tasks[: len(outer.ranks)])), launch, plans)
    return with_a_container_a_task(plan, outer, plans)


def _rank_argument(launch: Launch, task: Rank) -> list[str]:
    """deepspeed and torch.distributed.launch give `--local_rank` to a command that is not Python, too."""
    if len(launch.rank_flags) > 1:  # its spelling is not known
        return [unknown("local_rank")]
    return [f"{flag}={task.local_rank}" for flag in launch.rank_flags]


def _with_doubts_of_a_script(outer: Plan, launch: Launch, inner: Plan) -> Plan:
    if inner.script_because and not outer.static_because:
        inside = shlex.join([*outer.argv[: launch.program_at], "launchcheck", *outer.argv[launch.program_at :]])
        outer = replace(outer, static_because=f"{inner.script_because}; to check it as it starts: {inside}")
    if inner.script and inner.script.launches and inner.script.launches[0].conditional:
        outer = with_doubt(outer, f"the conditions around {inner.script_line}")
    return outer


def _program_in_launcher(outer: Plan, launch: Launch, plans: Sequence[Plan]) -> Plan:
    """`plans` has one for each task."""
    first = plans[0]
    envs = [plan.ranks[0].env if plan.ranks else {} for plan in plans]
    ranks = [replace(task, env=task.env | env) if env else task for task, env in zip(outer.ranks, envs, strict=False)]
    program = first.program
    if program and program.kind == ProgramKind.OTHER:
        program = replace(program, interpreter=launch.own_python)
    # The probe's tasks share one command line, so a variable that differs between them cannot be set on it.
    differing = _differing_names(envs)
    wrappers = tuple(word for word in first.wrappers if word.partition("=")[0] not in differing)
    return replace(
        _inherit(outer, first),
        ranks=tuple(ranks),
        program=program,
        wrappers=wrappers,
        task_variables=differing,
        launcher_argv=in_place_of_probe(outer.launcher_argv, (*wrappers, PROBE)),
        static_because=outer.static_because or first.static_because,
    )


def _differing_names(envs: Sequence[Mapping[str, str]]) -> tuple[str, ...]:
    names = (name for env in envs for name in env if envs[0].get(name) != env[name] or name not in envs[-1])
    return tuple(dict.fromkeys(names))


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
        assumptions=outer.assumptions + inner.assumptions,
        not_understood=outer.not_understood + inner.not_understood,
    )


def _launcher_in_launcher(outer: Plan, launch: Launch, tasks: list[Rank], plans: Sequence[Plan], here: str) -> Plan:
    first = plans[0]
    plan = _inherit(outer, first)
    if outer.world_size and len(tasks) <= _MOST_TASKS_READ and (len(tasks) > 1 or first.group):
        plan = with_doubt_if_separate(_with_ranks_of_all_tasks(plan, tasks, plans, launch.launcher), plans)
    else:
        ranks = tuple(replace(rank, env=tasks[0].env | rank.env) for rank in first.ranks)
        plan = replace(plan, ranks=ranks, world_size=first.world_size)
    listens_here = outer.ranks and tasks[0].host == here and not outer.static_because
    rank_count = first.rank_count
    return replace(
        _with_probe_command(plan, outer, first),
        launcher=first.launcher,
        program=first.program,
        controller=first.controller,
        gpu_flag=outer.gpu_flag or first.gpu_flag,
        port=first.port if listens_here else None,
        rank_count=rank_count and replace(rank_count, index=rank_count.index + launch.program_at),
        binds_gpus=False,
        master=_master(first, len(tasks)),
        interfaces=first.interfaces,
        server=first.server,
        ray=first.ray,
        static_because=plan.static_because or first.static_because or _why_not_probed(outer, first, len(tasks)),
    )


def _with_ranks_of_all_tasks(plan: Plan, tasks: Sequence[Rank], inner: Sequence[Plan], starter: str) -> Plan:
    ranks_by_task, between = join(inner, starter)
    ranks = [
        replace(rank, env=task.env | rank.env) for task, own in zip(tasks, ranks_by_task, strict=True) for rank in own
    ]
    if plan.layout_guessed:  # Slurm may spread the tasks otherwise, so only a shortage of them stays certain
        between = [each if each.code == "not-enough-slots" else replace(each, certain=False) for each in between]
    of_other_tasks = [mistake for each in inner[1:] for mistake in each.mistakes]
    group = inner[0].group
    form_one_job = group and group.most_hosts > 1 and not between
    return replace(
        plan,
        ranks=tuple(sorted(ranks, key=lambda rank: rank.rank)),
        world_size=len(ranks) if form_one_job else inner[0].world_size,
        mistakes=tuple(dict.fromkeys([*plan.mistakes, *of_other_tasks, *between])),
    )


def _with_probe_command(plan: Plan, outer: Plan, inner: Plan) -> Plan:
    """On one host, the probe runs inside the outer launcher's task. On several, each host's agent takes a task's place."""
    outer_words = tuple(word for word in outer.launcher_argv if word != PROBE)
    remote = inner.remote or outer.remote
    return replace(
        plan,
        wrappers=inner.wrappers if remote else (*outer_words, *inner.wrappers),
        remote=remote and replace(remote, origin=(outer.remote or remote).origin, relaunch=()),
        launcher_argv=(*outer_words, *inner.launcher_argv) if inner.launcher_argv else (),
    )


def _master(inner: Plan, task_count: int) -> Master | None:
    if inner.group and task_count > 1:
        master = master_at(inner.group.master, inner.group.port, exclusive=inner.group.static)
        return master and replace(master, only_passed_on=inner.group.only_the_ranks_meet)
    return inner.master


def _why_not_probed(outer: Plan, inner: Plan, task_count: int) -> str | None:
    if task_count == 1 and PROBE in outer.launcher_argv:
        return None
    has_a_task_a_host = outer.remote and task_count == len(outer.hosts)
    agents_can_fork_the_ranks = not inner.launcher_argv and not inner.remote
    all_tasks_join = inner.group.most_hosts >= task_count if inner.group else not inner.server
    if has_a_task_a_host and agents_can_fork_the_ranks and all_tasks_join:
        return None
    return f"to check the ranks, put launchcheck inside: {outer.launcher} … launchcheck {inner.launcher} …"
