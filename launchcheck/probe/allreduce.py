"""Verifies the values of torch.distributed's all-reduce."""

from typing import List

import torch
import torch.distributed as dist

from .group import Group
from .journal import WrongValues
from .values import Contributions

# NCCL changes protocol with size. Odd lengths do not divide evenly among ranks or chunks.
_LENGTHS = (1_021, 1_048_583)
_MOST_RANKS_TRIED_ALONE = 64


def verify(group: Group) -> None:
    for length in _LENGTHS:
        parts = Contributions(length, group.size)
        tensor = parts.of(group.rank).to(group.device.torch_device)
        group.all_reduce(tensor)
        fault = parts.fault(tensor.cpu())
        if fault:
            group.journal.fail(WrongValues(fault.message))  # recorded first, because the gather below may hang
        everyone_wrong = all(group.gather(fault is not None))
        if fault and everyone_wrong:
            raise WrongValues(fault.message, fault.suspects or _bad_senders(group, parts))
        if fault:  # other ranks got the right sum, so this rank is at fault
            raise WrongValues(fault.message, [group.rank])


def _bad_senders(group: Group, parts: Contributions) -> List[int]:
    """Tries each rank in turn: in a MAX where all others send very low values, the result is that rank's data."""
    if group.size > _MOST_RANKS_TRIED_ALONE:
        return []
    bad = []
    for sender in range(group.size):
        expected = parts.of(sender)
        own = expected.clone() if sender == group.rank else torch.full_like(expected, -1e6)
        tensor = own.to(group.device.torch_device)
        group.all_reduce(tensor, op=dist.ReduceOp.MAX)
        if not torch.equal(tensor.cpu(), expected):
            bad.append(sender)
    return bad


def verify_asynchronous(group: Group) -> None:
    """The input is still being written when the collective is queued, and the result is read on another stream."""
    parts = Contributions(65_537, group.size)
    own = parts.of(group.rank).to(group.device.torch_device)
    tensor = torch.zeros_like(own)
    work = group.device.on_side_stream(lambda: group.all_reduce(tensor.copy_(own), async_op=True))
    work.is_completed()  # a pending handle has to answer, not raise
    work.wait()
    fault = parts.fault(tensor.cpu())
    if fault:
        raise WrongValues(f"after wait() on an asynchronous all-reduce, {fault.message}")
