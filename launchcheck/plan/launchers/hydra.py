"""The options and layout of Hydra, which starts MPICH and Intel MPI. Source: `mpiexec --help` of MPICH 4.3."""

import re
from dataclasses import replace
from itertools import accumulate

from launchcheck.model.plan import RemoteLaunch
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.hosts import Slots, fill, host_name, read_launcher_file, scheduler_slots
from launchcheck.plan.launchers import mpi
from launchcheck.plan.options import Options, Parsed, within_limit
from launchcheck.plan.refusals import Malformed
from launchcheck.plan.remote import by_srun, by_ssh, split_words
from launchcheck.plan.slurm.allocation import allocation, in_allocation

OPTIONS = Options(
    """
    np|n= hosts|host|hostlist= f|hostfile|machinefile|machine= ppn|perhost|grr= wdir|gwdir= gpus-per-proc= rr
    genvlist= genvnone genvall genvexcl= envlist= envnone envall envexcl= launcher|bootstrap= rmk= topolib= bind-to=
    launcher-exec|bootstrap-exec= bootstrap-exec-args= enable-x disable-x map-by= membind= binding= demux= iface=
    localhost= nameserver= usize= memory-alloc-kinds= prepend-rank|l prepend-pattern= print-all-exitcodes pmi-port
    print-rank-map verbose|v profile disable-auto-cleanup disable-hostname-propagation enable-hostname-propagation
    hybrid-hosts skip-launch-node ordered-output path|gpath= s= help|h|version|V|info
    side-effect|outfile-pattern|errfile-pattern|outfile|errfile= side-effect-flag|aps|trace
    unplanned|rankmap|order-nodes= runs-more|configfile|gtool|gtoolfile= genv== env==
    """,
    "mpi",
    assignments=("genv", "env"),
)


# For a fix that relaunches on fewer hosts: the words to add, and the options that they replace.
HOSTS_WORDS = (("-n", "<ranks>", "-hosts", "<slots>"), ("np", "hosts", "f", "ppn"))


def remote(options: Parsed, word: str, context: Context) -> RemoteLaunch:
    def setting(option: str, suffix: str) -> str:
        names = (f"{prefix}{suffix}" for prefix in ("HYDRA_LAUNCHER", "HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"))
        return options.text(option) or next(filter(None, map(context.env.get, names)), "")

    way = setting("launcher", "") or ("slurm" if in_allocation(context.env) else "ssh")
    words = split_words(setting("bootstrap-exec-args", "_EXTRA_ARGS") or setting("", "_EXEC_EXTRA_ARGS"))
    found = by_srun(context) if way == "slurm" else by_ssh(context, words, setting("launcher-exec", "_EXEC") or "ssh")
    chosen = options.last("genvlist", "envlist", "genvnone", "envnone")
    return replace(
        found,
        certain=found.certain and way in ("ssh", "slurm"),
        forwards=tuple(",".join(chosen.values).split(",")) if chosen else ("*",),
        withholds=tuple(filter(None, options.text("genvexcl").split(","))),
        forward_option='add -genv {0} "${0}"',
    )


def variables(parts: list[Parsed]) -> list[dict[str, str]]:
    """Those that the command gives each program."""
    return [{each.values[0]: each.value for each in parts[0].every("genv") + part.every("env")} for part in parts]


def lay_out(parts: list[Parsed], word: str, context: Context, launch: Launch) -> list[list[str]]:
    """For each program, its ranks' hosts."""
    first, is_intel = parts[0], mpi.is_intel(word, context)
    # Intel MPI gives a host a rank for each core. Other hosts are taken to be like this one.
    slots, is_stated = _slots(first, (context.node.cores or 1) if is_intel else 1, is_intel, context)
    per_host = first.last("ppn")
    launch.layout_guessed = not is_stated or (is_intel and len(slots) > 1 and not per_host)
    if per_host or first.last("rr"):
        slots = [Slots(entry.host, per_host.number() if per_host else 1) for entry in slots]
    numbers = [part.last("np") for part in parts]
    default = sum(entry.count for entry in slots) if len(parts) == 1 else 1
    sizes = [number.number() if number else default for number in numbers]
    launch.world_size = within_limit(sum(sizes))
    hosts = fill(slots, launch.world_size)
    return [hosts[end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)]


def _slots(options: Parsed, default: int, is_intel: bool, context: Context) -> tuple[list[Slots], bool]:
    """The hosts' slots, and whether MPI is sure to use these hosts."""
    listed = options.last("hosts")
    hostfile = options.text("f") or context.env.get("I_MPI_HYDRA_HOST_FILE" if is_intel else "HYDRA_HOST_FILE")
    if listed:
        entries = [(entry, str(listed)) for entry in listed.value.split(",") if entry]
    elif hostfile:
        lines = enumerate((read_launcher_file(hostfile, context) or "").split("\n"), 1)
        entries = [(re.sub(r"^\s*#.*", "", line).strip(), f"{hostfile}, line {number}") for number, line in lines]
    else:
        entries = []
    slots = [_entry(text, where, default, context) for text, where in entries if text] or allocation(context)
    if not slots and (from_scheduler := scheduler_slots(context)):
        return from_scheduler, False
    return slots or [Slots(context.node.host, default)], True


def _entry(text: str, where: str, default: int, context: Context) -> Slots:
    match = re.fullmatch(r"([^\s:]+)(?::([0-9]{0,9}))?(\s+(binding|ifhn|user)=\S+)*", text)
    if match is None:  # what Hydra makes of a comment or a third column depends on its release
        raise Malformed(
            "MPICH's mpiexec",
            f"{where} ({text!r:.60})",
            "write each host as NAME or NAME:SLOTS, and each comment on a line of its own",
            certain="#" not in text and text.count(":") < 2 and text == text.strip(),
        )
    return Slots(context.host(host_name(match[1], where)), int(match[2] or default) or 1)


def assign_gpus(options: Parsed, launch: Launch) -> None:
    option = options.last("gpus-per-proc")
    if option is None or not option.value.isdecimal():
        return
    launch.gpu_flag = str(option)
    each = min(int(option.value), 64)
    for index, rank in enumerate(launch.ranks):
        own = ",".join(str(rank.local_rank * each + offset) for offset in range(each))
        launch.ranks[index] = replace(rank, env=rank.env | {"CUDA_VISIBLE_DEVICES": own})
