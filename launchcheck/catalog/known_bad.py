"""Version combinations that are known to fail."""

from enum import Enum
from typing import NamedTuple

from launchcheck.model.stages import Stage


class Versions(NamedTuple):
    """Write the bounds without trailing zeros: 2.4 comes before 2.4.0."""

    name: str  # torch, CUDA (torch's), NCCL, Python, driver, or a package that the program imports
    first: str = "0"
    before: str | None = None  # the first that is not affected; None where all later ones are


class Peers(Enum):
    """Where the ranks of an NCCL group have to be for the fault to show."""

    ON_ONE_HOST = "on one host"
    OVER_INFINIBAND = "over InfiniBand"  # or RoCE


class KnownBad(NamedTuple):
    """A row applies when all of its conditions are seen to hold."""

    versions: tuple[Versions, ...]
    fault: str
    fixes: tuple[str, ...]  # nearest first
    source: str
    imports: tuple[str, ...] = ()  # the job is sure to load all of these
    command: tuple[str, ...] = ()  # regular expressions, all found in the command line
    gpu_name: str | None = None  # a regular expression, found in the name of a rank's GPU
    capability: int | None = None  # of that GPU
    peers: Peers | None = None
    unless_set: tuple[tuple[str, str], ...] = ()  # variables that avoid the fault, each with a pattern for its value
    met_in: Stage | None = None  # the probe would meet the fault here, so a pass refutes the row
    certain_with: tuple[str, ...] = ()  # importing one of these makes it an error, not a warning


KNOWN_BAD = (
    KnownBad(
        versions=(Versions("torch", "1.8", "1.8.2"), Versions("CUDA", "11", "12")),
        certain_with=("MinkowskiEngine",),
        fault="Importing a CUDA extension breaks unrelated kernels: 'invalid device ordinal' from thrust, illegal "
        "addresses, and boolean masks that come back empty with no error.",
        fixes=("use torch 1.9.0 with CUDA 11.1", "use torch 1.8.1 with CUDA 10.2", "use torch 1.7.1 with CUDA 11.x"),
        source="https://github.com/NVIDIA/MinkowskiEngine/issues/330, https://github.com/pytorch/pytorch/issues/54245",
    ),
    KnownBad(
        versions=(Versions("NCCL", "2.25.1", "2.26"),),
        capability=120,
        peers=Peers.ON_ONE_HOST,
        met_in=Stage.ALLREDUCE,
        fault="NCCL's kernels ask for more shared memory than these GPUs have, so collectives cannot start.",
        # 2.26.2 cures this fault, but has the next row's.
        fixes=("pip install --upgrade nvidia-nccl-cu12", "use torch 2.8 or later, which brings a newer NCCL"),
        source="https://github.com/NVIDIA/nccl/issues/1637",
    ),
    KnownBad(
        versions=(Versions("NCCL", "2.26.2", "2.26.3"),),
        capability=120,
        peers=Peers.ON_ONE_HOST,
        met_in=Stage.ALLREDUCE,
        fault="Small collectives work, and those of 512 KiB or more end in an illegal memory access.",
        fixes=("pip install --upgrade nvidia-nccl-cu12", "use torch 2.8 or later, which brings a newer NCCL"),
        source="https://github.com/NVIDIA/nccl/issues/2418, https://github.com/pytorch/pytorch/issues/152780",
    ),
    KnownBad(
        versions=(Versions("NCCL", "2.18.1", "2.18.3"),),
        gpu_name=r"\bH100\b",
        peers=Peers.OVER_INFINIBAND,
        unless_set=(
            ("NCCL_PROTO", r"\^.*LL128.*|(Simple|LL|,)+"),
            ("NCCL_IB_PCI_RELAXED_ORDERING", "0"),
            ("NCCL_ALGO", "Ring"),
            ("NCCL_IB_DISABLE", "1"),
        ),
        fault="Where each GPU has a network card to itself, as on an HGX board, a tree all-reduce can return wrong "
        "values with no error. One correct all-reduce does not rule that out.",
        fixes=("export NCCL_PROTO=^LL128", "use NCCL 2.18.3 or later"),
        source="https://docs.nvidia.com/deeplearning/nccl/release-notes/rel_2-18-1.html",
    ),
    KnownBad(
        versions=(Versions("driver", "545", "546"),),
        gpu_name=r"RTX 3090\b",
        peers=Peers.ON_ONE_HOST,
        unless_set=(("NCCL_P2P_DISABLE", "1"),),
        met_in=Stage.ALLREDUCE,
        fault="Direct copies between the GPUs do not work, and a job on two of them can compute garbage.",
        fixes=("install a driver of another series; 535 is known to work",),
        source="https://github.com/NVIDIA/nccl/issues/1127, https://github.com/ggml-org/llama.cpp/issues/3772",
    ),
    KnownBad(
        versions=(Versions("torch"), Versions("CUDA", "12.1", "12.2")),
        imports=("torch",),
        gpu_name=r"\bH20\b",
        fault="The cuBLAS of CUDA 12.1 kills the process with 'Floating point exception' on some shapes of float16 and "
        "bfloat16 matrices. If you have already replaced that cuBLAS, this does not apply.",
        fixes=("pip install nvidia-cublas-cu12==12.4.5.8", "use a torch built with CUDA 12.4 or later"),
        source="https://github.com/vllm-project/vllm/issues/4392, https://github.com/pytorch/pytorch/issues/133548",
    ),
    KnownBad(
        versions=(Versions("torch", "2.2", "2.4"), Versions("Python", "3.12", "3.13")),
        command=(r"\b(torchrun|torch\.distributed\.(run|launch)) .*--(standalone|rdzv[-_]backend[= ]c10d)\b",),
        fault="torchrun itself dies of a segmentation fault in the c10d rendezvous, before it starts any rank.",
        fixes=("use torch 2.4 or later", "use Python 3.11"),
        source="https://github.com/pytorch/pytorch/issues/125990, https://github.com/pytorch/pytorch/pull/128212",
    ),
    KnownBad(
        versions=(Versions("torch", before="2.3"), Versions("numpy", "2")),
        imports=("torch", "numpy"),
        fault="This torch was compiled for numpy 1. It imports, but converting between a tensor and an array raises "
        "'Numpy is not available'.",
        fixes=("pip install 'numpy<2'", "use torch 2.3 or later"),
        source="https://github.com/pytorch/pytorch/issues/132179",
    ),
    KnownBad(
        versions=(Versions("deepspeed", "0.7", "0.14.4"), Versions("torch", "2.4")),
        imports=("deepspeed",),
        met_in=Stage.EXTENSIONS,
        fault="Importing deepspeed fails: it wants 'log' or '_get_socket_with_port' from torch's elastic agent, which "
        "has neither any more.",
        fixes=("pip install 'deepspeed>=0.14.4'",),
        source="https://github.com/deepspeedai/DeepSpeed/issues/5337, "
        "https://github.com/deepspeedai/DeepSpeed/issues/5603",
    ),
    KnownBad(
        versions=(Versions("deepspeed", "0.12", "0.14.4"), Versions("numpy", "2")),
        imports=("deepspeed",),
        met_in=Stage.EXTENSIONS,
        fault="Importing deepspeed fails: it wants 'BUFSIZE' from numpy, which dropped that name in version 2.",
        fixes=("pip install 'deepspeed>=0.14.4'", "pip install 'numpy<2'"),
        source="https://github.com/deepspeedai/DeepSpeed/issues/5671",
    ),
    KnownBad(
        versions=(Versions("deepspeed", before="0.16"), Versions("torch", "2.6")),
        imports=("deepspeed",),
        command=(r" --(auto[-_])?resume(?![\w-]*[= ](?i:false|none|no|0)( |$))",),
        unless_set=(("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1|y|yes|true"),),
        fault="Resuming from a DeepSpeed checkpoint ends in 'Weights only load failed': torch.load now refuses the "
        "objects that DeepSpeed saves beside the tensors.",
        fixes=("pip install 'deepspeed>=0.16'",),
        source="https://github.com/axolotl-ai-cloud/axolotl/issues/2610",
    ),
    KnownBad(
        versions=(
            Versions("deepspeed", "0.16"),
            Versions("transformers", "4.44.2", "4.47.1"),
            Versions("accelerate", before="1.7.1"),
        ),
        command=(r" --deepspeed\b", r" --gradient[-_]accumulation[-_]steps[= ]([2-9]|[1-9]\d)"),
        fault="With ZeRO stage 2 or 3, the Trainer accumulates gradients inside no_sync(), and DeepSpeed answers that "
        "with an AssertionError.",
        fixes=("pip install 'transformers>=4.47.1'", "pip install deepspeed==0.15.4"),
        source="https://github.com/deepspeedai/DeepSpeed/issues/6793, "
        "https://github.com/huggingface/transformers/pull/35157",
    ),
)
