"""Contributions to a sum that show whose part was missing, doubled or corrupted."""

from typing import Any, List, NamedTuple, Optional

import torch


class Fault(NamedTuple):
    message: str
    suspects: List[int]  # the ranks whose contribution explains the error


class Contributions:
    """Whole numbers from 1 to 251, different for each rank: sums over 65,536 ranks are exact in float32."""

    def __init__(self, elements: int, size: int) -> None:
        self.size = size
        self._index = torch.arange(elements)
        # The values repeat every 251 elements, which keeps the expected sum cheap for any number of ranks.
        self._periods = torch.stack([self._period(rank) for rank in range(size)])
        self.total = self._periods.sum(0)[self._index % 251]

    @staticmethod
    def _period(rank: int) -> Any:
        return ((torch.arange(251) * (rank % 250 + 1) + rank // 250 + rank) % 251 + 1).float()

    def of(self, rank: int) -> Any:
        return self._periods[rank][self._index % 251]

    def fault(self, result: Any) -> Optional[Fault]:
        """What is wrong with a sum, or None if it is right."""
        wrong = (result != self.total).nonzero().view(-1)
        if not wrong.numel():
            return None
        first = int(wrong[0])
        text = (
            f"{wrong.numel()} of {result.numel()} values are wrong; "
            f"element {first} is {result[first].item():g} and should be {self.total[first].item():g}"
        )
        excess = (result - self.total)[:251]
        for rank, period in enumerate(self._periods):
            for sign, verb in ((-1, "missing"), (1, "counted twice")):
                if torch.equal(excess, sign * period):
                    return Fault(f"rank {rank}'s contribution is {verb}: {text}", [rank])
        return Fault(text, [])
