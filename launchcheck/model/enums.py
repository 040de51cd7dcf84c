"""The small sets of values that every layer shares. Each value is its word in the JSON and on the command line."""

from launchcheck.model.compat import StrEnum


class Verdict(StrEnum):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


class Severity(StrEnum):
    """Of a finding. The gravest comes first."""

    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class Basis(StrEnum):
    """What a finding rests on."""

    OBSERVED = "observed"  # a process met the fault while it did what the job will do
    CERTAIN = "certain"  # it follows from the command and the host's facts, or from source followed without a gap
    INFERRED = "inferred"  # a guess, a convention, or a value that something not followed could have changed


class CheckStatus(StrEnum):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    SKIPPED = "skipped"


class PairStatus(StrEnum):
    PASS = "pass"
    SLOW = "slow"
    FAIL = "fail"


class Level(StrEnum):
    PLAN = "plan"  # `launchcheck plan`: nothing is started, and nobody is contacted
    STATIC = "static"
    QUICK = "quick"
    FULL = "full"

    @property
    def starts_ranks(self) -> bool:
        return self in (Level.QUICK, Level.FULL)


class Device(StrEnum):
    AUTO = "auto"  # only as an option
    CUDA = "cuda"
    CPU = "cpu"


class EngineName(StrEnum):
    RAY = "ray"
    DIRECT = "direct"


class Collective(StrEnum):
    ALLREDUCE = "allreduce"
    ALLGATHER = "allgather"
    REDUCESCATTER = "reducescatter"
    ALLTOALL = "alltoall"
    SENDRECV = "sendrecv"

    @property
    def words(self) -> str:
        return _COLLECTIVES_IN_WORDS[self]

    def bus_factor(self, ranks: int) -> float:
        """busbw over algbw, as nccl-tests has it."""
        if self == Collective.SENDRECV:
            return 1.0
        return (2 if self == Collective.ALLREDUCE else 1) * (ranks - 1) / ranks


_COLLECTIVES_IN_WORDS = dict(
    zip(Collective, ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "send/receive"))
)


class Purpose(StrEnum):
    """What a trial is for."""

    INSPECT = "inspect"  # one process a host looks at the job's Python
    JOB = "job"  # the job's own layout
    SPAWN = "spawn"  # one rank a GPU, in place of the workers that the job's one process starts
    REHEARSAL = "rehearsal"  # the real program, for a few steps
    # These look for the part at fault, after the job's own layout has failed or was slow.
    HOST = "host"  # one host by itself
    HOST_PAIR = "hosts"
    GPU_PAIR = "gpus"
    RETRY = "retry"  # with one of NCCL's transports off, or unchanged, to see the fault again
    ALONE = "alone"  # in a cluster check: every stage, on one host by itself
    SPEED = "speed"  # the GPUs that seemed slow, and some that did not, are timed again
    BURN = "burn"

    @property
    def has_no_group(self) -> bool:
        """Its processes do not depend on each other, so one that fails does not end the rest."""
        return self in (Purpose.INSPECT, Purpose.SPEED, Purpose.BURN)
