"""Verifies the values of the collectives in collectives.py, and finds the rank that spoils them."""

import re
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence

import torch
import torch.distributed as dist

from . import collectives
from .group import Group
from .journal import WrongValues

_ELEMENTS = 2**17  # in all pieces together
_SHORTEST_PIECE = 61
_MOST_RANKS_TRIED_ALONE = 64
_UNSUPPORTED = re.compile("not support|no support|unsupported|only support|not implemented", re.IGNORECASE)


class _Received(NamedTuple):
    senders: Sequence[int]  # of each piece. None are known for a sum
    seen: Any  # a piece a row
    expected: Any


def _pieces(group: Group, senders: Sequence[int], receivers: Sequence[int]) -> Any:
    """Whole numbers from 1 to 251, which differ with the sender and the receiver. One of the two may be a single rank."""
    length = max(_SHORTEST_PIECE, _ELEMENTS // group.size) | 1  # an odd length fits no chunk evenly
    sender, receiver = (torch.tensor(list(ranks)).view(-1, 1) for ranks in (senders, receivers))
    return ((torch.arange(length) + 31 * sender + sender % 241 + 17 * receiver) % 251 + 1).float()


def _run(group: Group, call: Callable[..., None], sent: Any, like: Any, **options: Any) -> Any:
    received = group.zeros(like.numel() * 4)
    group.journal.step()
    call(group, sent.view(-1).to(group.device.torch_device), received, **options)
    return received.cpu().view(like.shape)


def _all_gather(group: Group) -> _Received:
    everyone = range(group.size)
    expected = _pieces(group, everyone, [0])
    return _Received(everyone, _run(group, collectives.all_gather, expected[group.rank].clone(), expected), expected)


def _reduce_scatter(group: Group) -> _Received:
    everyone = range(group.size)
    expected = _pieces(group, everyone, [group.rank]).sum(0, keepdim=True)
    seen = _run(group, collectives.reduce_scatter, _pieces(group, [group.rank], everyone), expected)
    return _Received((), seen, expected)


def _all_to_all(group: Group) -> _Received:
    everyone = range(group.size)
    expected = _pieces(group, everyone, [group.rank])
    seen = _run(group, collectives.all_to_all, _pieces(group, [group.rank], everyone), expected)
    return _Received(everyone, seen, expected)


def _send_and_receive(group: Group) -> _Received:
    """Both ways round the ring, so that a bad sender can be told from a bad receiver."""
    senders = [(group.rank - step) % group.size for step in (1, -1)]
    expected, seen = _pieces(group, senders, [group.rank]), []
    for step in (1, -1):
        sent = _pieces(group, [group.rank], [(group.rank + step) % group.size])
        seen.append(_run(group, collectives.send_and_receive, sent, sent, step=step))
    return _Received(senders, torch.cat(seen), expected)


_TRIES: Dict[str, Callable[[Group], _Received]] = {
    "allgather": _all_gather,
    "reducescatter": _reduce_scatter,
    "alltoall": _all_to_all,
    "sendrecv": _send_and_receive,
}


def verify(group: Group, name: str) -> Optional[str]:
    """Raises WrongValues on every rank if any has wrong ones. Returns the reason if it cannot be tried."""
    if name == "alltoall" and group.size > collectives.MOST_RANKS_ALL_TO_ALL:
        return f"it is tried on up to {collectives.MOST_RANKS_ALL_TO_ALL} ranks"
    try:
        received = _TRIES[name](group)
    except RuntimeError as error:
        is_the_gpus = re.search("CUDA error|NCCL error", str(error))
        if isinstance(error, NotImplementedError) or (_UNSUPPORTED.search(str(error)) and not is_the_gpus):
            return "this torch or its back end lacks it"
        raise
    spoiled_by, spoiled_at = _count_wrong_pieces(group, received)
    if not any(spoiled_at):
        return None
    # A rank is at fault if every piece that it sent or received is wrong. Failing that, those that received any are.
    ranks, pieces = range(group.size), len(received.expected)
    if not received.senders and all(spoiled_at):
        suspects = _bad_senders_of_a_sum(group)
    else:
        suspects = [rank for rank in ranks if pieces in (spoiled_by[rank], spoiled_at[rank])]
    raise WrongValues(_describe(received, spoiled_at), suspects or [rank for rank in ranks if spoiled_at[rank]])


def _count_wrong_pieces(group: Group, received: _Received) -> List[List[float]]:
    """For each rank, how many it has sent, and how many it has received. The all-reduce has been verified by now."""
    counts = torch.zeros(2, group.size)
    wrong = (received.seen != received.expected).any(1).nonzero().view(-1).tolist()
    counts[1, group.rank] = len(wrong)
    for piece in wrong if received.senders else ():
        counts[0, received.senders[piece]] += 1
    counts = counts.to(group.device.torch_device)
    group.all_reduce(counts)
    return list(counts.cpu().tolist())


def _bad_senders_of_a_sum(group: Group) -> List[int]:
    """Tries each rank in turn: in a MAX where all others send very low values, the result is that rank's data."""
    if group.size > _MOST_RANKS_TRIED_ALONE:
        return []
    own, bad = _pieces(group, [group.rank], range(group.size)), []
    for sender in range(group.size):
        expected = _pieces(group, [sender], [group.rank])
        sent = own.clone() if sender == group.rank else torch.full_like(own, -1e6)
        seen = _run(group, collectives.reduce_scatter, sent, expected, op=dist.ReduceOp.MAX)
        if all(group.gather(not torch.equal(seen, expected))):
            bad.append(sender)
    return bad


def _describe(received: _Received, spoiled_at: Sequence[float]) -> str:
    text = f"{sum(map(bool, spoiled_at))} of {len(spoiled_at)} ranks received wrong values"
    seen, expected = received.seen.view(-1), received.expected.view(-1)
    for first in (seen != expected).nonzero().view(-1)[:1].tolist():
        text += f"; element {first} is {seen[first].item():g} and should be {expected[first].item():g}"
    return text
