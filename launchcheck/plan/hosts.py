"""Host lists, host files, and the ways that ranks are dealt to hosts."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from launchcheck.model.errors import InputError
from launchcheck.model.files import Files
from launchcheck.model.plan import UNKNOWN, Group, Rank
from launchcheck.plan.context import Context
from launchcheck.plan.refusals import OnlyTheJobCanRead, Refused, Unreadable

_LARGEST_FILE_BYTES = 16 * 2**20
_HOST_NAME = re.compile(r"(\w[\w.-]*@)?(\w[\w.-]*|[0-9A-Fa-f]*(:[0-9A-Fa-f]*){2,7})", re.ASCII)  # or IPv6


@dataclass(frozen=True)
class Slots:
    host: str
    count: int


@dataclass(frozen=True)
class Position:
    """A rank's place in a layout."""

    rank: int
    size: int
    local_rank: int
    local_size: int
    host_index: int


Variables = Callable[[Position], Mapping[str, object]]  # those that a launcher gives a rank


def host_name(name: str, where: str) -> str:
    """A name goes to ssh and into shell commands, so it must not read as an option or as shell text."""
    if not _HOST_NAME.fullmatch(name):
        raise Refused(f"{where}: {name!r} is not a host name", "correct the host list", certain="#" not in name)
    return name


def read_launcher_file(
    name: str, context: Context, missing_ok: bool = False, code: str = "launcher-failed"
) -> str | None:
    """The text as it is, with any BOM or CR that would trip the launcher. `code` is the finding if it cannot be opened."""
    path = context.path(name)
    if (context.container and not missing_ok) or context.is_written(name) or UNKNOWN in name:
        raise OnlyTheJobCanRead(name, "the job will see another file than this one")
    if _is_special_file(path, context.files) or context.is_a_descriptor(name):
        raise OnlyTheJobCanRead(name, "what is taken from a pipe is gone")
    try:
        content = context.files.read(path, _LARGEST_FILE_BYTES + 1)
    except OSError as error:
        if missing_ok:
            return None
        raise Unreadable(name, str(error.strerror), "correct the path", code) from error
    if len(content) > _LARGEST_FILE_BYTES:
        raise InputError(f"{name} is larger than {_LARGEST_FILE_BYTES // 2**20} MiB")
    if context.files_read is not None and not missing_ok:
        context.files_read.append(name)
    return os.fsdecode(content)


def _is_special_file(path: str, files: Files) -> bool:
    return files.exists(path) and not (files.isfile(path) or files.isdir(path) or path == os.devnull)


def merged(slots: Sequence[Slots]) -> list[Slots]:
    totals: Counter[str] = Counter()
    for entry in slots:
        totals[entry.host] += entry.count
    return [Slots(host, count) for host, count in totals.items()]


def own_host_first(slots: Sequence[Slots], context: Context) -> list[Slots]:
    return sorted(merged(slots), key=lambda entry: entry.host != context.node.host)


def scheduler_slots(context: Context) -> list[Slots]:
    """The hosts of a job of PBS, LSF or Grid Engine. Whether an MPI heeds them depends on how it was built."""
    name = next(filter(None, map(context.env.get, ("PBS_NODEFILE", "LSB_DJOB_HOSTFILE", "PE_HOSTFILE"))), None)
    text = read_launcher_file(name, context, missing_ok=True) if name else None
    rows = re.findall(r"^(\w[\w.-]*)(?:[ \t]+([0-9]{1,6})\b)?", text or "", re.MULTILINE | re.ASCII)
    return merged([Slots(context.host(host), int(number or 1) or 1) for host, number in rows])


def fill(slots: Sequence[Slots], ranks: int) -> list[str]:
    """Each host's slots in turn, starting over when all are taken."""
    hosts: list[str] = []
    while len(hosts) < ranks and any(entry.count for entry in slots):
        for entry in slots:
            hosts += [entry.host] * min(entry.count, ranks - len(hosts))
    return hosts


def deal(slots: Sequence[Slots], ranks: int) -> list[str]:
    """One rank to each host that has a slot left, round and round."""
    hosts: list[str] = []
    turn = 0
    while slots and len(hosts) < ranks:
        slots = [entry for entry in slots if entry.count > turn]
        hosts += [entry.host for entry in slots]
        turn += 1
    return hosts[:ranks]


def place_ranks(hosts: Sequence[str], variables: Variables, context: Context) -> list[Rank]:
    """`hosts` names each rank's host as the launcher tells hosts apart."""
    sizes = Counter(hosts)
    order = {host: index for index, host in enumerate(sizes)}
    names = {host: context.host(host) for host in sizes}
    placed: Counter[str] = Counter()
    ranks = []
    for rank, host in enumerate(hosts):
        position = Position(rank, len(hosts), placed[host], sizes[host], order[host])
        ranks.append(_rank(position, names[host], variables))
        placed[host] += 1
    return ranks


def place_group(group: Group, per_host: int, variables: Variables, context: Context) -> list[Rank]:
    """For a launcher that is started once on each host, with as many ranks on each."""
    if not context.own_ranks_only:
        return place_ranks([name for name in _host_names(group, context) for _ in range(per_host)], variables, context)
    return place_own_ranks([per_host] * host_count(group), group.node_rank, variables, context)


def place_own_ranks(per_host: Sequence[int], node_rank: int, variables: Variables, context: Context) -> list[Rank]:
    """This host's alone. `per_host` has each host's number of ranks."""
    first, size, own = sum(per_host[:node_rank]), sum(per_host), per_host[node_rank]
    positions = (Position(first + local, size, local, own, node_rank) for local in range(own))
    return [_rank(position, context.node.host, variables) for position in positions]


def host_count(group: Group) -> int:
    return max(group.least_hosts, group.node_rank + 1)


def _host_names(group: Group, context: Context) -> list[str]:
    """By node rank. The command names no host, so all but this one are placeholders."""
    names = [context.placeholder(f"node {index}") for index in range(host_count(group))]
    if context.node.host in names:  # a task of Slurm's has such a name already, perhaps with another number
        names[names.index(context.node.host)] = names[group.node_rank]
    names[group.node_rank] = context.node.host
    return names


def _rank(position: Position, host: str, variables: Variables) -> Rank:
    env = {name: str(value) for name, value in variables(position).items()}
    return Rank(position.rank, position.local_rank, host, env)
