"""Times the all-reduce over a sweep of sizes. The sweep is bounded by time, not by count.

`group` is torch's, Horovod's, MPI's or JAX's. It has `size`, `journal`, `largest_message_bytes`, `gather(number)`,
`zeros(size_bytes)`, `reduce_in_place(buffer)` and `time_s(work)`.
"""

from typing import Any, Dict, List

_SIZES_BYTES = (8, 64 * 2**10, 2**20, 8 * 2**20, 64 * 2**20, 256 * 2**20)
_MOST_REPEATS = 50
_STEADY_S = 0.5  # one network stall can spoil a shorter timing, so it is repeated


def sweep(group: Any, thorough: bool, across_hosts: bool) -> List[Dict[str, Any]]:
    budget_s = 1.0 if thorough else 0.1  # for each size
    largest = _SIZES_BYTES[0]  # a single rank moves no data, so one size is enough
    if group.size > 1:
        largest = min(group.gather(group.largest_message_bytes))
    timings = []
    for size_bytes in (size for size in _SIZES_BYTES if size <= largest):
        buffer = group.zeros(size_bytes)
        _time_s(group, buffer, 1)  # warm-up: sets up connections and buffers
        estimate_s = _time_s(group, buffer, 1)
        repeats = max(2, min(_MOST_REPEATS, int(budget_s / estimate_s)))
        seconds = _time_s(group, buffer, repeats)
        timings.append({"size_bytes": size_bytes, "seconds": seconds})
        if size_bytes >= 2**20 and seconds * 16 > budget_s:  # the next size would overrun the budget
            break
    if across_hosts and timings and seconds * repeats < _STEADY_S:
        timings[-1]["seconds"] = min(seconds, _time_s(group, buffer, repeats), _time_s(group, buffer, repeats))
    return timings


def _time_s(group: Any, buffer: Any, repeats: int) -> float:
    """The time of one all-reduce on the slowest rank. Every rank gets the same figure, and so decides alike."""

    def repeat() -> None:
        for _ in range(repeats):
            group.reduce_in_place(buffer)

    group.gather(0)  # start together
    group.journal.step()
    return float(max(*group.gather(group.time_s(repeat) / repeats), 1e-9))
