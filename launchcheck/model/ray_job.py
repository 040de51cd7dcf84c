"""A job whose workers Ray starts, and the cluster that it names."""

from dataclasses import dataclass, field
from typing import Dict, Optional, Tuple


@dataclass(frozen=True)
class GpuDemand:
    """What the job's arguments or source ask of Ray."""

    gpus: float
    origin: str  # "trainer.nnodes=2 × trainer.n_gpus_per_node=8"
    on_one_host: int = 0  # how many of them must be together
    hosts: int = 0  # with that many each


@dataclass(frozen=True)
class RayJob:
    address: str  # empty where Ray finds the cluster itself
    python: Tuple[str, ...]  # on this host, whose Ray makes the connection
    is_submitted: bool = False  # through the cluster's job server
    doubt: Optional[str] = None  # why the job might not connect like this
    demand: Optional[GpuDemand] = None
    uses_gpus: bool = True
    client_options: Dict[str, str] = field(default_factory=dict)  # --headers and --verify
    variables: Dict[str, str] = field(default_factory=dict)  # the env_vars of its runtime environment
    left_out: Optional[str] = None  # what else that environment has, which the check does not make


@dataclass(frozen=True)
class RayNode:
    host: str
    gpus: float
    free_gpus: float  # before the check took any
    reserved: Tuple[str, ...] = ()  # the GPUs that Ray has given the check
    has_agent: bool = False
    python: str = ""  # that its workers run
    variables: Dict[str, str] = field(default_factory=dict)  # of its workers, those that bear on a launch


@dataclass(frozen=True)
class RayCluster:
    nodes: Tuple[RayNode, ...] = ()
    version: str = ""
    failure: Optional[str] = None  # why it could not be used, in Ray's own words where it had any
