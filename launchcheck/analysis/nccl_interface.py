"""Which interface NCCL takes for its sockets. Sources: its src/misc/socket.cc, src/os/linux.cc and src/bootstrap.cc."""

import ipaddress
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from launchcheck.model.node import Interface, NodeFacts
from launchcheck.model.plan import Plan, Rank

IFNAME, FAMILY, COMM_ID = "NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_COMM_ID"
_DEFAULTS = ("ib", "^docker,lo,virbr", "docker", "lo", "virbr")  # tried in turn


class Setting(NamedTuple):
    name: str
    value: str
    file: str | None = None

    def __str__(self) -> str:
        return f"{self.name}={self.value}" + (f" in {self.file}" if self.file else "")


def setting(plan: Plan, node: NodeFacts, rank: Rank, name: str) -> Setting:
    """The environment wins over the files. The value is empty where nothing sets it."""
    value = plan.variable(rank, name)
    if value is not None or not files_were_read(plan, node, rank):
        return Setting(name, value or "")
    in_files = (Setting(name, settings[name], path) for path, settings in node.nccl_files.items() if name in settings)
    return next(in_files, Setting(name, ""))


def files_were_read(plan: Plan, node: NodeFacts, rank: Rank) -> bool:
    """Not if the command or the program names a file of its own."""
    named = plan.variable(rank, "NCCL_CONF_FILE")
    return not named or named in node.nccl_files


def usable(interfaces: Sequence[Interface], family: str) -> list[Interface]:
    """Those that NCCL looks at, each with only its addresses of that family."""
    running = [each for each in interfaces if each.has_carrier]
    if family == "AF_INET":
        return [_with_only(each, ".") for each in running if any("." in address for address in each.addresses)]
    if family == "AF_INET6":
        return [_with_only(each, ":") for each in running if _has_ipv6(each)]
    return running


def _with_only(interface: Interface, separator: str) -> Interface:
    return replace(interface, addresses=tuple(each for each in interface.addresses if separator in each))


def _has_ipv6(interface: Interface) -> bool:
    return any(":" in each and each != "::1/128" for each in interface.networks or interface.addresses)


def by_name(value: str, interfaces: Sequence[Interface]) -> list[Interface]:
    """What a value of NCCL_SOCKET_IFNAME selects."""
    excludes, exact = value.startswith("^"), value.removeprefix("^").startswith("=")
    names = [entry.partition(":")[0] for entry in value.removeprefix("^").removeprefix("=").split(",")]
    names = [name for name in names if name]

    def is_listed(name: str) -> bool:
        return not names or (name in names if exact else name.startswith(tuple(names)))

    return [each for each in interfaces if is_listed(each.name) != excludes]


def by_default(interfaces: Sequence[Interface]) -> list[Interface]:
    return next(filter(None, (by_name(value, interfaces) for value in _DEFAULTS)), [])


def by_subnet(comm_id: str, interfaces: Sequence[Interface]) -> list[Interface] | None:
    """What NCCL_COMM_ID selects, carrier or none. None where it gives a name, or the networks were not recorded."""
    try:
        address = ipaddress.ip_address(comm_id.rpartition(":")[0].strip("[]"))
        networks = {each: [ipaddress.ip_interface(text).network for text in each.networks] for each in interfaces}
    except ValueError:
        return None
    if not all(networks.values()):
        return None
    return [each for each in interfaces if any(address in network for network in networks[each])]
