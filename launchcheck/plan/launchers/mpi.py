"""Which MPI an `mpirun` belongs to, and the variables that each gives a rank."""

import os
from collections.abc import Sequence

from launchcheck.plan.context import Context
from launchcheck.plan.hosts import Position, Slots, merged, own_host_first
from launchcheck.plan.options import Parsed

OPEN_MPI, HYDRA = "Open MPI", "Hydra"  # Hydra starts MPICH, Intel MPI and MVAPICH
# The rank, the size, the local rank and the local size.
RANK_VARIABLES = {
    OPEN_MPI: tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    HYDRA: ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
}


def all_options(programs: Sequence[Parsed]) -> Parsed:
    return Parsed([option for options in programs for option in options.given])


def installed_flavour(word: str, context: Context) -> str | None:
    path = context.which(word)
    if path is None:
        return None
    real = context.files.realpath(path)
    for name in (os.path.basename(real), *_neighbours(real, context)):
        if name in ("orterun", "prterun", "ompi_info") or name.endswith(".openmpi"):
            return OPEN_MPI
        if name.endswith((".hydra", ".mpich")):
            return HYDRA
    return None


def open_mpi_version(word: str, context: Context) -> int | None:
    """4 stands for the earlier ones too. None where it is not installed, or its files do not tell."""
    path = context.which(word)
    real = context.files.realpath(path) if path else ""
    names = {os.path.basename(real), *_neighbours(real, context)} if path else set()
    if os.path.basename(real) == "orterun" or names & {"orterun", "prterun"} == {"orterun"}:
        return 4
    return 5 if "prterun" in names else None


def is_intel(word: str, context: Context) -> bool:
    path = context.which(word)
    return (
        "hydra_bstrap_proxy" in _neighbours(context.files.realpath(path), context)
        if path
        else "I_MPI_ROOT" in context.env
    )


def hosts_in_order(slots: Sequence[Slots], word: str, context: Context) -> list[Slots]:
    """Open MPI merges repeated hosts. 4 begins with the one that mpirun runs on, and 5 keeps the list's order."""
    return merged(slots) if open_mpi_version(word, context) == 5 else own_host_first(slots, context)


def _neighbours(path: str, context: Context) -> list[str]:
    names = ("ompi_info", "orterun", "prterun", "mpiexec.hydra", "hydra_bstrap_proxy")
    return [name for name in names if context.files.exists(os.path.join(os.path.dirname(path), name))]


def rank_variables(flavour: str, position: Position) -> dict[str, int]:
    values = (position.rank, position.size, position.local_rank, position.local_size)
    variables = dict(zip(RANK_VARIABLES[flavour], values, strict=True))
    return variables if flavour == HYDRA else variables | {"OMPI_COMM_WORLD_NODE_RANK": position.local_rank}
