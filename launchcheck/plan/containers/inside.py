"""Plans the command that a container runs: from within it once it has been entered, and otherwise from its words alone."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from launchcheck.model.container import Container
from launchcheck.model.plan import VISIBLE, Plan, Rank
from launchcheck.model.program import Program, ProgramKind
from launchcheck.plan.containers.command import ContainerCommand
from launchcheck.plan.containers.tasks import OWN_NETWORK
from launchcheck.plan.context import Context, Inside
from launchcheck.plan.interpreter import is_python
from launchcheck.plan.launchers.table import COMMAND_NAMES, PLAIN_PYTHON

Read = Callable[[Sequence[str], Context], Plan]
_WORTH_KEEPING = re.compile(
    r"CUDA_VISIBLE_DEVICES|NCCL_(?!VERSION|HOME|ROOT|LIB|INC|DIR)\w+|GLOO_\w+|MASTER_(ADDR|PORT)"
    r"|RANK|SLURM_PROCID|OMPI_COMM_WORLD_RANK|PMI_RANK|HOROVOD_RANK"
)
_OF_A_TASK = re.compile(f"RANK|ID$|SIZE|^MASTER_|{VISIBLE}")
_ONLY_RUN_THEIR_ARGUMENTS = ("tini", "dumb-init", "catatonit", "docker-init")


def read_inside(outer: Plan, command: ContainerCommand, context: Context, read: Read) -> Plan:
    """`outer` has the whole command, from the runtime's name on."""
    container, inside = command.container, context.inside
    typed = outer.argv[command.command_at :]
    words, entry_point = _command_line(command, typed, inside)
    within = _context_inside(command, context)
    if context.stops_at_containers or not words:
        inner = _unread(typed, context, is_a_stand_in=context.stops_at_containers)
    else:
        inner = read(words, within)
    has_read_no_file = inside is None and "--env-file" in " ".join(container.options)
    lost = [name for name in context.env if _WORTH_KEEPING.fullmatch(name) and name not in within.env]
    container = replace(
        container,
        follows_writes=bool(context.written),
        entry_point=entry_point,
        lost_variables=() if has_read_no_file else tuple(lost),
        is_entered=inside is not None,
    )
    count, offset = inner.rank_count, len(outer.argv) - len(words)
    is_typed = count is not None and count.index + offset >= command.command_at
    return replace(
        inner,
        argv=outer.argv,
        container=container.name,
        container_run=container,
        ranks=_ranks_with(_of_this_task(command, context), inner.ranks),
        rank_count=replace(count, index=count.index + offset) if count and is_typed else None,
        # On a network of its own it has names that are not this host's.
        mistakes=tuple(
            each
            for each in inner.mistakes
            if each.certain or not (container.has_own_network and each.code == "rendezvous-timeout")
        ),
        remote=inner.remote and replace(inner.remote, relaunch=()),
        not_understood=(*command.not_understood, *inner.not_understood),
        script=inner.script and replace(inner.script, reads_bash_env=False),
        static_because=inner.static_because or _why_not_probed(inner, container),
    )


def _command_line(
    command: ContainerCommand, typed: Sequence[str], inside: Inside | None
) -> tuple[Sequence[str], str | None]:
    """What the container runs, as far as that can be told, and the entry point that was taken to hand over to it."""
    if command.runs_images_script:
        return typed, "the image's entry point"
    entry_point = command.entry_point
    if inside and not command.container.has_own_entry_point:
        entry_point, typed = inside.entry_point, typed or inside.default_command
    name = os.path.basename("".join(entry_point[:1]))
    if name in _ONLY_RUN_THEIR_ARGUMENTS and entry_point[1:] in ((), ("--",)):
        return typed, None
    is_a_plain_shell = name in ("sh", "bash") and entry_point[1:] in ((), ("-c",))
    if not entry_point or is_python(name) or name in COMMAND_NAMES or is_a_plain_shell:
        return (*entry_point, *typed), None
    return typed, f"the entry point {name}"


def _unread(typed: Sequence[str], context: Context, is_a_stand_in: bool) -> Plan:
    if not is_a_stand_in:
        return Plan(tuple(typed), not_understood=("the image's own command",))
    program = Program(ProgramKind.UNSEEN, "".join(typed[:1]))
    return Plan(tuple(typed), PLAIN_PYTHON, 1, (Rank(0, 0, context.node.host),), program)


def _context_inside(command: ContainerCommand, context: Context) -> Context:
    """No launcher is asked in there."""
    container, inside = command.container, context.inside
    if inside is None:
        env = {**(context.env if container.keeps_variables else {}), **command.variables}
        count_gpus = context.count_gpus if container.gpus is None else lambda _: len(container.gpus or ())
        return replace(context, env=env, container=container.name, opaque=True, run=None, count_gpus=count_gpus)
    # The check's container is no task of the launcher's, so it lacks the variables of one.
    of_the_task = {name: value for name, value in context.env.items() if inside.env_outside.get(name) != value}
    added = of_the_task if context.in_task and container.keeps_variables else {}
    kept = {name: value for name, value in added.items() if not name.endswith("PATH")}
    return replace(
        context,
        env={**inside.env, **kept, **_of_this_task(command, context)},
        cwd=inside.cwd,
        files=inside.files,
        count_gpus=inside.count_gpus,
        node=replace(context.node, cpus=inside.cpus),
        opaque=False,
        run=None,
        inside=None,  # a container within it is not entered
    )


def _of_this_task(command: ContainerCommand, context: Context) -> dict[str, str]:
    """The variables that the command's words set, and that may differ from task to task, as with -e RANK."""
    if not context.in_task:
        return {}
    return {name: value for name, value in command.variables.items() if _OF_A_TASK.search(name)}


def _ranks_with(variables: Mapping[str, str], ranks: tuple[Rank, ...]) -> tuple[Rank, ...]:
    return tuple(replace(rank, env={**variables, **rank.env}) for rank in ranks) if variables else ranks


def _why_not_probed(inner: Plan, container: Container) -> str | None:
    if not container.is_entered:
        return None
    if inner.container:
        return "the container starts another one"
    if inner.program and not inner.program.interpreter:
        return "the program in the container is not Python"
    if container.has_own_network and inner.group and inner.group.most_hosts > 1:
        return OWN_NETWORK
    return None
