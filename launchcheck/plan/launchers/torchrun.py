"""torchrun, torch.distributed.run and .launch. Source: torch/distributed/run.py and launch.py of 2.13."""

import itertools
import os
import re
import string
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.plan import UNKNOWN, Group, Mistake, Port
from launchcheck.model.words import listed
from launchcheck.plan.context import Context, Launch, unknown
from launchcheck.plan.hosts import Position, host_count, place_group
from launchcheck.plan.interpreter import installed_file, installed_file_has, launcher_python
from launchcheck.plan.launchers.host_flags import host_flags
from launchcheck.plan.options import Given, Options, Parsed, within_limit
from launchcheck.plan.refusals import Refused
from launchcheck.plan.slurm.allocation import allocation

OPTIONS = Options(
    """
    --nnodes= --nproc-per-node= --rdzv-backend= --rdzv-endpoint= --rdzv-id= --rdzv-conf= --standalone --max-restarts=
    --monitor-interval= --start-method= --event-log-handler= --role= --module|-m --no-python --run-path --log-dir=
    --redirects|-r= --tee|-t= --local-ranks-filter= --duplicate-stdout-filters= --duplicate-stderr-filters=
    --node-rank= --master-addr= --master-port= --local-addr= --logs-specs= --numa-binding= --signals-to-handle=
    --shutdown-timeout= --virtual-local-rank --use-env --logdir= --help|-h
    """,
    "argparse",
)


def read(argv: Sequence[str], start: int, context: Context, launch: Launch) -> None:
    options = OPTIONS.parse(argv, start + 1)
    options.given[:0] = _from_variables(context)
    launch.program_at = options.end
    launch.own_options = (
        "nproc-per-node",
        "nnodes",
        "node-rank",
        "standalone",
        "master-port",
        "rdzv-endpoint",
        "rdzv-backend",
    )
    launch.not_understood += options.unknown + [str(option) for option in options.every("help")]
    launch.own_python = launch.own_python or launcher_python(argv[start], context)
    if not options.last("no-python"):
        launch.python = ranks_python(context, launch)
        launch.program_is_module = bool(options.last("module"))
        launch.arguments = _as_passed_on(argv[options.end + 1 :], follows_dashes=argv[options.end - 1] == "--")
    if options.last("run-path"):
        launch.left_out = "with --run-path the program has the launcher's import path"
    if argv[start].endswith(("distributed.launch", "launch.py")) and not options.last("use-env"):
        launch.rank_flags = _local_rank_flags(launch, context)
    source = _installed_source(launch, context)
    launch.mistakes += _ambiguous_words(argv[start + 1 :], source) + _newer_than_torch(options, source)
    lay_out(options, context, launch)
    if launch.group and not _may_know(source, "--rdzv"):  # before torch 1.9 only the ranks meet
        launch.group = replace(launch.group, timeout_s=None)


def ranks_python(context: Context, launch: Launch) -> tuple[str, ...]:
    chosen = context.env.get("PYTHON_EXEC")
    return (context.which(chosen) or chosen,) if chosen else launch.own_python[:1]


def _as_passed_on(words: Sequence[str], follows_dashes: bool) -> tuple[str, ...]:
    """argparse takes the first -- with the program's name, and each rank has its own number for ${local_rank}."""
    if "".join(words[:1]) == "--" and not follows_dashes:
        words = words[1:]
    return tuple(string.Template(word).safe_substitute(local_rank=unknown("local_rank")) for word in words)


def _local_rank_flags(launch: Launch, context: Context) -> tuple[str, ...]:
    """The spellings with which torch.distributed.launch may pass the local rank. torch 2.0 changed it."""
    has_a_dash = installed_file_has(launch.own_python, "torch/distributed/launch.py", b"--local-rank=", context)
    if has_a_dash is None:
        return ("--local-rank", "--local_rank")
    return ("--local-rank",) if has_a_dash else ("--local_rank",)


def _installed_source(launch: Launch, context: Context) -> bytes:
    """That of the job's own launcher. Empty where it is not found, or does not spell its options as expected."""
    files = (installed_file(launch.own_python, f"torch/distributed/{name}.py", context) for name in ("run", "launch"))
    source = b"".join(filter(None, files))
    return source if b'"--nnodes' in source else b""


def _may_know(source: bytes, spelling: str) -> bool:
    return not source or os.fsencode(f'"{spelling}') in source


def _ambiguous_words(words: Sequence[str], source: bytes) -> list[Mistake]:
    """argparse looks at the program's arguments too, and to it --log-dir and --log_dir are two options."""
    spellings = {"--" + spelling for name in OPTIONS.value_counts for spelling in (name, name.replace("-", "_"))}
    spellings = {spelling for spelling in spellings if _may_know(source, spelling)}
    flags = [word.partition("=")[0] for word in itertools.takewhile("--".__ne__, words) if word.startswith("--")]
    return [
        Mistake(
            "launcher-failed",
            f"{flag} begins several of torchrun's options, which on Python 3.11 and older it refuses as ambiguous",
            "spell torchrun's options out, and put -- in front of the program's name",
            certain=False,
        )
        for flag in dict.fromkeys(flags)
        if flag not in spellings and sum(spelling.startswith(flag) for spelling in spellings) > 1
    ]


def _newer_than_torch(options: Parsed, source: bytes) -> list[Mistake]:
    """The spellings with dashes came with torch 2.0, and many options later."""
    typed = dict.fromkeys(option.spelling for option in options.given if option.words and option.name != "help")
    newer = [spelling for spelling in typed if not _may_know(source, spelling)]
    if not newer:
        return []
    older = {spelling: "--" + spelling[2:].replace("-", "_") for spelling in newer}
    fixes = [f"write {old} for {new}" if _may_know(source, old) else f"leave out {new}" for new, old in older.items()]
    return [Mistake("launcher-failed", f"this torch's launcher does not know {listed(newer)}", "; ".join(fixes))]


def _from_variables(context: Context) -> list[Given]:
    given = []
    for name, values in OPTIONS.value_counts.items():
        variable = "PET_" + name.upper().replace("-", "_")
        value = context.env.get(variable)
        if value is not None and (values or value != "0"):
            given.append(Given(name, variable, (value,), range(0), variable + "="))
    return given


def lay_out(options: Parsed, context: Context, launch: Launch) -> None:
    least_hosts, most_hosts = _host_range(options.last("nnodes"))
    per_host = _ranks_per_host(options.last("nproc-per-node"), context, launch)
    group = _group(options, least_hosts, most_hosts, context, launch)
    master = _master(options, group, context, launch)
    launch.group = group
    _against_the_allocation(options, group, per_host or 1, context, launch)
    if per_host is None:
        return
    within_limit(per_host * most_hosts)
    launch.world_size = per_host * most_hosts if least_hosts == most_hosts else None
    common = master | {"GROUP_WORLD_SIZE": str(host_count(group)), "ROLE_NAME": options.text("role", "default")}
    if per_host > 1 and "OMP_NUM_THREADS" not in context.env:
        common["OMP_NUM_THREADS"] = "1"
    if restarts := options.last("max-restarts"):
        common["TORCHELASTIC_MAX_RESTARTS"] = restarts.value

    def variables(position: Position) -> dict[str, object]:
        own = {
            "RANK": position.rank,
            "LOCAL_RANK": position.local_rank,
            "GROUP_RANK": position.host_index,
            "ROLE_RANK": position.rank,
        }
        own |= {"WORLD_SIZE": position.size, "LOCAL_WORLD_SIZE": position.local_size, "ROLE_WORLD_SIZE": position.size}
        return {**own, **common}

    launch.ranks = place_group(group, per_host, variables, context)
    if options.last("virtual-local-rank"):
        _give_each_rank_one_gpu(launch, per_host, context)


def _group(options: Parsed, least_hosts: int, most_hosts: int, context: Context, launch: Launch) -> Group:
    launcher = launch.launcher
    static = options.text("rdzv-backend", "static") == "static" and not options.last("standalone")
    node_rank = options.last("node-rank")
    own_index = node_rank.number(least=0) if node_rank and static else 0
    ignores_node_rank = own_index and _picks_its_own_store(options, most_hosts, context, launch)
    if ignores_node_rank:
        own_index = 0
    if own_index >= most_hosts:
        raise Refused(
            f"{node_rank} is past the last of {most_hosts} host(s), so {launcher} would wait for host 0 in vain",
            f"number the hosts from 0, or raise {host_flags(launcher).host_count.split()[0]}",
            "rendezvous-timeout",
            certain=ignores_node_rank is False,
        )
    if options.last("standalone") and least_hosts > 1:
        message = f"with --standalone each host meets on its own localhost, and waits there for {least_hosts} hosts"
        raise Refused(
            message, "use --rdzv-backend c10d --rdzv-endpoint HOST:29500 in place of --standalone", "rendezvous-timeout"
        )
    endpoint = re.fullmatch(r"\[?(.*?)\]?(?::([^:\]]+))?", options.text("rdzv-endpoint").strip(), re.DOTALL)
    if endpoint and endpoint[1]:
        address, port = endpoint[1], endpoint[2] or "29400"
    else:
        address, port = options.text("master-addr", "127.0.0.1"), options.text("master-port", "29500")
    run_id, timeout_s = options.text("rdzv-id"), _timeout_s(options, static)
    return Group(least_hosts, most_hosts, static, own_index, address, port, run_id, timeout_s)


def _timeout_s(options: Parsed, static: bool) -> int:
    """Source: launcher/api.py, c10d_rendezvous_backend.py and dynamic_rendezvous.py."""
    defaults = {"timeout": 900} if static else {"read_timeout": 60, "join_timeout": 600}
    given = dict(re.findall(r"(\w+) *= *([0-9]{1,9})", options.text("rdzv-conf")))
    return min(int(given.get(name, default)) for name, default in defaults.items())


def _picks_its_own_store(options: Parsed, hosts: int, context: Context, launch: Launch) -> bool | None:
    """A recent torchrun on one host takes any free port, unless it is given one.

    None where torch is not found, and for the launcher from before torchrun, which leaves the meeting to the program.
    """
    is_recent = installed_file_has(launch.own_python, "torch/distributed/run.py", b"master_port is None", context)
    if is_recent is None and installed_file_has(launch.own_python, "torch/distributed/launch.py", b"29500", context):
        return None
    if hosts > 1 or options.last("master-port") or options.text("rdzv-endpoint"):
        return False
    return is_recent


def _against_the_allocation(options: Parsed, group: Group, per_host: int, context: Context, launch: Launch) -> None:
    """For a torchrun that is typed by itself. Where srun starts it, the tasks are compared with each other."""
    if context.depth > 1 and "SLURM_PROCID" in context.env and "SLURM_NTASKS" in context.env:
        return
    hosts = len(allocation(context))
    if 0 < hosts < group.least_hosts:
        message = f"{launch.launcher} waits for {group.least_hosts} hosts, and the Slurm job has {hosts}"
        fix = host_flags(launch.launcher).for_hosts(hosts, per_host)
        # Its peers may be in other jobs, or beside it on this host, if the command says where to meet or which one it is.
        expects_peers = options.last("node-rank") or not (group.static and group.meets_on_loopback)
        is_certain = "SLURM_STEP_ID" not in context.env and not expects_peers
        launch.mistakes.append(Mistake("not-enough-slots", message, fix, certain=is_certain))
    elif group.node_rank and group.meets_on_loopback and "SLURM_STEP_ID" not in context.env:
        message = f"host {group.node_rank} is to find host 0 at {group.master}, which is itself"
        launch.mistakes.append(
            Mistake("rendezvous-timeout", message, "give the first host's name or address", certain=False)
        )


def _host_range(nnodes: Given | None) -> tuple[int, int]:
    match = re.fullmatch(r"\s*\+?([0-9]{1,30})\s*(?::\s*\+?([0-9]{1,30})\s*)?", nnodes.value if nnodes else "1")
    if match is None or not 0 < int(match[1]) <= int(match[2] or match[1]):
        raise Refused(f"{nnodes} is neither a number of hosts nor MIN:MAX", "correct --nnodes")
    return int(match[1]), within_limit(int(match[2] or match[1]))


def _ranks_per_host(option: Given | None, context: Context, launch: Launch) -> int | None:
    if option is None:
        return 1
    launch.rank_count = option.rank_count(per_host=True)
    if option.value not in ("gpu", "auto", "cpu", "xpu", "npu", "hpu"):
        return option.number()
    gpus = context.count_gpus(context.env)
    if option.value == "gpu":
        launch.gpu_flag = str(option)
        return gpus or None
    if option.value == "auto" and gpus != 0:
        return gpus
    return context.node.cpus if option.value in ("auto", "cpu") else None


def _master(options: Parsed, group: Group, context: Context, launch: Launch) -> dict[str, str]:
    """Notes the port that this torchrun would listen on. Returns MASTER_ADDR and MASTER_PORT where they are fixed."""
    store = _store(options, group, context, launch)
    if store is None:
        return {}
    address, port = store
    if port.number > 65535:
        message = (
            f"{port.origin}: a port is at most 65535; older releases of torch take the remainder, and newer ones fail"
        )
        launch.mistakes.append(Mistake("launcher-failed", message, port.option.format(29501), certain=False))
        port = replace(port, number=port.number % 65536)
    is_here = context.host(address) == context.node.host
    if group.most_hosts == 1 and not is_here and context.node.names and address != "0.0.0.0":
        message = f"the only host is to meet at {address}, which is not among this host's names and addresses"
        launch.mistakes.append(Mistake("rendezvous-timeout", message, "on one host, use --standalone", certain=False))
    if port.number == 0:  # any free one
        return {}
    listens = group.node_rank == 0 if group.static else is_here
    if listens:
        launch.port = port
    return {"MASTER_ADDR": address, "MASTER_PORT": str(port.number)} if group.static else {}


def _store(options: Parsed, group: Group, context: Context, launch: Launch) -> tuple[str, Port] | None:
    """The address and port of the rendezvous store; None where they are not fixed, or not known."""
    given = "".join(map(options.text, ("rdzv-endpoint", "master-port", "master-addr")))
    if options.last("standalone") or UNKNOWN in given:
        return None
    endpoint = options.last("rdzv-endpoint")
    if endpoint and endpoint.value:
        match = re.fullmatch(r"\[?(.*?)\]?(?::([0-9]+))?", endpoint.value.strip())
        address, number = (match[1], int(match[2] or 29400)) if match else ("", 0)
        # c10d joins a store that is already there, and several jobs may share one.
        return address, Port(number, str(endpoint), f"{endpoint.spelling} {address}:{{}}", certain=group.static)
    port = _master_port(options, group.most_hosts, context, launch) if group.static else None
    return (options.text("master-addr", "127.0.0.1"), port) if port else None


def _master_port(options: Parsed, hosts: int, context: Context, launch: Launch) -> Port | None:
    """None where torchrun takes any free port, as a recent one does on one host."""
    if given := options.last("master-port"):
        return Port(given.number(least=0), str(given), (given.prefix or given.spelling + " ") + "{}")
    takes_any = _picks_its_own_store(options, hosts, context, launch)
    return None if takes_any else Port(29500, "torchrun's default", "--master_port={}", certain=takes_any is False)


def _give_each_rank_one_gpu(launch: Launch, per_host: int, context: Context) -> None:
    listed = context.env.get("CUDA_VISIBLE_DEVICES")
    entries = listed.split(",") if listed is not None else [str(index) for index in range(per_host)]
    if len(entries) < per_host:
        message = f"--virtual-local-rank needs {per_host} entries in CUDA_VISIBLE_DEVICES={listed}"
        raise Refused(message, f"--nproc-per-node {len(entries)}", "device-ordinal-out-of-range")
    launch.ranks = [
        replace(rank, env=rank.env | {"LOCAL_RANK": "0", "CUDA_VISIBLE_DEVICES": entries[rank.local_rank].strip()})
        for rank in launch.ranks
    ]
