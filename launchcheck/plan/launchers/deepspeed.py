"""deepspeed. Source: deepspeed/launcher/runner.py and launch.py of 0.20."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.plan import VISIBLE, Group, Mistake, Port, RemoteLaunch, SiteKind
from launchcheck.plan.context import Context, Launch, Refused
from launchcheck.plan.hosts import Seat, host_name, read_launcher_file, seat_ranks
from launchcheck.plan.interpreter import launcher_python
from launchcheck.plan.options import Given, Options, Parsed, within_limit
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
    # deepspeed passes over a missing file, but one that an earlier line makes will be there.
    listed = _hostfile(
        options.text("hostfile", "/job/hostfile"),
        context,
        missing_ok=not (options.last("hostfile") and context.left_out),
    )
    pool = _chosen(options, listed, context, launch)
    if pool is None:
        return
    if len(pool) == 1 and not options.last("force-multi"):  # one host is always this one, whatever it is called
        pool = {context.node.host: next(iter(pool.values()))}
    launch.world_size = within_limit(sum(map(len, pool.values())))
    port = options.last("master-port")
    common = {"MASTER_PORT": port.value if port else "29500", "CROSS_SIZE": str(len(pool))}
    address = options.text("master-addr") if listed else "127.0.0.1"
    common |= {"MASTER_ADDR": address} if address else {}
    node_rank = options.last("node-rank")
    if (
        options.last("no-ssh") and node_rank and node_rank.number(least=0) < len(pool)
    ):  # started on each host, like torchrun
        launch.group = Group(len(pool), len(pool), True, node_rank.number(least=0), address, common["MASTER_PORT"])
        pool = {
            context.node.host if index == launch.group.node_rank else context.placeholder(host): slots
            for index, (host, slots) in enumerate(pool.items())
        }
    devices = [",".join(map(str, slots)) for slots in pool.values()]

    def variables(seat: Seat) -> dict[str, object]:
        own = {
            "RANK": seat.rank,
            "LOCAL_RANK": seat.local_rank,
            "CROSS_RANK": seat.host_index,
            "WORLD_SIZE": seat.size,
            "LOCAL_SIZE": seat.local_size,
        }
        return {**own, **common, VISIBLE: devices[seat.host_index]}

    launch.ranks = seat_ranks([host for host, slots in pool.items() for _ in slots], variables, context)
    if leaves_this_host(launch, context) and not options.last("no-ssh"):
        launch.remote = _reach(argv, start, options, context)
        launch.master = master_at(address, common["MASTER_PORT"])
        launch.static_because = "--venv_script sets the ranks' environment" if options.last("venv-script") else None
    if launch.ranks and launch.ranks[0].host == context.node.host and re.fullmatch("[0-9]{1,5}", common["MASTER_PORT"]):
        launch.port = Port(
            min(65535, int(common["MASTER_PORT"])), str(port or "deepspeed's default"), "--master_port={}"
        )


def _reach(argv: Sequence[str], start: int, options: Parsed, context: Context) -> RemoteLaunch:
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
        forwards=remote.forwards if remote.kind == SiteKind.SRUN else ("NCCL*", "PYTHON*", "UCX*", "MV2*", "MLFLOW*"),
        adds={name: value for name, value in adds.items() if "$" not in value},
        forward_option='echo "{0}=${0}" >> .deepspeed_env',
        relaunch=() if chosen else command_with(argv, start, options, ["--exclude", "<excluded@>"]),
    )


def _hostfile(name: str, context: Context, missing_ok: bool) -> Pool:
    pool: Pool = {}
    path = context.path(name)
    is_passed_over = os.path.exists(path) and not os.path.isfile(path)  # people name /dev/null to stay on one host
    text = None if context.container or is_passed_over else read_launcher_file(name, context, missing_ok)
    for number, line in enumerate((text or "").splitlines(), 1):
        match, where = re.match(r"(\S+)\s+slots=([0-9]{1,18})", line.strip()), f"{name}, line {number}"
        if match and not match[1].startswith("#") and match[1] not in pool:
            pool[host_name(match[1], where)] = range(within_limit(int(match[2])))
        elif line.strip() and not line.strip().startswith("#"):
            raise Refused(f"deepspeed cannot read {where} ({line!r:.60})", "name each host once, as NAME slots=N")
    if text is not None and not pool:
        raise Refused(f"{name} names no host", "write a line NAME slots=N for each")
    return pool


def _chosen(options: Parsed, listed: Pool, context: Context, launch: Launch) -> Pool | None:
    include, exclude = options.last("include"), options.last("exclude")
    hosts, gpus = (
        None if option is None or option.value == "-1" else option
        for option in map(options.last, ("num-nodes", "num-gpus"))
    )
    many_hosts, visible = bool(hosts and hosts.number() > 1), context.env.get(VISIBLE)
    if visible and not listed and not (include or exclude or many_hosts or gpus):
        include = Given("include", VISIBLE, (f"localhost:{visible}",), range(0), "")
    elif (
        visible
        and gpus
        and visible.split(",")[: gpus.number()] != [str(slot) for slot in range(min(gpus.number(), 99))]
    ):
        message = f"with {gpus}, deepspeed ignores {VISIBLE}={visible} and takes the GPUs from 0 up"
        launch.mistakes.append(
            Mistake("device-order", message, f"use --include localhost:{visible} in place of both", certain=False)
        )
    if (include and exclude) or ((hosts or gpus) and (include or exclude)):
        raise Refused(
            f"deepspeed does not take {hosts or gpus or exclude} together with {include or exclude}", "use only one"
        )
    if many_hosts and not listed:
        raise Refused(f"{hosts} needs a host file, and there is none", "add --hostfile FILE", "not-enough-slots")
    here = context.count_gpus({name: value for name, value in context.env.items() if name != VISIBLE})
    pool: Pool = listed or {"localhost": range(here or 0)}
    if include or exclude:
        pool = _filtered(pool, include or exclude, slots_known=bool(listed or here))
    pool = dict(list(pool.items())[: hosts.number() if hosts else None])
    if gpus:
        launch.rank_count = gpus.rank_count(per_host=True)
        pool = dict.fromkeys(pool, range(within_limit(gpus.number())))
    return {host: slots for host, slots in pool.items() if slots} or None


def _filtered(pool: Pool, option: Given | None, slots_known: bool) -> Pool:
    named: dict[str, set[int]] = {}
    for entry in option.value.split("@") if option else ():
        match = re.fullmatch(r"([^:]+)(?::([0-9, ]{1,999}))?", entry)
        if match is None:
            raise Refused(f"deepspeed cannot read {option}", "write HOST:0,1@HOST:2")
        slots = {int(slot) for slot in re.findall("[0-9]+", match[2] or "")}
        if match[1] not in pool:
            raise Refused(
                f"{option} names {match[1]}, which is not in the host file",
                f"name one of: {', '.join(list(pool)[:8])}",
                "not-enough-slots",
            )
        if slots_known and not all(slot in pool[match[1]] for slot in slots):
            raise Refused(
                f"{option} names a slot that {match[1]} does not have",
                f"use slots from 0 to {len(pool[match[1]]) - 1}",
                "not-enough-slots",
            )
        named.setdefault(match[1], set()).update(slots)
    if option and option.name == "include":
        return {host: sorted(named[host]) or pool[host] for host in pool if host in named}
    return {
        host: [slot for slot in slots if host not in named or (named[host] and slot not in named[host])]
        for host, slots in pool.items()
    }
