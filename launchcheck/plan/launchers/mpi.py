"""Which MPI an `mpirun` belongs to, and the variables that each gives a rank."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from launchcheck.plan.context import Context
from launchcheck.plan.hosts import Position
from launchcheck.plan.options import Parsed

OPEN_MPI, HYDRA = "Open MPI", "Hydra"  # Hydra starts MPICH, Intel MPI and MVAPICH


class Layout(NamedTuple):
    """The ranks of one program of `-np 1 a : -np 3 b`."""

    hosts: list[str]  # each rank's
    variables: dict[str, str]  # those that the command gives them


def all_options(programs: Sequence[Parsed]) -> Parsed:
    return Parsed([option for options in programs for option in options.given])


def installed_flavour(word: str, context: Context) -> str | None:
    path = context.which(word)
    if path is None:
        return None
    real = os.path.realpath(path)
    for name in (os.path.basename(real), *_neighbours(real)):
        if name in ("orterun", "prterun", "ompi_info") or name.endswith(".openmpi"):
            return OPEN_MPI
        if name.endswith((".hydra", ".mpich")):
            return HYDRA
    return None


def _neighbours(path: str) -> list[str]:
    names = ("ompi_info", "mpiexec.hydra")
    return [name for name in names if os.path.exists(os.path.join(os.path.dirname(path), name))]


def rank_variables(flavour: str, position: Position) -> dict[str, int]:
    if flavour == HYDRA:
        return {
            "PMI_RANK": position.rank,
            "PMI_SIZE": position.size,
            "MPI_LOCALRANKID": position.local_rank,
            "MPI_LOCALNRANKS": position.local_size,
        }
    return {
        "OMPI_COMM_WORLD_RANK": position.rank,
        "OMPI_COMM_WORLD_SIZE": position.size,
        "OMPI_COMM_WORLD_LOCAL_RANK": position.local_rank,
        "OMPI_COMM_WORLD_LOCAL_SIZE": position.local_size,
        "OMPI_COMM_WORLD_NODE_RANK": position.local_rank,
    }
