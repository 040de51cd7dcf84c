"""What is seen of a job while it runs."""

from dataclasses import dataclass, field
from typing import Dict, Optional, Tuple

from launchcheck.model.compat import StrEnum
from launchcheck.model.node import NodeFacts


@dataclass(frozen=True)
class Door:
    """Where ranks reach the watcher. With no port, it is a Unix socket."""

    token: str
    port: int = 0
    addresses: Tuple[str, ...] = ()
    is_own: bool = True  # False where another copy of launchcheck has the watcher
    may_stop: bool = False  # whether this copy's own options let the watcher end the job


@dataclass(frozen=True)
class Spot:
    """Where a rank's main thread stands."""

    stack: Tuple[str, ...] = ()  # the program's own frames, the innermost first, as "train.py:12 in step"
    source: str = ""  # of the first of them
    inside: str = ""  # the innermost frame, if that is a library's
    call: str = ""  # in which it may be waiting for other ranks
    is_a_collective: bool = False  # False for a call, such as backward, that may also be at work


class RankState(StrEnum):
    LIVE = "live"
    SILENT = "silent"  # its thread does not get to run
    STOPPED = "stopped"
    ENDED = "ended"  # as Python does
    LOST = "lost"  # killed, or gone by os._exit


@dataclass(frozen=True)
class Beat:
    """What a process of the job says of itself, about once a second."""

    host: str = ""
    pid: int = 0
    rank: Optional[int] = None
    size: int = 0
    has_group: bool = False
    spot: Spot = Spot()
    collectives: Dict[str, int] = field(default_factory=dict)  # a number for each group, which grows with each begun
    is_pending: bool = False  # NCCL has yet to complete one
    still_s: float = 0.0  # on this line
    samples: int = 0
    waiting_samples: int = 0
    busiest: Spot = Spot()  # of late, outside the calls that wait
    written_bytes: int = 0
    state: RankState = RankState.LIVE
    error: str = ""  # the exception that it ended with; `spot` is then where that was raised


@dataclass(frozen=True)
class Fold:
    """Ranks that stand in the same place."""

    ranks: Tuple[int, ...]
    hosts: Tuple[str, ...]
    spot: Spot
    state: RankState = RankState.LIVE
    waits: bool = False
    is_behind: bool = False  # another rank of one of its groups has begun more collectives
    is_writing: bool = False


@dataclass(frozen=True)
class Stall:
    seconds: float
    folds: Tuple[Fold, ...]
    unseen: Tuple[int, ...] = ()  # ranks of the job
    is_over: bool = False


@dataclass(frozen=True)
class Straggler:
    rank: int
    host: str
    spot: Spot
    waiting_share: float
    others_waiting_share: float


@dataclass(frozen=True)
class Ending:
    exit_status: int
    gone: Tuple[Beat, ...] = ()  # the last word of the first processes to go, in that order


@dataclass(frozen=True)
class Watch:
    ranks_seen: int = 0
    stall: Optional[Stall] = None  # the latest
    straggler: Optional[Straggler] = None
    ending: Optional[Ending] = None  # of a job that failed
    node: Optional[NodeFacts] = None  # the watcher's host, at the stall or the failure
    limits: Tuple[str, ...] = ()  # what could not be watched


@dataclass(frozen=True)
class HostLook:
    """A host's ranks, as seen from outside several times over."""

    host: str
    beats: Tuple[Beat, ...] = ()
    ras: str = ""  # the answer of NCCL's RAS service
    refusal: str = ""
