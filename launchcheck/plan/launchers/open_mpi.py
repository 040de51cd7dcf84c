"""Open MPI's options and layout. Source: `mpirun --help all` of 4.1, and mpirun(1) of 5.0."""

import os
import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from launchcheck.model.plan import Mistake, RemoteLaunch
from launchcheck.model.words import count
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.hosts import Slots, deal, fill, host_name, merged, own_host_first, read_launcher_file
from launchcheck.plan.launchers import mpi
from launchcheck.plan.options import Given, Options, Parsed, within_limit
from launchcheck.plan.refusals import Malformed, Refused
from launchcheck.plan.remote import by_srun, by_ssh, split_words
from launchcheck.plan.slurm.allocation import allocation, in_allocation

_AGENT_PARAMETERS = ("plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent")

OPTIONS = Options(
    """
    np|n|c= host|H= hostfile|machinefile|default-hostfile= map-by|mapby= rank-by|rankby= bind-to|bindto= x=
    mca|gmca|omca|gomca|prtemca|pmixmca|gpmixmca== npernode|N= pernode bynode byslot bycore oversubscribe
    nooversubscribe use-hwthread-cpus nolocal wdir|wd= help|h|version|V allow-run-as-root bind-to-core bind-to-socket
    cpu-list|cpu-set= cpus-per-proc|cpus-per-rank= am= tune= prefix= noprefix path= launch-agent= personality=
    continuous enable-recovery disable-recovery max-restarts= max-vm-size= novm use-regexp do-not-resolve quiet|q
    verbose|v tag-output timestamp-output merge-stderr-to-stdout xml stdin= timeout= get-stack-traces display=
    report-state-on-timeout report-bindings report-child-jobs-separately show-progress index-argv-by-rank display-map
    display-allocation display-devel-allocation display-devel-map display-diffable-map display-topo debug-devel|d
    debug-daemons leave-session-attached fwd-mpirun-port output-proctable runtime-options= forward-signals=
    set-cwd-to-session-dir enable-instant-on-support with-ft= stream-buffering=
    side-effect|output-filename|output|xml-file|report-pid|report-uri|report-events|preload-files|xterm=
    side-effect-flag|debug-daemons-file|preload-binary|s
    unplanned|app|rankfile|rf|npersocket|ppr|cartofile|cf|hnp|dvm|ompi-server|debugger=
    """,
    "mpi",
)


# For a fix that relaunches on fewer hosts: the words to add, and the options that they replace.
HOSTS_WORDS = (("-np", "<ranks>", "-H", "<slots>"), ("np", "host", "hostfile"))


def remote(options: Parsed, word: str, context: Context) -> RemoteLaunch:
    parameters = _parameters(options, word, context)
    if in_allocation(context.env) and not re.match(r"rsh|ssh|\^.*slurm", parameters.get("plm", "")):
        return by_srun(context)
    agent = next((parameters[name] for name in _AGENT_PARAMETERS if name in parameters), "ssh").partition(":")[0]
    words = split_words(parameters.get("plm_rsh_args") or parameters.get("plm_ssh_args", ""))
    names = [option.value for option in options.every("x")] + parameters.get("mca_base_env_list", "").split(";")
    return replace(
        by_ssh(context, words, agent),
        forwards=("OMPI_*", "PMIX_*", *filter(None, (name.partition("=")[0] for name in names))),
        forward_option="add -x {}",
    )


def lay_out(parts: list[Parsed], word: str, context: Context, launch: Launch) -> list[mpi.Layout]:
    options = mpi.all_options(parts)
    mapping = _mapping(options, word, context)
    taken: Counter[str] = Counter()
    layouts = []
    size_is_decided = True
    for part in parts:
        slots, stated = _slots(part, parts[0], mapping.cores or 1, context)
        slots = [Slots(entry.host, max(0, entry.count - taken[entry.host])) for entry in slots]
        per_host, number = _per_host(options, mapping.policy, launch), part.last("np")
        size = _size(number, per_host, slots)
        size_is_decided &= bool(number or per_host or stated or allocation(context))
        hosts = _hosts(slots, size, per_host, mapping)
        if not mapping.oversubscribes and (stated or mapping.cores) and _exceeds(hosts, slots):
            _too_few_slots(number, size, slots, stated, launch)
        taken.update(hosts)
        layouts.append(mpi.Layout(hosts, _exported(part)))
    launch.world_size = within_limit(taken.total()) if size_is_decided else None
    return layouts


class _Mapping(NamedTuple):
    """How ranks are mapped to slots."""

    policy: str  # --map-by
    maps_by_node: bool
    ranks_by_node: bool
    oversubscribes: bool
    cores: int | None  # the slots of a host for which none are given; None where this host's are not known


def _mapping(options: Parsed, word: str, context: Context) -> _Mapping:
    parameters = _parameters(options, word, context)
    policy = (options.text("map-by") or parameters.get("rmaps_base_mapping_policy", "")).lower()
    oversubscribes = (
        options.last("oversubscribe")
        or re.search(r"(?<!no)oversubscribe", policy)
        or parameters.get("rmaps_base_oversubscribe", "0").lower() not in ("0", "false", "no")
        or ":oversubscribe" in parameters.get("rmaps_default_mapping_policy", "").lower()
    )
    counts_threads = options.last("use-hwthread-cpus") or "hwtcpus" in policy
    return _Mapping(
        policy,
        maps_by_node=policy.startswith("node") or bool(options.last("bynode")),
        ranks_by_node=options.text("rank-by").lower().startswith("node"),
        oversubscribes=bool(oversubscribes),
        cores=context.node.cpus if counts_threads else context.node.cores,
    )


def _size(number: Given | None, per_host: int | None, slots: list[Slots]) -> int:
    """Without -np, or with -np 0, every slot gets a rank."""
    room = per_host * len(slots) if per_host else sum(entry.count for entry in slots)
    size = within_limit((number.number(least=0) if number else 0) or room)
    if per_host and size > room:
        message = f"{number} is more than {per_host} a host on {count(len(slots), 'host')}"
        raise Refused(message, f"-np {room}", "not-enough-slots")
    return size


def _hosts(slots: list[Slots], size: int, per_host: int | None, mapping: _Mapping) -> list[str]:
    """Each rank's host."""
    if per_host:
        hosts = fill([Slots(entry.host, per_host) for entry in slots], size)
    else:
        hosts = (deal if mapping.maps_by_node else fill)(_stretched(slots, size), size)
    return deal(merged([Slots(host, 1) for host in hosts]), size) if mapping.ranks_by_node else hosts


def _exceeds(hosts: list[str], slots: list[Slots]) -> bool:
    used = Counter(hosts)
    return any(used[entry.host] > entry.count for entry in slots)


def _too_few_slots(number: Given | None, size: int, slots: list[Slots], stated: Given | None, launch: Launch) -> None:
    total = sum(entry.count for entry in slots)
    source = (
        f"{stated} has {count(total, 'slot')}"
        if stated
        else f"Open MPI has a slot for each core or Slurm task, {total} in all"
    )
    message = f"{number or 'the command'} asks for {count(size, 'rank')}; {source}"
    fix = f"add --oversubscribe\n-np {total}"
    if stated:
        raise Refused(message, fix, "not-enough-slots")
    launch.mistakes.append(Mistake("not-enough-slots", message, fix, certain=False))


def _parameters(options: Parsed, word: str, context: Context) -> dict[str, str]:
    """MCA parameters: the command line beats the environment, which beats the files."""
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(context.which(word) or "/usr/bin/mpirun")))
    home = context.env.get("HOME", "/")
    files = ["/etc/openmpi/openmpi-mca-params.conf", f"{prefix}/etc/openmpi-mca-params.conf"]
    files += [f"{prefix}/etc/prte-mca-params.conf", f"{home}/.openmpi/mca-params.conf", f"{home}/.prte/mca-params.conf"]
    parameters: dict[str, str] = {}
    for name in [*files, *(option.value for option in options.every("am", "tune"))]:
        text = read_launcher_file(name, context, missing_ok=True) or ""
        parameters.update(re.findall(r"^[ \t]*(?:-+mca )?(\w+)[ \t=]+(\S+)", text, re.MULTILINE))
    parameters.update(
        (name[9:], value) for name, value in context.env.items() if name[:9] in ("OMPI_MCA_", "PRTE_MCA_")
    )
    parameters.update((option.values[0], option.value) for option in options.every("mca"))
    return parameters


def _per_host(options: Parsed, policy: str, launch: Launch) -> int | None:
    pattern = re.match(r"ppr:([0-9]{1,9}):(\w+)", policy)
    if pattern and pattern[2] == "node":
        return int(pattern[1])
    if pattern or policy.startswith(("seq", "rankfile")):
        launch.not_understood.append(f"--map-by {policy}")
    per_node = options.last("npernode")
    return per_node.number() if per_node else 1 if options.last("pernode") else None


def _slots(part: Parsed, first: Parsed, cores: int, context: Context) -> tuple[list[Slots], Given | None]:
    """The hosts' slots, and the option that states them all; None where cores are counted."""
    listed = part.every("host")
    hostfile = part.last("hostfile") or first.last("hostfile")
    in_file = _hostfile(hostfile.value, context) if hostfile else {}
    if listed:
        slots, counts_cores = _listed_slots(listed, cores, context)
        # With a host file or an allocation, -H only picks among hosts whose slots are given there.
        stated = None if in_file or allocation(context) or counts_cores else listed[-1]
    elif in_file:
        slots = [Slots(host, cores if number is None else number) for host, number in in_file.items()]
        stated = None if None in in_file.values() else hostfile
    else:
        slots, stated = allocation(context) or [Slots(context.node.host, cores)], None
    return _usable(slots, bool(part.last("nolocal") or first.last("nolocal")), context), stated


def _listed_slots(listed: list[Given], cores: int, context: Context) -> tuple[list[Slots], bool]:
    """Those of -H, and whether any host is given a slot for each core."""
    slots, counts_cores = [], False
    for option in listed:
        for entry in option.value.split(","):
            name, _, number = entry.partition(":")
            is_by_core = number in ("*", "auto")
            counts_cores |= is_by_core
            if name:
                default = cores if is_by_core else 1
                host = context.host(host_name(name, str(option)))
                slots.append(Slots(host, int(number) if re.fullmatch("[0-9]{1,9}", number) else default))
    return slots, counts_cores


def _usable(slots: list[Slots], remote_only: bool, context: Context) -> list[Slots]:
    slots = [entry for entry in own_host_first(slots, context) if not (remote_only and entry.host == context.node.host)]
    if not slots:
        raise Refused("the command leaves no host to run on", "name one with -H", "not-enough-slots")
    return slots


def _hostfile(name: str, context: Context) -> dict[str, int | None]:
    """Each host's slots; None where the file does not give them."""
    hosts: dict[str, int | None] = {}
    for line_number, line in enumerate((read_launcher_file(name, context) or "").split("\n"), 1):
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


def _stretched(slots: list[Slots], size: int) -> list[Slots]:
    """Oversubscribed ranks are spread evenly, the first hosts taking the remainder."""
    each, remainder = divmod(max(0, size - sum(entry.count for entry in slots)), len(slots))
    return [Slots(entry.host, entry.count + each + (index < remainder)) for index, entry in enumerate(slots)]


def _exported(options: Parsed) -> dict[str, str]:
    return dict(option.value.split("=", 1) for option in options.every("x") if "=" in option.value)
