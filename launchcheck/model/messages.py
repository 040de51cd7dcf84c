"""What is said to an agent, and what it answers. `Message[X]` is answered by an X, by `Failed`, or not at all."""

from dataclasses import dataclass
from typing import Any, Dict, Generic, Optional, Tuple, TypeVar

from launchcheck.model.codec import decode, encode
from launchcheck.model.enums import Device, Purpose, Verdict
from launchcheck.model.errors import InputError
from launchcheck.model.evidence import Evidence
from launchcheck.model.files import FileInfo
from launchcheck.model.network import FailedConnection
from launchcheck.model.node import NodeFacts, PathInfo
from launchcheck.model.questions import Answers, Questions
from launchcheck.model.ray_job import RayCluster, RayJob
from launchcheck.model.stages import Stage
from launchcheck.model.storage import OutputState
from launchcheck.model.trial import Progress, RankEnvironment, Store, Trial, TrialSpec
from launchcheck.model.watch import Door

Reply = TypeVar("Reply", covariant=True)


class Message(Generic[Reply]):
    @classmethod
    def reply_type(cls) -> Any:
        return cls.__orig_bases__[0].__args__[0]  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Done:
    """The reply where there is nothing to tell."""


@dataclass(frozen=True)
class Failed:
    """The agent is there, and could not do it."""

    reason: str


@dataclass(frozen=True)
class Lost:
    """Stands for the reply of an agent that is silent or gone."""

    reason: str
    exit_status: Optional[int] = None  # of the ssh or srun that led to it
    output: str = ""  # the end of what that printed


# The host


@dataclass(frozen=True)
class Greeting:
    """What a process inherits that is started the way the agent was."""

    env: Dict[str, str]
    limits: Dict[str, Tuple[int, ...]]
    cwd: str = ""


@dataclass(frozen=True)
class Greet(Message[Greeting]):
    pass


@dataclass(frozen=True)
class ReadFacts(Message[NodeFacts]):
    env: Dict[str, str]  # the job's, which decides which NVML is found
    timeout_s: float


@dataclass(frozen=True)
class LookedUp:
    paths: Dict[str, PathInfo]
    own_address: Optional[str]  # what the host's own name resolves to there
    master_address: Optional[str]


@dataclass(frozen=True)
class LookUp(Message[LookedUp]):
    paths: Dict[str, bool]  # with each, whether its digest is wanted
    master: str


@dataclass(frozen=True)
class AskPython(Message[Answers]):
    interpreter: Tuple[str, ...]
    env: Dict[str, str]
    cwd: str
    questions: Questions
    timeout_s: float


@dataclass(frozen=True)
class Outputs:
    states: Dict[str, OutputState]


@dataclass(frozen=True)
class TryOutputs(Message[Outputs]):
    paths: Tuple[str, ...]


@dataclass(frozen=True)
class Marks:
    files: Dict[str, str]  # by the path that each stands for


@dataclass(frozen=True)
class LeaveMarks(Message[Marks]):
    """They are removed at `StopListening`, or when the agent ends."""

    paths: Tuple[str, ...]


# The files in a container. Each message is a method of model/files.py.


@dataclass(frozen=True)
class Names:
    names: Tuple[str, ...]


@dataclass(frozen=True)
class Content:
    base64: str = ""
    errno: int = 0


@dataclass(frozen=True)
class StatFile(Message[FileInfo]):
    path: str


@dataclass(frozen=True)
class ReadFile(Message[Content]):
    path: str
    most_bytes: int


@dataclass(frozen=True)
class ListFolder(Message[Names]):
    path: str


@dataclass(frozen=True)
class MatchFiles(Message[Names]):
    pattern: str
    most: int


@dataclass(frozen=True)
class ResolvePath(Message[Names]):
    path: str


# The network survey


@dataclass(frozen=True)
class PortNumber:
    number: Optional[int]  # None when it is taken


@dataclass(frozen=True)
class Listen(Message[PortNumber]):
    token: str  # only a caller who has it is answered
    host: str
    port: int = 0


@dataclass(frozen=True)
class Route:
    interface: str
    address: str


@dataclass(frozen=True)
class Peer:
    host: str
    port: int
    routes: Tuple[Route, ...]  # the job's first. The others are tried only if that one fails


@dataclass(frozen=True)
class Called:
    tried: int
    failures: Tuple[FailedConnection, ...]


@dataclass(frozen=True)
class Call(Message[Called]):
    token: str
    caller: str
    peers: Tuple[Peer, ...]
    timeout_s: float


@dataclass(frozen=True)
class Throughput:
    gbps: Optional[float]


@dataclass(frozen=True)
class MeasureStream(Message[Throughput]):
    token: str
    source: Peer


@dataclass(frozen=True)
class HostsUp:
    names: Tuple[str, ...]


@dataclass(frozen=True)
class Ping(Message[HostsUp]):
    names: Tuple[str, ...]


@dataclass(frozen=True)
class StopListening(Message[Done]):
    pass


# A node of the private Ray, which lives no longer than the agent


@dataclass(frozen=True)
class StartHelper(Message[Done]):
    argv: Tuple[str, ...]
    env: Dict[str, str]


@dataclass(frozen=True)
class CheckHelper(Message[Done]):
    """It fails with the helper's last line once that has ended."""


@dataclass(frozen=True)
class StopHelper(Message[Done]):
    pass


# A trial


@dataclass(frozen=True)
class FindFreePort(Message[PortNumber]):
    pass


@dataclass(frozen=True)
class Prepare(Message[Done]):
    spec: TrialSpec  # with this agent's ranks alone
    environment: RankEnvironment
    scratch_name: Optional[str] = None  # where a launcher needs the same folder on every host


@dataclass(frozen=True)
class Start(Message[Done]):
    pass


@dataclass(frozen=True)
class Poll(Message[Progress]):
    """It is answered as soon as the host's ranks have ended, and otherwise after this long."""

    wait_s: float = 0.1


@dataclass(frozen=True)
class Collect(Message[Trial]):
    timed_out: bool


@dataclass(frozen=True)
class End(Message[Done]):
    pass


# For a relay, which acts on these itself


@dataclass(frozen=True)
class OpenPipe(Message[Greeting]):
    """Starts an agent at the far end of this command, which runs a shell that reads `script` from stdin."""

    argv: Tuple[str, ...]
    env: Dict[str, str]
    cwd: str
    script: str
    undo: Tuple[str, ...] = ()  # a command that removes what is left if the agent does not end by itself


@dataclass(frozen=True)
class ClosePipe(Message[Done]):
    pass


@dataclass(frozen=True)
class FindRayNode(Message[Done]):
    pass


@dataclass(frozen=True)
class ListRayNodes(Message[Names]):
    pass


@dataclass(frozen=True)
class PlaceActor(Message[Greeting]):
    sends_source: bool  # launchcheck may not be installed there


# For the driver in a job's own Ray cluster

DRIVER = ""  # its name among the agents


@dataclass(frozen=True)
class JoinCluster(Message[Done]):
    job: RayJob
    sources: str  # launchcheck's, as `pack_sources` makes them


@dataclass(frozen=True)
class Reserve(Message[RayCluster]):
    """Takes the free GPUs, if they are wanted, and puts an agent on each host that gets a rank."""

    wants_gpus: bool


@dataclass(frozen=True)
class LeaveCluster(Message[Done]):
    """It is answered once Ray counts the GPUs as free again."""


# Between the copies of launchcheck inside a job


@dataclass(frozen=True)
class Hello:
    index: Optional[int]  # the copy's task number or node rank
    evidence: Evidence


@dataclass(frozen=True)
class SetDeadline(Message[Done]):
    seconds: float


@dataclass(frozen=True)
class PrepareShare(Message[Done]):
    """In place of `Prepare`. A copy is told numbers and names, and never what to run: it knows its own job."""

    purpose: Purpose
    stages: Tuple[Stage, ...]
    device: Device
    thorough: bool
    size: int
    positions: Tuple[int, ...]  # which of the copy's own ranks take part
    numbers: Tuple[int, ...]  # their ranks in the trial
    ordinals: Tuple[int, ...]
    variables: Dict[str, str]
    store: Optional[Store]
    store_is_with_leader: bool


@dataclass(frozen=True)
class Conclusion:
    verdict: Verdict
    door: Optional[Door] = None  # under --watch


Packed = Dict[str, Any]
_TYPES = {name: kind for name, kind in globals().items() if hasattr(kind, "__dataclass_fields__")}


def pack(value: object) -> Packed:
    """Compactly, so that what a host's ranks have in common, such as a stack, travels once."""
    return {"type": type(value).__name__, "fields": encode(value, compact=True)}


def holds(packed: Packed, kind: type) -> bool:
    """For a relay, which passes most messages on unread."""
    return bool(packed["type"] == kind.__name__)


def unpack(packed: Any) -> Any:
    if not isinstance(packed, dict) or str(packed.get("type")) not in _TYPES:
        raise InputError("that is no message of launchcheck's")
    return decode(_TYPES[packed["type"]], packed.get("fields"))
