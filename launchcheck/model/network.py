"""What the agents found when they called each other."""

from dataclasses import dataclass
from typing import Optional, Tuple


@dataclass(frozen=True)
class MissingHost:
    """A host on which no agent answers."""

    host: str
    reason: str
    refused: bool = False  # ssh itself gave up; otherwise the fault may be launchcheck's own
    lost: bool = False  # it had answered before
    answers_others: Optional[bool] = None  # None when no other host could be asked


@dataclass(frozen=True)
class FailedConnection:
    """A connection between two hosts that did not work."""

    source: str
    target: str
    address: str
    error: str
    instead: Optional[str] = None  # an interface of the target's on which it did


@dataclass(frozen=True)
class Rate:
    """One TCP stream."""

    source: str
    target: str
    gbps: float


@dataclass(frozen=True)
class MasterCall:
    """A host's failed try at the job's master address and port."""

    host: str
    address: Optional[str]  # None when the name does not resolve there
    error: str


@dataclass(frozen=True)
class NetworkSurvey:
    tried: int = 0
    misses: Tuple[FailedConnection, ...] = ()
    rates: Tuple[Rate, ...] = ()
    master_host: Optional[str] = None  # where the master's port was listened on
    master_busy: bool = False
    master_calls: Tuple[MasterCall, ...] = ()
    peers_each: Optional[int] = None  # how many hosts each one called and was called by, if not all


# A sweep's errors that are not the operating system's words.
TIMED_OUT = "no answer"
STALLED = "it connects, but large packets do not arrive"
STRANGER = "something else answers there"
