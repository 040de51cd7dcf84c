"""The job's own mpi4py, under the job's own launcher. It needs neither torch nor numpy."""

import time
from array import array
from typing import Any, Callable, List

from .journal import Journal, WrongValues

_ELEMENTS = 65_537  # past the size that MPI sends eagerly


class Group:
    """What bandwidth.py needs, with buffers in the host's memory."""

    largest_message_bytes = 64 * 2**20

    def __init__(self, mpi: Any, journal: Journal) -> None:
        self._mpi, self.journal, self.size = mpi, journal, mpi.COMM_WORLD.Get_size()

    def zeros(self, size_bytes: int) -> Any:
        return array("f", bytes(size_bytes))

    def reduce_in_place(self, buffer: Any) -> None:
        self._mpi.COMM_WORLD.Allreduce(self._mpi.IN_PLACE, buffer)

    def gather(self, number: float) -> List[float]:
        self.journal.step()
        return list(self._mpi.COMM_WORLD.allgather(number))

    def time_s(self, work: Callable[[], None]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start


def verify(mpi: Any, journal: Journal) -> None:
    if not mpi.Is_initialized():
        mpi.Init_thread()
    world = mpi.COMM_WORLD
    rank, size = world.Get_rank(), world.Get_size()
    library = " ".join(mpi.Get_library_version().strip("\0").splitlines()[0].split(",")[0].split())
    journal.measure("mpi", {"version": library, "rank": rank, "size": size})
    own = array("d", [(rank + 1) * (index % 7 + 1) for index in range(_ELEMENTS)])
    for waits in (True, False):
        result = array("d", bytes(8 * _ELEMENTS))
        journal.step()
        if waits:
            world.Allreduce(own, result)
        else:
            world.Iallreduce(own, result).Wait()
        for index, value in enumerate(result):
            expected = size * (size + 1) // 2 * (index % 7 + 1)
            if value != expected:
                raise WrongValues(f"MPI's all-reduce: element {index} is {value:g} and should be {expected}", [rank])
