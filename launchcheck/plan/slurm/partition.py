"""A request for resources, against itself and against what Slurm says of the partition."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from launchcheck.model.plan import UNKNOWN, Mistake
from launchcheck.model.words import count
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.options import Parsed
from launchcheck.plan.slurm import allocation as slurm


class _Nodes(NamedTuple):
    """A line of sinfo: the nodes of one partition that have the same GPUs."""

    partition: str
    hosts: int
    gpus_per_host: int


def check_request(options: Parsed, asked: slurm.Resources, context: Context, launch: Launch) -> None:
    if asked.hosts_are_exact:
        # srun only warns, and ignores --ntasks-per-node.
        launch.mistakes += _against_itself(asked, certain=launch.launcher == "sbatch")
    wanted = options.text("partition")
    cluster = _ask_sinfo(context)
    if not cluster or UNKNOWN in wanted or options.last("clusters", "cluster"):
        return
    # With none named, a site's submit plugin may choose any partition.
    chosen = [nodes for nodes in cluster if not wanted or nodes.partition in wanted.split(",")]
    if chosen:
        launch.mistakes += _against_nodes(asked, chosen, f"partition {wanted}" if wanted else "the cluster")
        return
    names = ", ".join(dict.fromkeys(nodes.partition for nodes in cluster))
    launch.mistakes.append(
        Mistake("launcher-failed", f"Slurm lists no partition {wanted}", f"use one of: {names}", certain=False)
    )


def _against_itself(asked: slurm.Resources, certain: bool) -> Iterator[Mistake]:
    if not (asked.hosts and asked.tasks and asked.tasks_per_host):
        return
    room = asked.hosts * asked.tasks_per_host
    if asked.tasks > room:
        message = f"{asked.tasks} tasks do not fit on {count(asked.hosts, 'host')} with {asked.tasks_per_host} each"
        yield Mistake("not-enough-slots", message, f"--ntasks={room}", certain)


def _ask_sinfo(context: Context) -> list[_Nodes]:
    """Empty where Slurm may not be asked, or does not answer."""
    status, output = context.ask(["sinfo", "--noheader", "--all", "--format=launchcheck %P %D %G"])
    if status != 0:
        return []
    rows = [line.split()[1:] for line in output.splitlines() if line.startswith("launchcheck ")]
    return [_nodes(*row) for row in rows if len(row) == 3]


def _nodes(partition: str, hosts: str, gres: str) -> _Nodes:
    """sinfo marks the default partition with a *."""
    return _Nodes(
        partition.rstrip("*"), int(hosts) if hosts.isdecimal() else 0, slurm.gpu_count(gres, is_gres=True) or 0
    )


def _against_nodes(asked: slurm.Resources, chosen: Sequence[_Nodes], where: str) -> Iterator[Mistake]:
    gpus = asked.gpus_per_host or (asked.gpus_per_task or 0) * (asked.tasks_per_host or 1)
    most = max(nodes.gpus_per_host for nodes in chosen)
    if gpus > most:
        message = f"{asked.gpu_words} needs {count(gpus, 'GPU')} on a host, and no host of {where} has more than {most}"
        yield Mistake("not-enough-slots", message, "ask for fewer GPUs, or another partition")
    hosts = sum(nodes.hosts for nodes in chosen)
    if asked.hosts and asked.hosts > hosts:
        message = f"the job asks for {asked.hosts} hosts, and {where} has {hosts}"
        yield Mistake("not-enough-slots", message, f"--nodes={hosts}")
