"""Verifies the values of torch.distributed's all-reduce."""

from typing import List

import torch
import torch.distributed as dist

from .group import Group
from .journal import WrongValues
from .values import Contributions

# NCCL changes protocol with size. Odd lengths leave a remainder in every split.
_LENGTHS = (1_021, 1_048_583)
_MOST_RANKS_TRIED_ALONE = 64


def verify(group: Group) -> None:
    for length in _LENGTHS:
        parts = Contributions(length, group.size)
        tensor = parts.of(group.rank).to(group.device.place)
        group.all_reduce(tensor)
        fault = parts.fault(tensor.cpu())
        if fault:
            group.journal.fail(WrongValues(fault[0]))  # now, in case the ranks cannot talk any more
        everyone_wrong = all(group.gather(fault is not None))
        if fault:
            # A sum that is right elsewhere went wrong here, whatever it looks like.
            suspects = (fault[1] or _bad_senders(group, parts)) if everyone_wrong else [group.rank]
            raise WrongValues(fault[0], suspects)


def _bad_senders(group: Group, parts: Contributions) -> List[int]:
    """A maximum in which one rank outbids the rest shows that rank's contribution alone."""
    bad = []
    for sender in range(group.size if group.size <= _MOST_RANKS_TRIED_ALONE else 0):
        expected = parts.of(sender)
        tensor = (expected.clone() if sender == group.rank else expected * 0 - 1e6).to(group.device.place)
        group.all_reduce(tensor, op=dist.ReduceOp.MAX)
        if not torch.equal(tensor.cpu(), expected):
            bad.append(sender)
    return bad


def verify_asynchronous(group: Group) -> None:
    """The input is still being written when the collective is queued, and the result is read on another stream."""
    parts = Contributions(65_537, group.size)
    own = parts.of(group.rank).to(group.device.place)
    tensor = torch.zeros_like(own)
    work = group.device.aside(lambda: group.all_reduce(tensor.copy_(own), async_op=True))
    work.is_completed()  # a pending handle has to answer, not raise
    work.wait()
    fault = parts.fault(tensor.cpu())
    if fault:
        raise WrongValues(f"after wait() on an asynchronous all-reduce, {fault[0]}")
