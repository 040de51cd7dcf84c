"""mpirun and mpiexec: what Open MPI and Hydra have in common. Their layouts are in open_mpi.py and hydra.py."""

from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.plan import PROBE, UNKNOWN, Rank
from launchcheck.plan.asking import may_ask
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.hosts import place_ranks
from launchcheck.plan.launchers import hydra, mpi, mpi_answer, open_mpi
from launchcheck.plan.options import Options, Parsed
from launchcheck.plan.refusals import Refused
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
        launch.left_out = "the command's other programs were not read"
    launch.not_understood += map(str, mpi.all_options(programs).every("help", "runs-more"))
    launch.launcher_argv = _probe_command(argv, start, parts)
    number = first.last("np")
    launch.rank_count = number.rank_count() if number and is_one_program else None
    launch.program_cwd = first.text("wdir") or None
    launch.program_path = first.text("path") or None
    answered = _lay_out(argv, programs, flavour, context, launch)
    if leaves_this_host(launch, context):
        own, dropped = dialect.HOSTS_WORDS
        relaunch = command_with(argv, start, first, own, *dropped) if is_one_program else ()
        remote = dialect.remote(mpi.all_options(programs), argv[start], context)
        launch.remote = replace(remote, relaunch=relaunch, has_reached_them=answered)
    if flavour == mpi.HYDRA:
        hydra.assign_gpus(first, launch)


def _probe_command(argv: Sequence[str], start: int, parts: Sequence[tuple[int, Parsed]]) -> list[str]:
    words = [argv[start]]
    for begin, options in parts:
        words += [*options.without(argv, begin, "side-effect", "side-effect-flag"), PROBE, ":"]
    return words[:-1]


def _lay_out(argv: Sequence[str], programs: list[Parsed], flavour: str, context: Context, launch: Launch) -> bool:
    """Predicts the layout, and asks mpirun unless that is beyond doubt. Returns whether mpirun has answered."""
    dialect = hydra if flavour == mpi.HYDRA else open_mpi
    word = launch.launcher_argv[0]
    variables = hydra.variables(programs) if flavour == mpi.HYDRA else open_mpi.variables(programs, word, context)
    can_ask = _can_run_here(word, context) and may_ask(argv, programs, context, launch)
    for options in programs:
        launch.not_understood += options.unknown + [str(option) for option in options.every("unplanned")]
    try:
        launch.ranks = _predicted_ranks(dialect.lay_out(programs, word, context, launch), variables, flavour, context)
    except Refused as refusal:
        if (
            can_ask
            and refusal.mistake.code == "not-enough-slots"
            and _take_the_answer(variables, flavour, context, launch)
        ):
            return True
        raise
    in_doubt = launch.not_understood or launch.mistakes or launch.layout_guessed or launch.world_size is None
    if can_ask and (in_doubt or leaves_this_host(launch, context)):
        return _take_the_answer(variables, flavour, context, launch)
    return False


def _can_run_here(word: str, context: Context) -> bool:
    return bool(context.which(word)) and not (context.in_task or context.unknown_env or UNKNOWN in context.cwd)


def _predicted_ranks(
    hosts_by_program: Sequence[Sequence[str]], variables: Sequence[dict[str, str]], flavour: str, context: Context
) -> list[Rank]:
    hosts = [host for own in hosts_by_program for host in own]
    envs = [env for own, env in zip(hosts_by_program, variables, strict=True) for _ in own]
    ranks = place_ranks(hosts, lambda position: mpi.rank_variables(flavour, position), context)
    return [replace(rank, env=env | rank.env) if env else rank for rank, env in zip(ranks, envs, strict=True)]


def _take_the_answer(variables: Sequence[dict[str, str]], flavour: str, context: Context, launch: Launch) -> bool:
    answer = mpi_answer.ask(launch.launcher_argv, flavour, [rank.host for rank in launch.ranks], context)
    if not answer:
        return False
    launch.ranks = []
    for program, position, host in answer:
        own = {name: str(value) for name, value in mpi.rank_variables(flavour, position).items()}
        launch.ranks.append(Rank(position.rank, position.local_rank, host, variables[program] | own))
    launch.world_size, launch.layout_guessed = len(answer), False
    launch.mistakes, launch.not_understood = [], []
    return True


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
