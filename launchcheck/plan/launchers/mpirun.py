"""mpirun and mpiexec: what Open MPI and Hydra have in common. Their layouts are in open_mpi.py and hydra.py."""

from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.plan import PROBE
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.hosts import seat_ranks
from launchcheck.plan.launchers import hydra, mpi, open_mpi
from launchcheck.plan.options import Options, Parsed
from launchcheck.plan.remote import command_with, leaves_this_host


def read(argv: Sequence[str], start: int, context: Context, launch: Launch) -> None:
    flavour = _flavour(argv, start, context)
    dialect = hydra if flavour == mpi.HYDRA else open_mpi
    parts = _parts(dialect.OPTIONS, argv, start + 1)
    first = parts[0][1]
    launch.program_at = first.end
    launch.launcher_argv = [argv[start]]
    for begin, options in parts:
        launch.not_understood += options.unknown + [str(option) for option in options.every("help", "unplanned")]
        launch.launcher_argv += [*options.without(argv, begin, "side-effect", "side-effect-flag"), PROBE, ":"]
    launch.launcher_argv.pop()
    number = first.last("np")
    launch.rank_count = number.rank_count() if number and len(parts) == 1 else None
    launch.program_cwd = first.text("wdir") or None
    layouts = dialect.lay_out([options for _, options in parts], argv[start], context, launch)
    variables = [env for hosts, env in layouts for _ in hosts]
    ranks = seat_ranks(
        [host for hosts, _ in layouts for host in hosts], lambda seat: mpi.rank_variables(flavour, seat), context
    )
    launch.ranks = [
        replace(rank, env=env | rank.env) if env else rank for rank, env in zip(ranks, variables, strict=True)
    ]
    if leaves_this_host(launch, context):
        own, dropped = dialect.HOSTS_WORDS
        relaunch = command_with(argv, start, first, own, *dropped) if len(parts) == 1 else ()
        everything = Parsed([option for _, options in parts for option in options.given])
        launch.remote = replace(dialect.remote(everything, argv[start], context), relaunch=relaunch)
    if flavour == mpi.HYDRA:
        hydra.assign_gpus(first, launch)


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
