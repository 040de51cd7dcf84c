"""deepspeed. Source: deepspeed/launcher/runner.py and launch.py of 0.20."""

import functools
import os
import re
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.plan import VISIBLE, Group, Mistake, Port, Rank, RemoteLaunch, SiteKind
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.hosts import Position, host_name, place_own_ranks, place_ranks, read_launcher_file
from launchcheck.plan.interpreter import launcher_python, with_folder_on_the_python_path
from launchcheck.plan.options import Given, Options, Parsed, within_limit
from launchcheck.plan.refusals import Malformed, Refused
from launchcheck.plan.remote import by_srun, by_ssh, command_with, leaves_this_host, master_at, split_words
from launchcheck.plan.slurm.allocation import in_allocation

OPTIONS = Options(
    """
    --hostfile|-H= --include|-i= --exclude|-e= --num-nodes= --num-gpus|--num-accelerators= --master-port= --master-addr=
    --node-rank= --launcher= --launcher-args= --module --no-python --no-local-rank --no-ssh --no-ssh-check --force-multi
    --save-pid --enable-each-rank-log= --autotuning= --bind-cores-to-rank --bind-core-list= --ssh-port= --venv-script=
    --log-level= --quiet|-q --min-elastic-nodes= --max-elastic-nodes= --elastic-training --help|-h
    """,
    "argparse",
)
Pool = dict[str, Sequence[int]]  # each host's slots, which are GPU numbers


def read(argv: Sequence[str], start: int, context: Context, launch: Launch) -> None:
    options = OPTIONS.parse(argv, start + 1)
    launch.program_at = options.end
    launch.own_options = ("num-gpus", "num-nodes", "hostfile", "master-port")
    launch.not_understood += options.unknown + [
        str(option) for option in options.every("help", "autotuning", "elastic-training")
    ]
    launch.own_python = launch.own_python or launcher_python(argv[start], context)
    if not options.last("no-python"):
        launch.python, launch.program_is_module = launch.own_python[:1], bool(options.last("module"))
    launch.rank_flags = () if options.last("no-local-rank") else ("--local_rank",)
    listed = _hostfile(options, context)
    pool = _chosen(options, listed, context, launch)
    if not pool:
        return
    address = options.text("master-addr") if listed else "127.0.0.1"
    port = options.text("master-port", "29500")
    _lay_out(options, pool, address, port, context, launch)
    if leaves_this_host(launch, context) and not options.last("no-ssh"):
        launch.remote = _remote(argv, start, options, context)
        launch.master = master_at(address, port)
        launch.static_because = "--venv_script sets the ranks' environment" if options.last("venv-script") else None
    if launch.ranks[0].rank == 0 and launch.ranks[0].host == context.node.host:
        launch.port = _port(port, options.last("master-port"))


def _port(number: str, option: Given | None) -> Port | None:
    if not re.fullmatch("[0-9]{1,5}", number):
        return None
    return Port(min(65535, int(number)), str(option or "deepspeed's default"), "--master_port={}")


def _lay_out(options: Parsed, pool: Pool, address: str, port: str, context: Context, launch: Launch) -> None:
    if len(pool) == 1 and not options.last("force-multi"):  # one host is always this one, whatever it is called
        pool = {context.node.host: next(iter(pool.values()))}
    launch.world_size = within_limit(sum(map(len, pool.values())))
    node_rank = options.last("node-rank")
    if options.last("no-ssh") and node_rank and node_rank.number(least=0) < len(pool):
        # The user starts it on each host, like torchrun.
        launch.group = Group(len(pool), len(pool), True, node_rank.number(least=0), address, port)
        pool = {
            context.node.host if index == launch.group.node_rank else context.placeholder(host): slots
            for index, (host, slots) in enumerate(pool.items())
        }
    launch.ranks = _ranks(pool, address, port, launch.group, context)
    if (len(pool) > 1 or options.last("force-multi")) and not options.last("no-ssh"):
        path = with_folder_on_the_python_path(context, first=True)
        launch.ranks = [replace(rank, env=rank.env | path) for rank in launch.ranks]
        if options.text("launcher", "pdsh").lower() != "pdsh":
            launch.rank_flags = ()  # MPI or Slurm starts the program itself


def _ranks(pool: Pool, address: str, port: str, group: Group | None, context: Context) -> list[Rank]:
    common = {"MASTER_PORT": port, "CROSS_SIZE": str(len(pool))}
    if address:
        common["MASTER_ADDR"] = address
    slots_by_host = list(pool.values())
    devices = functools.cache(lambda host_index: ",".join(map(str, slots_by_host[host_index])))

    def variables(position: Position) -> dict[str, object]:
        own = {
            "RANK": position.rank,
            "LOCAL_RANK": position.local_rank,
            "CROSS_RANK": position.host_index,
            "WORLD_SIZE": position.size,
            "LOCAL_SIZE": position.local_size,
        }
        return {**own, **common, VISIBLE: devices(position.host_index)}

    if group and context.own_ranks_only:
        return place_own_ranks([len(slots) for slots in slots_by_host], group.node_rank, variables, context)
    return place_ranks([host for host, slots in pool.items() for _ in slots], variables, context)


def _remote(argv: Sequence[str], start: int, options: Parsed, context: Context) -> RemoteLaunch:
    """Through pdsh, unless --launcher names another way."""
    words = split_words(context.env.get("PDSH_SSH_ARGS_APPEND", ""))
    words += ["-p", options.text("ssh-port")] if options.last("ssh-port") else []
    way = options.text("launcher", "pdsh").lower()
    remote = by_srun(context) if way != "pdsh" and in_allocation(context.env) else by_ssh(context, words)
    name = context.env.get("DS_ENV_FILE", ".deepspeed_env")
    files = (os.path.join(context.env.get("HOME", "/"), name), name)
    text = "\n".join(read_launcher_file(file, context, missing_ok=True) or "" for file in files)
    adds = {name: " ".join(split_words(value)) for name, value in re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE)}
    chosen = options.last("include", "exclude", "num-nodes", "num-gpus")
    return replace(
        remote,
        certain=remote.certain and (way == "pdsh" or remote.kind == SiteKind.SRUN),  # MPI may have an agent of its own
        forwards=remote.forwards if remote.kind == SiteKind.SRUN else ("NCCL*", "PYTHON*", "UCX*", "MV2*", "MLFLOW*"),
        adds={name: value for name, value in adds.items() if "$" not in value},
        forward_option='echo "{0}=${0}" >> .deepspeed_env',
        relaunch=() if chosen else command_with(argv, start, options, ["--exclude", "<excluded@>"]),
    )


def _hostfile(options: Parsed, context: Context) -> Pool:
    """Empty where there is none."""
    name = options.text("hostfile", "/job/hostfile")
    path = context.path(name)
    # People name /dev/null to stay on one host.
    is_ignored = context.files.exists(path) and not context.files.isfile(path)
    if context.container or is_ignored:
        return {}
    # deepspeed ignores a missing file, but one that an earlier line makes will be there.
    may_be_made = options.last("hostfile") and context.left_out
    text = read_launcher_file(name, context, missing_ok=not may_be_made)
    return {} if text is None else _parse_hostfile(text, name)


def _parse_hostfile(text: str, name: str) -> Pool:
    pool: Pool = {}
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line.strip().startswith("#"):
            continue
        match, where = re.match(r"(\S+)\s+slots=([0-9]{1,18})", line.strip()), f"{name}, line {number}"
        if match is None or match[1] in pool:
            raise Malformed("deepspeed", f"{where} ({line!r:.60})", "name each host once, as NAME slots=N")
        pool[host_name(match[1], where)] = range(within_limit(int(match[2])))
    if not pool:
        raise Refused(f"{name} names no host", "write a line NAME slots=N for each")
    return pool


def _chosen(options: Parsed, listed: Pool, context: Context, launch: Launch) -> Pool:
    """The hosts and slots that get a rank."""
    hosts, gpus = _unless(options, "num-nodes", "-1"), _unless(options, "num-gpus", "-1")
    wants_many_hosts = hosts is not None and hosts.number() > 1
    include, exclude = _unless(options, "include", ""), _unless(options, "exclude", "")
    visible = context.env.get(VISIBLE)
    if visible and gpus:
        launch.mistakes += _ignored_devices(gpus, visible)
    elif visible and not any((listed, include, exclude, wants_many_hosts)):
        include = Given("include", VISIBLE, (f"localhost:{visible}",), range(0), "")
    host_filter = _only_filter(include, exclude, hosts or gpus)
    if wants_many_hosts and not listed:
        raise Refused(f"{hosts} needs a host file, and there is none", "add --hostfile FILE", "not-enough-slots")
    return _limited(_available(listed, host_filter, context), hosts, gpus, launch)


def _unless(options: Parsed, name: str, default: str) -> Given | None:
    """An option that is given its default counts as left out."""
    option = options.last(name)
    return None if option is None or option.value == default else option


def _ignored_devices(gpus: Given, visible: str) -> list[Mistake]:
    from_zero = [str(slot) for slot in range(min(gpus.number(), 99))]
    if visible.split(",")[: gpus.number()] == from_zero:
        return []
    message = f"with {gpus}, deepspeed ignores {VISIBLE}={visible} and takes the GPUs from 0 up"
    return [Mistake("device-order", message, f"use --include localhost:{visible} in place of both", certain=False)]


def _only_filter(include: Given | None, exclude: Given | None, limit: Given | None) -> Given | None:
    """deepspeed takes --include, --exclude or a limit, and no two of them."""
    host_filter = include or exclude
    if (include and exclude) or (limit and host_filter):
        raise Refused(f"deepspeed does not take {limit or exclude} together with {host_filter}", "use only one")
    return host_filter


def _available(listed: Pool, host_filter: Given | None, context: Context) -> Pool:
    gpus_here = context.count_gpus({name: value for name, value in context.env.items() if name != VISIBLE})
    pool: Pool = listed or {"localhost": range(gpus_here or 0)}
    return _filtered(pool, host_filter, slots_known=bool(listed or gpus_here)) if host_filter else pool


def _limited(pool: Pool, hosts: Given | None, gpus: Given | None, launch: Launch) -> Pool:
    if hosts:
        pool = dict(list(pool.items())[: hosts.number()])
    if gpus:
        launch.rank_count = gpus.rank_count(per_host=True)
        pool = dict.fromkeys(pool, range(within_limit(gpus.number())))
    return {host: slots for host, slots in pool.items() if slots}


def _filtered(pool: Pool, option: Given, slots_known: bool) -> Pool:
    named = _named_slots(pool, option, slots_known)
    if option.name == "include":
        return {host: sorted(named[host]) or pool[host] for host in pool if host in named}
    excluded = {host: slots or pool[host] for host, slots in named.items()}
    return {host: [slot for slot in slots if slot not in excluded.get(host, ())] for host, slots in pool.items()}


def _named_slots(pool: Pool, option: Given, slots_known: bool) -> dict[str, set[int]]:
    """Reads HOST:0,1@HOST. A host with no slots stands for all of its own."""
    named: dict[str, set[int]] = {}
    for entry in option.value.split("@"):
        match = re.fullmatch(r"([^:]+)(?::([0-9, ]{1,999}))?", entry)
        if match is None:
            raise Malformed("deepspeed", str(option), "write HOST:0,1@HOST:2")
        host, slots = match[1], {int(slot) for slot in re.findall("[0-9]+", match[2] or "")}
        if host not in pool:
            message = f"{option} names {host}, which is not in the host file"
            raise Refused(message, f"name one of: {', '.join(list(pool)[:8])}", "not-enough-slots")
        if slots_known and not all(slot in pool[host] for slot in slots):
            message = f"{option} names a slot that {host} does not have"
            raise Refused(message, f"use slots from 0 to {len(pool[host]) - 1}", "not-enough-slots")
        named.setdefault(host, set()).update(slots)
    return named
