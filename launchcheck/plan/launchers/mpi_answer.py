"""mpirun's layout, from mpirun. Its version, its build and the site's settings all have a say in it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from launchcheck.model.plan import PROBE
from launchcheck.plan.context import Context
from launchcheck.plan.hosts import Position
from launchcheck.plan.launchers import mpi

_ROW = re.compile(r"launchcheck (\d+) (\d+) (\d+) (\d+) (\d+) (\w[\w.-]*) end", re.ASCII)


class Placed(NamedTuple):
    program: int  # which one of `-np 1 a : -np 3 b`
    position: Position
    host: str


def ask(command: Sequence[str], flavour: str, planned_hosts: Sequence[str], context: Context) -> list[Placed]:
    """`command` has PROBE for each program. Empty unless every rank has answered."""
    status, output = context.ask(_echoing(command, flavour))
    rows = sorted((int(rank), int(size), int(local), int(local_size), int(program), host)
                  for program, rank, size, local, local_size, host in _ROW.findall(output))  # fmt: skip
    if status != 0 or not rows or [row[:2] for row in rows] != [(rank, len(rows)) for rank in range(len(rows))]:
        return []
    names = _as_the_command_names_them(list(dict.fromkeys(row[-1] for row in rows)), planned_hosts, context)
    order = {host: index for index, host in enumerate(names)}
    return [
        Placed(program, Position(rank, size, local, local_size, order[host]), names[host])
        for rank, size, local, local_size, program, host in rows
    ]


def _echoing(command: Sequence[str], flavour: str) -> list[str]:
    values = " ".join(f"${name}" for name in mpi.RANK_VARIABLES[flavour])
    words, program = [], 0
    for word in command:
        if word == PROBE:
            words += ["/bin/sh", "-c", f'echo "launchcheck {program} {values} $(/bin/uname -n) end"']
            program += 1
        else:
            words.append(word)
    return words


def _as_the_command_names_them(own_names: Sequence[str], planned: Sequence[str], context: Context) -> dict[str, str]:
    """ssh may not know a host by the name that it gives itself."""
    by_name = {host.partition(".")[0].lower(): host for host in planned} | {host.lower(): host for host in planned}
    found = {}
    for name in own_names:
        known = by_name.get(name.lower()) or by_name.get(name.partition(".")[0].lower())
        found[name] = context.node.host if context.host(name) == context.node.host else known
    taken = {context.node.host, *found.values()}
    # Addresses and aliases: both lists have them in the order of their first ranks.
    aliases = [host for host in dict.fromkeys(planned) if host not in taken]
    unmatched = [name for name, known in found.items() if known is None]
    if len(aliases) == len(unmatched):
        found.update(zip(unmatched, aliases, strict=True))
    if len(set(found.values()) - {None}) < sum(known is not None for known in found.values()):
        return {name: context.host(name) for name in own_names}  # two hosts have the same short name
    return {name: known or name for name, known in found.items()}
