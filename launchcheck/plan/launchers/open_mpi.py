"""Open MPI's options and layout. Source: `mpirun --help all` of 4.1, and mpirun(1) of 5.0."""

import os
import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from launchcheck.model.plan import Mistake, RemoteLaunch
from launchcheck.model.words import count
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.hosts import Slots, deal, fill, merged, read_launcher_file
from launchcheck.plan.launchers import mpi
from launchcheck.plan.launchers.open_mpi_hosts import find_slots
from launchcheck.plan.options import Given, Options, Parsed, within_limit
from launchcheck.plan.refusals import Refused
from launchcheck.plan.remote import by_srun, by_ssh, split_words
from launchcheck.plan.slurm.allocation import allocation, in_allocation

_AGENT_PARAMETERS = ("plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent")
RANK_AGENT = re.compile("(fork|exec)[-_]agent")  # a command in front of every rank's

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
    unplanned|rankfile|rf|npersocket|ppr|cartofile|cf= runs-more|app|hnp|dvm|ompi-server|debugger=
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
    names = _exported_to_all(options, parameters, context) + [option.value for option in options.every("x")]
    return replace(
        by_ssh(context, words, agent),
        forwards=("OMPI_*", "PMIX_*", *filter(None, (name.partition("=")[0] for name in names))),
        forward_option="add -x {}",
    )


def variables(parts: list[Parsed], word: str, context: Context) -> list[dict[str, str]]:
    """Those that the command gives each program."""
    options = mpi.all_options(parts)
    to_all = _exported_to_all(options, _parameters(options, word, context), context)
    exported = [to_all + [option.value for option in part.every("x")] for part in parts]
    return [dict(each.split("=", 1) for each in own if "=" in each) for own in exported]


def _exported_to_all(options: Parsed, parameters: dict[str, str], context: Context) -> list[str]:
    """NAME or NAME=VALUE, from the parameter that lists them and from files of options."""
    found = parameters.get("mca_base_env_list", "").split(parameters.get("mca_base_env_list_delimiter") or ";")
    for name in _option_files(options):
        text = re.sub(r"#.*", "", read_launcher_file(name, context, missing_ok=True) or "")
        found += re.findall(r"(?<!\S)--?x\s+(\S+)", text)
    return found


def _option_files(options: Parsed) -> list[str]:
    return [name for option in options.every("am", "tune") for name in re.split("[,:]", option.value)]


def lay_out(parts: list[Parsed], word: str, context: Context, launch: Launch) -> list[list[str]]:
    """For each program, its ranks' hosts."""
    options = mpi.all_options(parts)
    parameters = _parameters(options, word, context)
    if any(RANK_AGENT.search(name) for name in (*parameters, options.text("runtime-options"))):
        launch.left_out = "mpirun starts each rank through an agent, which was not read"
    mapping = _mapping(options, parameters, context)
    taken: Counter[str] = Counter()
    layouts = []
    size_is_decided = True
    for part in parts:
        slots, stated, is_guessed = find_slots(part, parts[0], word, parameters, mapping.cores or 1, context)
        launch.layout_guessed |= is_guessed or (len(slots) > 1 and _depends_on_the_cores(options, mapping))
        slots = [Slots(entry.host, max(0, entry.count - taken[entry.host])) for entry in slots]
        per_host, number = _per_host(options, mapping.policy, launch), part.last("np")
        size = _size(number, per_host, slots)
        size_is_decided &= bool(number or per_host or stated or allocation(context))
        hosts = _hosts(slots, size, per_host, mapping)
        slots_are_known = stated or (mapping.cores and not is_guessed)
        if slots_are_known and not mapping.oversubscribes and _exceeds(hosts, slots):
            _too_few_slots(number, size, slots, stated, launch)
        taken.update(hosts)
        layouts.append(hosts)
    launch.world_size = within_limit(taken.total()) if size_is_decided else None
    return layouts


class _Mapping(NamedTuple):
    """How ranks are mapped to slots."""

    policy: str  # --map-by
    maps_by_node: bool
    ranked_by: str  # --rank-by
    oversubscribes: bool
    cores: int | None  # the slots of a host for which none are given; None where this host's are not known


def _mapping(options: Parsed, parameters: dict[str, str], context: Context) -> _Mapping:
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
        ranked_by=options.text("rank-by").lower(),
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
    used = merged([Slots(host, 1) for host in hosts])
    if mapping.ranked_by.startswith("node"):
        return deal(used, size)
    return fill(used, size) if mapping.ranked_by.startswith("slot") else hosts


def _depends_on_the_cores(options: Parsed, mapping: _Mapping) -> bool:
    """Open MPI 5 moves on to the next host when it has used a host's cores, whatever slots are left."""
    is_by_slot = re.fullmatch(r"(|slot|node|ppr:\d+:node)(:(no)?oversubscribe)?", mapping.policy)
    return not is_by_slot or bool(options.last("bycore", "cpus-per-proc"))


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
    prefix = os.path.dirname(os.path.dirname(context.files.realpath(context.which(word) or "/usr/bin/mpirun")))
    home = context.env.get("HOME", "/")
    files = ["/etc/openmpi/openmpi-mca-params.conf", f"{prefix}/etc/openmpi-mca-params.conf"]
    files += [f"{prefix}/etc/prte-mca-params.conf", f"{home}/.openmpi/mca-params.conf", f"{home}/.prte/mca-params.conf"]
    own_files = [option.value for option in options.every("mca") if option.values[0] == "mca_base_param_files"]
    own_files = own_files or [context.env.get("OMPI_MCA_mca_base_param_files", "")]
    files += filter(None, reversed(re.split("[,:]", own_files[-1])))
    parameters: dict[str, str] = {}
    for name in [*files, *_option_files(options)]:
        text = read_launcher_file(name, context, missing_ok=True) or ""
        parameters.update(re.findall(r"^[ \t]*(?:-+mca )?(\w+)[ \t=]+(\S+)", text, re.MULTILINE))
        # After an equals sign, the value is the rest of the line.
        whole = re.findall(r"^[ \t]*(\w+)[ \t]*=([^#\n]+)", text, re.MULTILINE)
        parameters.update((parameter, value.strip()) for parameter, value in whole if value.strip())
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


def _stretched(slots: list[Slots], size: int) -> list[Slots]:
    """Oversubscribed ranks are spread evenly, the first hosts taking the remainder."""
    each, remainder = divmod(max(0, size - sum(entry.count for entry in slots)), len(slots))
    return [Slots(entry.host, entry.count + each + (index < remainder)) for index, entry in enumerate(slots)]
