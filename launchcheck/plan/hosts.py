"""Host lists, host files, and the ways that ranks are dealt to hosts."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from launchcheck.model.errors import InputError
from launchcheck.model.plan import UNKNOWN, Rank
from launchcheck.plan.context import Context, NotOurs, Refused, Unreadable

_LARGEST_FILE_BYTES = 16 * 2**20
_HOST_NAME = re.compile(r"(\w[\w.-]*@)?\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Slots:
    host: str
    count: int


@dataclass(frozen=True)
class Seat:
    """A rank's place in a layout."""

    rank: int
    size: int
    local_rank: int
    local_size: int
    host_index: int


def host_name(name: str, where: str) -> str:
    """A name goes to ssh and into shell commands, so it must not read as an option or as shell text."""
    if not _HOST_NAME.fullmatch(name):
        raise Refused(f"{where}: {name!r} is not a host name", "correct the host list")
    return name


def read_launcher_file(name: str, context: Context, missing_ok: bool = False) -> str | None:
    """The text as it is: a BOM or a CR that would trip the launcher has to be seen."""
    if (
        (context.container and not missing_ok)
        or os.path.normpath(context.path(name)) in context.written
        or UNKNOWN in name
    ):
        raise NotOurs(f"cannot read {name}: the job will see another file than this one", "")
    path = context.path(name)
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path) or path == os.devnull)
    if is_special or context.is_a_descriptor(name):
        raise NotOurs(f"cannot read {name}: what is taken from a pipe is gone", "")
    try:
        with open(path, "rb") as file:
            content = file.read(_LARGEST_FILE_BYTES + 1)
    except OSError as error:
        if missing_ok:
            return None
        raise Unreadable(f"cannot read {name}: {error.strerror}", "correct the path") from error
    if len(content) > _LARGEST_FILE_BYTES:
        raise InputError(f"{name} is larger than {_LARGEST_FILE_BYTES // 2**20} MiB")
    return os.fsdecode(content)


def merged(slots: Sequence[Slots]) -> list[Slots]:
    totals: Counter[str] = Counter()
    for entry in slots:
        totals[entry.host] += entry.count
    return [Slots(host, count) for host, count in totals.items()]


def own_host_first(slots: Sequence[Slots], context: Context) -> list[Slots]:
    """Open MPI merges repeated hosts, and begins with the one that mpirun runs on, wherever the list has it."""
    return sorted(merged(slots), key=lambda entry: entry.host != context.node.host)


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


def seat_ranks(hosts: Sequence[str], variables: Callable[[Seat], Mapping[str, object]], context: Context) -> list[Rank]:
    """`hosts` names each rank's host as the launcher tells hosts apart."""
    sizes = Counter(hosts)
    order = {host: index for index, host in enumerate(sizes)}
    names = {host: context.host(host) for host in sizes}
    seated: Counter[str] = Counter()
    ranks = []
    for rank, host in enumerate(hosts):
        seat = Seat(rank, len(hosts), seated[host], sizes[host], order[host])
        env = {name: str(value) for name, value in variables(seat).items()}
        ranks.append(Rank(rank, seat.local_rank, names[host], env))
        seated[host] += 1
    return ranks
