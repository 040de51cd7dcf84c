"""Which MPI an `mpirun` belongs to, and the variables that each gives a rank."""

import os

from launchcheck.plan.context import Context
from launchcheck.plan.hosts import Seat

OPEN_MPI, HYDRA = "Open MPI", "Hydra"  # Hydra starts MPICH, Intel MPI and MVAPICH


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


def rank_variables(flavour: str, seat: Seat) -> dict[str, int]:
    if flavour == HYDRA:
        return {
            "PMI_RANK": seat.rank,
            "PMI_SIZE": seat.size,
            "MPI_LOCALRANKID": seat.local_rank,
            "MPI_LOCALNRANKS": seat.local_size,
        }
    return {
        "OMPI_COMM_WORLD_RANK": seat.rank,
        "OMPI_COMM_WORLD_SIZE": seat.size,
        "OMPI_COMM_WORLD_LOCAL_RANK": seat.local_rank,
        "OMPI_COMM_WORLD_LOCAL_SIZE": seat.local_size,
        "OMPI_COMM_WORLD_NODE_RANK": seat.local_rank,
    }
