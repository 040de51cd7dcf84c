"""The judged result, and its public JSON."""

from dataclasses import dataclass, replace
from typing import Any, Dict, Optional, Tuple

from launchcheck.model.codec import encode
from launchcheck.model.enums import Basis, CheckStatus, Device, PairStatus, Severity, Verdict
from launchcheck.model.evidence import Evidence
from launchcheck.model.measurements import Sensors
from launchcheck.model.stages import Stage
from launchcheck.model.watch import Door

SCHEMA = 1
_MOST_HOSTS_IN_FULL = 8


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str  # a headline, then lines of evidence
    fix: str  # one way a line
    check: str
    ranks: Tuple[int, ...] = ()  # the culprits, never the bystanders
    hosts: Tuple[str, ...] = ()
    stage: Optional[Stage] = None  # where the probe was, if it was seen there
    basis: Basis = Basis.INFERRED


@dataclass(frozen=True)
class Check:
    name: str
    status: CheckStatus
    detail: str
    unfinished: bool = False  # it should have run to its end and did not


@dataclass(frozen=True)
class Bandwidth:
    collective: str
    bytes: int
    latency_us: float
    algbw_gbps: float
    busbw_gbps: float
    shortest_us: Optional[float] = None  # `latency_us` is of the median round. These are of the best and the worst
    longest_us: Optional[float] = None
    stall_s: float = 0.0


@dataclass(frozen=True)
class RankSpeed:
    rank: int
    host: str
    tflops: Optional[float]
    to_gpu_gbps: Optional[float]
    from_gpu_gbps: Optional[float]
    sensors: Optional[Sensors]
    seconds: Dict[str, Tuple[float, ...]]  # by collective: one call, in each round at the largest size


@dataclass(frozen=True)
class HostLists:
    good: Tuple[str, ...]
    bad: Tuple[str, ...]
    undecided: Tuple[str, ...]


@dataclass(frozen=True)
class Placement:
    """The physical GPU that a rank lands on."""

    rank: int
    host: str
    ordinal: int  # its cuda:N
    index: Optional[int] = None  # None when there is no such GPU
    uuid: Optional[str] = None
    pci: Optional[str] = None
    confirmed: bool = False  # by the rank itself


@dataclass(frozen=True)
class Pair:
    """The all-reduce between two hosts."""

    hosts: Tuple[str, ...]
    status: PairStatus
    busbw_gbps: Optional[float] = None


@dataclass(frozen=True)
class RehearsedRank:
    rank: int
    host: str
    device: Optional[str]
    gpu_index: Optional[int]
    steps: int
    step_s: Optional[float]
    gpu_peak_bytes: Optional[int]
    gpu_total_bytes: Optional[int]
    host_peak_bytes: Optional[int]
    host_total_bytes: Optional[int]


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    device: Device
    checks: Tuple[Check, ...]
    findings: Tuple[Finding, ...]
    bandwidth: Tuple[Bandwidth, ...]
    placements: Tuple[Placement, ...]
    evidence: Evidence
    told_by_peer: bool = False  # inside a job: another copy has the whole report, and this one its verdict
    pairs: Tuple[Pair, ...] = ()
    rehearsal: Tuple[RehearsedRank, ...] = ()
    door: Optional[Door] = None  # inside a job: to the watcher that its copies share. It is never stored
    collectives: Tuple[Bandwidth, ...] = ()  # besides the all-reduce
    speeds: Tuple[RankSpeed, ...] = ()
    hosts: Optional[HostLists] = None  # of a cluster check

    def to_dict(self) -> Dict[str, Any]:
        """The JSON report."""
        plan = self.evidence.plan
        compact = len(self.evidence.nodes) > _MOST_HOSTS_IN_FULL
        evidence = replace(self.evidence, plan=replace(plan, ranks=())) if compact else self.evidence  # `plan` has them
        gpu_keys = ("index", "uuid", "name", "pci", "memory_total_mib", "memory_free_mib")
        return {
            "schema": SCHEMA,
            "verdict": encode(self.verdict),
            "device": encode(self.device),
            "engine": encode(self.evidence.engine),
            "plan": {"launcher": plan.launcher, "world_size": plan.world_size, "ranks": encode(plan.ranks)}
            if plan.argv
            else None,
            "nodes": [
                {
                    "host": node.host,
                    "driver": node.driver,
                    "gpus": [{key: getattr(gpu, key) for key in gpu_keys} for gpu in node.gpus],
                }
                for node in self.evidence.nodes
            ],
            "placements": encode(self.placements),
            "checks": encode(self.checks),
            "findings": encode(self.findings),
            "bandwidth": encode(self.bandwidth),
            "collectives": encode(self.collectives),
            "speeds": encode(self.speeds),
            "hosts": encode(self.hosts),
            "pairs": encode(self.pairs),
            "rehearsal": encode(self.rehearsal),
            "evidence": encode(evidence, compact),
        }
