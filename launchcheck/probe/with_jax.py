"""The job's own JAX: its processes join as the job's would, and the all-reduce is JAX's."""

import inspect
import os
import time
from typing import Any, Callable, Dict, List

import jax
import numpy
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .journal import Journal, WrongValues

_ELEMENTS = 65_537
_SLURM = ("SLURM_JOB_ID", "SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")


def join(config: Dict[str, Any], rank: int) -> None:
    """At the probe's own port: the one that JAX derives from the job's number is the job's."""
    start, store = config["jax"], config["store"]
    address = f"{store['address']}:{store['port']}" if store else ""
    options = {
        "local_device_ids": start["devices"] or None,
        "cluster_detection_method": _detection_method() if start["devices"] is None else "deactivate",
        "coordinator_bind_address": address,
    }
    known = inspect.signature(jax.distributed.initialize).parameters
    jax.distributed.initialize(
        address, config["size"], rank, **{name: options[name] for name in options if name in known}
    )


def _detection_method() -> str:
    """The one that JAX would find. It is named, because looking for the others may call a metadata server."""
    if "OMPI_MCA_orte_hnp_uri" in os.environ:
        return "ompi"
    return "slurm" if all(name in os.environ for name in _SLURM) else "deactivate"


class Group:
    """What bandwidth.py needs. A buffer has a row on each device, and the all-reduce sums the rows."""

    largest_message_bytes = 64 * 2**20

    def __init__(self, journal: Journal) -> None:
        self.journal, self.size = journal, jax.device_count()
        mesh = Mesh(numpy.array(jax.devices()), ("device",))
        self._by_rows, everywhere = NamedSharding(mesh, PartitionSpec("device")), NamedSharding(mesh, PartitionSpec())
        self._sum = jax.jit(lambda rows: rows.sum(0), out_shardings=everywhere)
        self._spread = jax.jit(lambda rows: rows, out_shardings=everywhere)
        self._pending: Any = None

    def rows(self, length: int, of_device: Callable[[int], Any]) -> Any:
        def row(index: Any) -> Any:
            return numpy.broadcast_to(numpy.float32(of_device(index[0].start or 0)), (1, length))

        return jax.make_array_from_callback((self.size, length), self._by_rows, row)

    def zeros(self, size_bytes: int) -> Any:
        return self.rows(size_bytes // 4, lambda _: 0)

    def reduce_in_place(self, rows: Any) -> None:
        if self._pending is not None and jax.default_backend() == "cpu":
            self._pending.block_until_ready()  # several at once can use up its threads, and wait for each other
        self._pending = self._sum(rows)

    def results(self) -> List[Any]:
        """Of the last all-reduce, on each of this process's devices."""
        return [numpy.asarray(shard.data) for shard in self._pending.addressable_shards]

    def gather(self, number: float) -> List[float]:
        self.journal.step()
        spread = self._spread(self.rows(1, lambda _: number))
        return [float(each) for each in numpy.asarray(spread.addressable_shards[0].data).ravel()]

    def time_s(self, work: Callable[[], None]) -> float:
        start = time.perf_counter()
        work()
        self._pending.block_until_ready()
        return time.perf_counter() - start


def verify(journal: Journal, rank: int) -> Group:
    seen = {"version": jax.__version__, "rank": jax.process_index(), "size": jax.process_count()}
    devices = {"own_devices": jax.local_device_count(), "all_devices": jax.device_count()}
    journal.measure("jax", dict(seen, platform=jax.default_backend(), **devices))
    group, pattern = Group(journal), numpy.arange(_ELEMENTS) % 7 + 1
    journal.step()
    journal.measure("starting_nccl", jax.default_backend() == "gpu")
    # Small whole numbers, so that the sum over any number of devices is exact.
    group.reduce_in_place(group.rows(_ELEMENTS, lambda device: (device % 16 + 1) * pattern))
    expected = sum(device % 16 + 1 for device in range(group.size)) * pattern
    for result in group.results():
        wrong = numpy.flatnonzero(result != expected)
        if wrong.size:
            first = wrong[0]
            raise WrongValues(
                f"JAX's all-reduce: element {first} is {result[first]:g} and should be {expected[first]}", [rank]
            )
    journal.measure("starting_nccl", False)
    return group
