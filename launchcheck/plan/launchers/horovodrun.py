"""horovodrun. Source: horovod/runner/launch.py, mpi_run.py, gloo_run.py and common/util/hosts.py of 0.28.1."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from launchcheck.model.plan import PROBE, VISIBLE, Rank, RemoteLaunch
from launchcheck.model.words import count
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.hosts import Position, Slots, fill, host_name, place_ranks, read_launcher_file
from launchcheck.plan.interpreter import installed_file_has, launcher_python
from launchcheck.plan.launchers import mpi
from launchcheck.plan.launchers.open_mpi import RANK_AGENT
from launchcheck.plan.launchers.table import LAUNCHERS
from launchcheck.plan.options import Given, Options, Parsed, within_limit
from launchcheck.plan.refusals import Malformed, Refused
from launchcheck.plan.remote import by_ssh, command_with, leaves_this_host, split_words

OPTIONS = Options(
    """
    -np|--num-proc= --hosts|-H= --hostfile|-hostfile= --gloo --mpi --jsrun --help|-h|-v|--version|-cb|--check-build
    --disable-cache --start-timeout= --network-interfaces= --network-interface= --output-filename= --verbose
    --config-file= --ssh-port|-p= --ssh-identity-file|-i= --fusion-threshold-mb= --cycle-time-ms= --cache-capacity=
    --hierarchical-allreduce --no-hierarchical-allreduce --hierarchical-allgather --no-hierarchical-allgather
    --torus-allreduce --no-torus-allreduce --autotune --no-autotune --autotune-log-file= --autotune-warmup-samples=
    --autotune-steps-per-sample= --autotune-bayes-opt-max-samples= --autotune-gaussian-process-noise=
    --min-np|--min-num-proc= --max-np|--max-num-proc= --slots-per-host= --elastic-timeout= --reset-limit=
    --blacklist-cooldown-range== --host-discovery-script= --timeline-filename= --timeline-mark-cycles
    --no-timeline-mark-cycles --no-stall-check --stall-check --stall-check-warning-time-seconds=
    --stall-check-shutdown-time-seconds= --mpi-threads-disable --no-mpi-threads-disable --mpi-args= --tcp
    --binding-args= --num-nccl-streams= --thread-affinity= --gloo-timeout-seconds= --log-level= --log-with-timestamp
    --log-without-timestamp --prefix-output-with-timestamp|-prefix-timestamp --log-hide-timestamp
    --no-log-hide-timestamp
    """,
    "argparse",
)
_ELASTIC = ("min-np", "max-np", "slots-per-host", "elastic-timeout", "reset-limit", "blacklist-cooldown-range")


def read(argv: Sequence[str], start: int, context: Context, launch: Launch) -> None:
    options = OPTIONS.parse(argv, start + 1)
    launch.program_at = options.end
    launch.not_understood += options.unknown + [str(option) for option in options.every("help", "jsrun")]
    launch.own_python = launch.own_python or launcher_python(argv[start], context)
    if options.last("host-discovery-script"):
        launch.not_understood.append("--host-discovery-script (only running it would tell the hosts)")
        return
    if re.search(r"(^| )--?(wdir|wd|path|prefix)\b", options.text("mpi-args")):
        launch.not_understood.append("--mpi-args, which moves the ranks to another folder or PATH")
    if any(map(RANK_AGENT.search, [options.text("mpi-args"), *context.env])):
        launch.left_out = "mpirun starts each rank through an agent, which was not read"
    number = options.last("np")
    if number is None:
        raise Refused("horovodrun needs -np", "add -np N", certain="LSB_JOBID" not in context.env)
    launch.rank_count = number.rank_count()
    slots = _slots(options, within_limit(number.number()), context)
    size = _size(options, number, slots)
    launch.controller = _controller(options, launch, context)
    if launch.controller == "gloo":
        if options.last("hosts", "hostfile") and not options.last("min-np"):
            # With Gloo, -np is only the least: every slot gets a rank.
            size, launch.rank_count = within_limit(sum(entry.count for entry in slots)), None
        launch.ranks = _gloo_ranks(fill(slots, size), context)
    else:
        exported = _set_by_mpi_args(options)
        launch.ranks = [replace(rank, env=exported | rank.env) for rank in _mpi_ranks(slots, size, context)]
    launch.world_size = size
    launch.launcher_argv = [argv[start], "--disable-cache", *_probe_options(argv, start, options, slots, size), PROBE]
    named = [option.value for option in options.every("network-interfaces", "network-interface")]
    launch.interfaces = tuple(filter(None, ",".join(named).split(",")))
    if leaves_this_host(launch, context):
        relaunch = command_with(argv, start, options, ["-np", "<ranks>", "-H", "<slots>"], "np", "hosts", "hostfile")
        launch.remote = replace(_remote(options, launch, context), relaunch=() if options.last("min-np") else relaunch)


def _set_by_mpi_args(options: Parsed) -> dict[str, str]:
    words: list[str] = []
    for word in split_words(options.text("mpi-args")):
        words += word.split("=", 1) if word.startswith("-") else [word]  # -genv=NAME=VALUE
    variables = {}
    for at, (flag, word) in enumerate(pairwise(words)):
        name, equals, value = word.partition("=")
        if flag in ("-x", "-genv", "-env") and equals:
            variables[name] = value
        elif flag in ("-genv", "-env"):
            variables[name] = "".join(words[at + 2 : at + 3])
    return variables


def _probe_options(argv: Sequence[str], start: int, options: Parsed, slots: list[Slots], size: int) -> list[str]:
    dropped = ("disable-cache", *LAUNCHERS["horovodrun"].output_options, *_ELASTIC)
    if not options.last("min-np"):
        return options.without(argv, start + 1, *dropped)
    # The probe is not elastic: it starts the job's first layout, statically.
    hosts = ",".join(f"{host}:{number}" for host, number in Counter(fill(slots, size)).items())
    others = options.without(argv, start + 1, "np", "gloo", "hosts", "hostfile", *dropped)
    return ["-np", str(size), "--gloo", "-H", hosts, *others]


def _remote(options: Parsed, launch: Launch, context: Context) -> RemoteLaunch:
    """It tries ssh to every host first, also inside a Slurm allocation. From 0.28 it withholds CUDA_VISIBLE_DEVICES."""
    words = ["-o", "StrictHostKeyChecking=no"]
    for name, flag in (("ssh-port", "-p"), ("ssh-identity-file", "-i")):
        if options.last(name):
            words += [flag, options.text(name)]
    withholds_gpus = installed_file_has(
        launch.own_python, "horovod/runner/common/util/env.py", VISIBLE.encode(), context
    )
    remote = by_ssh(context, words, context.env.get("OMPI_MCA_plm_rsh_agent", "ssh"))
    return replace(
        remote,
        certain=remote.certain and not options.last("config-file"),
        withholds=("OLDPWD", VISIBLE) if withholds_gpus else ("OLDPWD",),
        forward_option='put it in front of the program: env {0}="${0}" python …',
    )


def _slots(options: Parsed, ranks: int, context: Context) -> list[Slots]:
    hosts, hostfile = options.last("hosts"), options.last("hostfile")
    if hosts:
        return [_entry(entry.strip(), str(hosts), "write each host as NAME:SLOTS") for entry in hosts.value.split(",")]
    if hostfile is None:
        return [Slots("localhost", ranks)]
    slots = []
    lines = (read_launcher_file(hostfile.value, context) or "").splitlines()
    for number, line in enumerate(lines or [""], 1):
        # horovodrun takes a line's first word and what follows its "=". It knows no comment and no blank line.
        entry = f"{line.split()[0]}:{line.split('=')[1].rstrip()}" if "=" in line else line
        fix = "write each line as NAME slots=N, with no comment, blank line or byte-order mark"
        slots.append(_entry(entry if "=" in line else "", f"{hostfile.value}, line {number} ({line!r:.60})", fix))
    return slots


def _entry(text: str, where: str, fix: str) -> Slots:
    match = re.fullmatch(r"([\w.-]+):([0-9]{1,9})", text)
    if match is None:
        raise Malformed("horovodrun", where, fix)
    return Slots(host_name(match[1], where), int(match[2]))


def _size(options: Parsed, number: Given, slots: list[Slots]) -> int:
    total, size = sum(entry.count for entry in slots), number.number()
    if total < size:
        source = options.last("hosts", "hostfile")
        raise Refused(
            f"{number} asks for {count(size, 'rank')}, and {source} has {count(total, 'slot')}",
            f"{number.spelling} {total}\ngive the hosts more slots, separated by commas: -H a:2,b:2",
            "not-enough-slots",
        )
    most = options.last("max-np")
    return within_limit(min(total, most.number())) if most and options.last("min-np") else size


def _controller(options: Parsed, launch: Launch, context: Context) -> str:
    """With no flag it is MPI if Horovod was built with it."""
    if options.last("gloo", "min-np"):
        return "gloo"
    if options.last("mpi"):
        return "mpi"
    built = installed_file_has(launch.own_python, "horovod/*/mpi_lib*.so", b"MPI_Init", context)
    return "gloo" if built is False else "mpi"


def _mpi_ranks(slots: list[Slots], size: int, context: Context) -> list[Rank]:
    flavour = mpi.installed_flavour("mpirun", context) or mpi.OPEN_MPI
    slots = [Slots(context.host(entry.host), entry.count) for entry in slots]
    hosts = fill(slots if flavour == mpi.HYDRA else mpi.hosts_in_order(slots, "mpirun", context), size)
    return place_ranks(hosts, lambda position: mpi.rank_variables(flavour, position), context)


def _gloo_ranks(hosts: list[str], context: Context) -> list[Rank]:
    across: Counter[int] = Counter()

    def variables(position: Position) -> dict[str, str]:
        across[position.local_rank] += 1
        return {
            "HOROVOD_HOSTNAME": hosts[position.rank],
            "HOROVOD_RANK": str(position.rank),
            "HOROVOD_SIZE": str(position.size),
            "HOROVOD_LOCAL_RANK": str(position.local_rank),
            "HOROVOD_LOCAL_SIZE": str(position.local_size),
            "HOROVOD_CROSS_RANK": str(across[position.local_rank] - 1),
            "HOROVOD_CONTROLLER": "gloo",
            "HOROVOD_CPU_OPERATIONS": "gloo",
        }

    ranks = place_ranks(hosts, variables, context)
    return [replace(rank, env=rank.env | {"HOROVOD_CROSS_SIZE": str(across[rank.local_rank])}) for rank in ranks]
