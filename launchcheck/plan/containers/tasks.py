"""A launcher outside, which starts a container for each of its tasks."""

from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.container import Container
from launchcheck.model.plan import PROBE, VISIBLE, Plan, Rank, in_place_of_probe
from launchcheck.plan.launchers.table import PLAIN_PYTHON

OWN_NETWORK = "the containers have networks of their own, and launchcheck publishes none of the job's ports"


def as_seen_inside(task: Rank, container: Container | None) -> Rank:
    return task if container is None or container.keeps_variables else replace(task, env={})


def with_a_container_a_task(plan: Plan, outer: Plan, inner: Sequence[Plan]) -> Plan:
    """`plan` is the whole job, `outer` its launcher's part, and `inner` are those of the tasks' own that were read.

    The check has one container on each host, whose agent forks the ranks. Where the containers share the host's /tmp,
    processes and variables, the launcher is really run, as MPI and Horovod need it.
    """
    first, container = inner[0], inner[0].container_run
    if container is None:
        return plan
    runs_launcher = first.launcher == PLAIN_PYTHON and not container.is_fenced_off
    task_words = (*container.wrappers, container.command[0], "exec", *container.options, container.image)
    own_launcher = in_place_of_probe(outer.launcher_argv, (*task_words, *first.wrappers, PROBE))
    of_the_task = outer.ranks[0].env if outer.ranks else {}
    return replace(
        plan,
        container_run=replace(container, in_each_task=True, runs_launcher_outside=runs_launcher),
        env={name: value for name, value in first.env.items() if name not in of_the_task},
        wrappers=first.wrappers,
        launcher_argv=own_launcher if runs_launcher else first.launcher_argv,
        static_because=plan.static_because or _why_not_probed(outer, inner, container),
    )


def _why_not_probed(outer: Plan, inner: Sequence[Plan], container: Container) -> str | None:
    if not container.is_entered:
        return None
    if container.has_own_network and len(outer.ranks) > 1:
        return OWN_NETWORK
    kinds = {(each.container_run.image, each.container_run.gpu_option) for each in inner if each.container_run}
    # Slurm may give each task a GPU that it calls 0, and that one container for the whole host would call otherwise.
    gpus = {(rank.host, rank.env.get(VISIBLE)) for rank in outer.ranks}
    is_fenced_in = outer.binds_gpus and container.is_fenced_off and len(gpus) < len(outer.ranks)
    if len(kinds) > 1 or is_fenced_in:
        return f"each task's container has GPUs of its own; to check them, put launchcheck inside: {outer.launcher} … launchcheck …"
    return None
