"""mpirun and mpiexec: what Open MPI and Hydra have in common. Their layouts are in open_mpi.py and hydra.py."""

from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.plan import PROBE, Rank
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.hosts import place_ranks
from launchcheck.plan.launchers import hydra, mpi, open_mpi
from launchcheck.plan.options import Options, Parsed
from launchcheck.plan.remote import command_with, leaves_this_host


def read(argv: Sequence[str], start: int, context: Context, launch: Launch) -> None:
    flavour = _flavour(argv, start, context)
    dialect = hydra if flavour == mpi.HYDRA else open_mpi
    parts = _parts(dialect.OPTIONS, argv, start + 1)
    programs = [options for _, options in parts]
    first, is_one_program = programs[0], len(programs) == 1
    launch.program_at = first.end
    if ":" in argv[first.end + 1 : -1]:
        launch.program_end = argv.index(":", first.end + 1)
    for options in programs:
        launch.not_understood += options.unknown + [str(option) for option in options.every("help", "unplanned")]
    launch.launcher_argv = _probe_command(argv, start, parts)
    number = first.last("np")
    launch.rank_count = number.rank_count() if number and is_one_program else None
    launch.program_cwd = first.text("wdir") or None
    launch.ranks = _ranks(dialect.lay_out(programs, argv[start], context, launch), flavour, context)
    if leaves_this_host(launch, context):
        own, dropped = dialect.HOSTS_WORDS
        relaunch = command_with(argv, start, first, own, *dropped) if is_one_program else ()
        launch.remote = replace(dialect.remote(mpi.all_options(programs), argv[start], context), relaunch=relaunch)
    if flavour == mpi.HYDRA:
        hydra.assign_gpus(first, launch)


def _probe_command(argv: Sequence[str], start: int, parts: Sequence[tuple[int, Parsed]]) -> list[str]:
    words = [argv[start]]
    for begin, options in parts:
        words += [*options.without(argv, begin, "side-effect", "side-effect-flag"), PROBE, ":"]
    return words[:-1]


def _ranks(layouts: Sequence[mpi.Layout], flavour: str, context: Context) -> list[Rank]:
    hosts = [host for layout in layouts for host in layout.hosts]
    variables = [layout.variables for layout in layouts for _ in layout.hosts]
    ranks = place_ranks(hosts, lambda position: mpi.rank_variables(flavour, position), context)
    return [replace(rank, env=env | rank.env) if env else rank for rank, env in zip(ranks, variables, strict=True)]


def _flavour(argv: Sequence[str], start: int, context: Context) -> str:
    """The installed one, unless only the other understands the command, as when it is written for a cluster."""
    installed = mpi.installed_flavour(argv[start], context) or mpi.OPEN_MPI
    unknown = {
        flavour: len(dialect.OPTIONS.parse(argv, start + 1).unknown)
        for flavour, dialect in ((mpi.OPEN_MPI, open_mpi), (mpi.HYDRA, hydra))
    }
    return min(unknown, key=lambda flavour: (unknown[flavour] > 0, flavour != installed))


def _parts(table: Options, argv: Sequence[str], start: int) -> list[tuple[int, Parsed]]:
    """One for each program of `-np 1 a : -np 3 b`, with the index where its options begin."""
    parts = [(start, table.parse(argv, start))]
    while ":" in argv[parts[-1][1].end : -1]:
        begin = argv.index(":", parts[-1][1].end) + 1
        parts.append((begin, table.parse(argv, begin)))
    return parts
