"""The job's own mpi4py, under the job's own launcher. It needs neither torch nor numpy."""

from array import array
from typing import Any

from .journal import Journal, WrongValues

_ELEMENTS = 65_537  # past the size that MPI sends eagerly


def verify(mpi: Any, journal: Journal) -> None:
    if not mpi.Is_initialized():
        mpi.Init_thread()
    world = mpi.COMM_WORLD
    rank, size = world.Get_rank(), world.Get_size()
    library = " ".join(mpi.Get_library_version().strip("\0").splitlines()[0].split(",")[0].split())
    journal.measure("mpi", {"version": library, "rank": rank, "size": size})
    result = array("d", bytes(8 * _ELEMENTS))
    journal.step()
    world.Allreduce(array("d", [(rank + 1) * (index % 7 + 1) for index in range(_ELEMENTS)]), result)
    for index, value in enumerate(result):
        expected = size * (size + 1) // 2 * (index % 7 + 1)
        if value != expected:
            raise WrongValues(f"MPI's all-reduce: element {index} is {value:g} and should be {expected}", [rank])
