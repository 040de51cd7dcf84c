"""Where Open MPI finds its hosts: -H, a host file, its default host file, or the scheduler."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from launchcheck.plan.context import Context
from launchcheck.plan.hosts import Slots, host_name, own_host_first, read_launcher_file, scheduler_slots
from launchcheck.plan.launchers import mpi
from launchcheck.plan.options import Given, Parsed
from launchcheck.plan.refusals import Malformed, Refused
from launchcheck.plan.slurm.allocation import allocation


class Found(NamedTuple):
    slots: list[Slots]
    stated: Given | None  # the option that gives every host's slots. None where cores are counted
    is_guessed: bool  # another version or build of Open MPI would take other hosts, or another order


def find_slots(
    part: Parsed, first: Parsed, word: str, parameters: Mapping[str, str], cores: int, context: Context
) -> Found:
    """`first` is the first program's options, of which some hold for `part` too."""
    version = mpi.open_mpi_version(word, context)
    listed, hostfile = part.every("host"), part.last("hostfile") or first.last("hostfile")
    if hostfile and "default" in hostfile.spelling and hostfile.value == "none":
        hostfile = None
    file_name = hostfile.value if hostfile else _default_hostfile(parameters, version)
    in_file = _hostfile(file_name, context, missing_ok=not hostfile and bool(listed)) if file_name else {}
    from_file = [Slots(host, cores if number is None else number) for host, number in in_file.items()]
    allocated = allocation(context)
    from_scheduler = [] if allocated else scheduler_slots(context)
    known = from_file or allocated or from_scheduler
    if listed:
        slots, all_are_given = _listed_slots(listed, mpi.hosts_in_order(known, word, context), cores, context)
        # With a host file or an allocation, -H only picks among hosts whose slots are given there.
        stated = listed[-1] if all_are_given and not known else None
    else:
        slots = known or [Slots(context.node.host, cores)]
        stated = hostfile if in_file and None not in in_file.values() else None
    keeps_domains = version != 4 or parameters.get("orte_keep_fqdn_hostnames", "0").lower() not in ("0", "false", "no")
    slots = [Slots(_known_as(entry.host, keeps_domains, context), entry.count) for entry in slots]
    ordered = mpi.hosts_in_order(slots, word, context)
    if from_file and not (hostfile or listed):  # a default host file is an allocation, which begins with this host
        ordered = own_host_first(ordered, context)
    order_is_guessed = version is None and ordered[:1] and ordered[0].host != slots[0].host
    if part.last("nolocal") or first.last("nolocal"):
        ordered = [entry for entry in ordered if entry.host != context.node.host]
    if not ordered:
        raise Refused("the command leaves no host to run on", "name one with -H", "not-enough-slots")
    has_unnamed_hosts = any(entry.host in context.placeholders for entry in slots) and not allocated
    return Found(ordered, stated, bool(from_scheduler or order_is_guessed or has_unnamed_hosts))


def _default_hostfile(parameters: Mapping[str, str], version: int | None) -> str | None:
    """Kubeflow's MPIJob names its hosts so. Each version reads only its own parameter."""
    name = (version != 5 and parameters.get("orte_default_hostfile")) or (
        version != 4 and parameters.get("prte_default_hostfile")
    )
    return name if name and name != "none" else None


def _known_as(host: str, keeps_domains: bool, context: Context) -> str:
    short, _, domain = host.partition(".")
    if not domain or re.fullmatch(r"(.*@)?[0-9.]+", host):
        return host
    return context.host(short) if context.host(short) == context.node.host or not keeps_domains else host


def _listed_slots(
    listed: Sequence[Given], known: Sequence[Slots], cores: int, context: Context
) -> tuple[list[Slots], bool]:
    """Those of -H, and whether it gives them all in numbers."""
    slots, all_are_given = [], True
    for option in listed:
        for entry in filter(None, option.value.split(",")):
            name, _, number = entry.partition(":")
            is_by_core = number in ("*", "auto")
            all_are_given &= not (is_by_core or name.startswith("+"))
            if name.startswith("+"):
                slots.append(_relative(name, known, context))
            elif name:
                default = cores if is_by_core else 1
                host = context.host(host_name(name, str(option)))
                slots.append(Slots(host, int(number) if re.fullmatch("[0-9]{1,9}", number) else default))
    return slots, all_are_given


def _relative(name: str, known: Sequence[Slots], context: Context) -> Slots:
    """+n1 is the second host of the allocation or host file, and +e any that is still empty."""
    number = re.fullmatch(r"\+[nN]([0-9]{1,9})", name)
    if number and int(number[1]) < len(known):
        return known[int(number[1])]
    return Slots(context.placeholder("host " + re.sub(r"\W", "", name)), 1)


def _hostfile(name: str, context: Context, missing_ok: bool) -> dict[str, int | None]:
    """Each host's slots; None where the file does not give them."""
    hosts: dict[str, int | None] = {}
    text = read_launcher_file(name, context, missing_ok) or ""
    text = re.sub(
        r"(?s)(#|//)[^\n]*|/\*.*?(\*/|$)", lambda found: found[0] if found[1] else "\n" * found[0].count("\n"), text
    )
    for line_number, line in enumerate(text.split("\n"), 1):
        where = f"{name}, line {line_number}"
        words = re.sub(r"\s*=\s*", "=", re.split("#|//", line)[0]).split()
        if "\r" in re.split("#|//", line)[0]:
            raise Malformed("Open MPI", where, f"dos2unix {name}", reason="it has a DOS line end")
        if not words:
            continue
        if re.fullmatch(r"[^:]+:\d+", words[0]):
            raise Malformed(
                "Open MPI", where, f"write {words[0].replace(':', ' slots=')}", reason=f"it takes {words[0]} for a name"
            )
        host = context.host(host_name(words[0], where))
        stated = re.search(r"\b(?:slots|cpu|count)=([0-9]{1,9})\b", " ".join(words)) or re.search(
            r"slots=([0-9]{1,9})\b", line
        )
        if stated:
            hosts[host] = (hosts.get(host) or 0) + int(stated[1])
        else:
            hosts[host] = (hosts[host] or 1) + 1 if host in hosts else None  # a repeated line is one more slot
    return hosts
