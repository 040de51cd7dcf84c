"""What a check is doing at the moment, for the progress line."""

from typing import Callable, NamedTuple, Optional

from launchcheck.model.stages import Stage


class Activity(NamedTuple):
    doing: str  # "probing 4 ranks"
    stage: Optional[Stage] = None  # of the slowest rank
    starts_ranks: bool = False  # that is worth a line in a log, however short it is

    def __str__(self) -> str:
        return f"{self.doing}: {self.stage}" if self.stage else self.doing


ShowActivity = Callable[[Activity], None]
