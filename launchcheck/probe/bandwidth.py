"""Times a collective over a sweep of sizes. The sweep is bounded by time, not by count.

`group` is torch's, Horovod's, MPI's or JAX's. It has `size`, `largest_message_bytes`, `gather(number)`,
`zeros(size_bytes)`, `reduce_in_place(buffer)` and `time_s(work)`.
"""

from typing import Any, Callable, Dict, List, NamedTuple, Sequence, Tuple

Work = Callable[[], None]
_MIB = 2**20
_SMALL_SIZES_BYTES = (8, 64 * 2**10)
SIZES_BYTES = (_MIB, 8 * _MIB, 64 * _MIB, 256 * _MIB, 1024 * _MIB, 4096 * _MIB)  # a fast fabric peaks in the GiB
_LARGEST_IF_QUICK_BYTES = 256 * _MIB
_ROUNDS = 3  # the median counts, so that one stall is told as a stall and not as a slow link
_MOST_REPEATS = 16  # in a round


class Sweep(NamedTuple):
    timings: List[Dict[str, Any]]  # the same on every rank
    own_times: List[float]  # this rank's, in each round at the largest size


class _Round(NamedTuple):
    repeats: int
    own_s: float  # of one call
    slowest_s: float  # every rank gets the same figure, and so decides alike


def sweep_all_reduce(group: Any, config: Dict[str, Any]) -> Sweep:
    def prepare(size_bytes: int) -> Tuple[int, Work]:
        buffer = group.zeros(size_bytes)
        return size_bytes, lambda: group.reduce_in_place(buffer)

    # A single rank moves no data, so one size is enough.
    sizes = (*_SMALL_SIZES_BYTES, *SIZES_BYTES) if group.size > 1 else _SMALL_SIZES_BYTES[:1]
    return sweep(group, prepare, sizes, config)


def sweep(
    group: Any, prepare: Callable[[int], Tuple[int, Work]], sizes: Sequence[int], config: Dict[str, Any]
) -> Sweep:
    """`prepare` makes the buffers for about that many bytes. It returns their exact size, and one call on them."""
    # For each size. A cluster's pairs are compared with each other, and small messages vary too much for that.
    budget_s = 1.0 if config["thorough"] else 0.3 if config["times_collectives"] else 0.1
    largest = min(group.gather(group.largest_message_bytes))
    if not config["thorough"]:
        largest = min(largest, _LARGEST_IF_QUICK_BYTES)
    timings = []
    own_times: List[float] = []
    for wanted_bytes in (size for size in sizes if size <= largest):
        timing, own_times = _time(group, *prepare(wanted_bytes), budget_s)
        timings.append(timing)
        if wanted_bytes >= _MIB and timing["shortest_s"] * 16 > budget_s:  # the next size would overrun the budget
            break
    return Sweep(timings, own_times)


def _time(group: Any, size_bytes: int, work: Work, budget_s: float) -> Tuple[Dict[str, Any], List[float]]:
    _round(group, work, 1)  # warm-up: sets up connections and buffers
    estimate = _round(group, work, 1)
    repeats = max(1, min(_MOST_REPEATS, int(budget_s / _ROUNDS / estimate.slowest_s)))
    rounds = [_round(group, work, repeats) for _ in range(_ROUNDS)]
    shortest_s, seconds, longest_s = sorted(each.slowest_s for each in rounds)
    stall_s = max((each.slowest_s - seconds) * each.repeats for each in (estimate, *rounds))
    timing = {"size_bytes": size_bytes, "seconds": seconds, "shortest_s": shortest_s, "longest_s": longest_s}
    return dict(timing, stall_s=stall_s), [each.own_s for each in rounds]


def _round(group: Any, work: Work, repeats: int) -> _Round:
    """The gather at its end also has the ranks start the next round together."""

    def repeat() -> None:
        for _ in range(repeats):
            work()

    group.journal.step()
    own_s = group.time_s(repeat) / repeats
    return _Round(repeats, own_s, float(max(*group.gather(own_s), 1e-9)))
