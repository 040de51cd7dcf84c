"""All-gather, reduce-scatter, all-to-all and send/receive, as calls on buffers that are made of equal pieces."""

from typing import Any, Tuple

import torch.distributed as dist

from .bandwidth import Work
from .group import Group

MOST_RANKS_ALL_TO_ALL = 512  # NCCL connects every pair for it, which takes each GPU's memory in proportion


def all_gather(group: Group, sent: Any, received: Any) -> None:
    # Gloo long had only the form with a list, and still uses that inside.
    if group.device.backend == "nccl" and hasattr(dist, "all_gather_into_tensor"):
        dist.all_gather_into_tensor(received, sent)
    else:
        dist.all_gather(list(received.chunk(group.size)), sent)


def reduce_scatter(group: Group, sent: Any, received: Any, **options: Any) -> None:
    if hasattr(dist, "reduce_scatter_tensor"):
        dist.reduce_scatter_tensor(received, sent, **options)
    else:
        dist.reduce_scatter(received, list(sent.chunk(group.size)), **options)


def all_to_all(_group: Group, sent: Any, received: Any) -> None:
    if not hasattr(dist, "all_to_all_single"):
        raise NotImplementedError
    dist.all_to_all_single(received, sent)


def send_and_receive(group: Group, sent: Any, received: Any, step: int = 1) -> None:
    """Around a ring. Unless they are batched, NCCL's sends would all wait for each other."""
    if not hasattr(dist, "batch_isend_irecv"):
        raise NotImplementedError
    operations = [
        dist.P2POp(dist.isend, sent, (group.rank + step) % group.size),
        dist.P2POp(dist.irecv, received, (group.rank - step) % group.size),
    ]
    for request in dist.batch_isend_irecv(operations):
        request.wait()


# Each one's call, and whether it sends a piece for each rank, and receives one from each.
_SHAPES: Any = {
    "allgather": (all_gather, False, True),
    "reducescatter": (reduce_scatter, True, False),
    "alltoall": (all_to_all, True, True),
    "sendrecv": (send_and_receive, False, False),
}
NAMES = tuple(_SHAPES)


def prepare(group: Group, name: str, size_bytes: int) -> Tuple[int, Work]:
    """For a timing. As in nccl-tests, the size is that of the larger buffer."""
    call, sends_to_each, receives_from_each = _SHAPES[name]
    pieces = group.size if sends_to_each or receives_from_each else 1
    piece_bytes = max(16, size_bytes // pieces // 16 * 16)
    sent = group.zeros(piece_bytes * (pieces if sends_to_each else 1))
    received = group.zeros(piece_bytes * (pieces if receives_from_each else 1))
    return piece_bytes * pieces, lambda: call(group, sent, received)
