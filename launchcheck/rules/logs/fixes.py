"""Fixes that fit the job's launcher, scheduler and back end, as its log shows them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from launchcheck.catalog.signatures import EventKind
from launchcheck.logs.events import Event

_WATCH = "run it again with launchcheck --watch in front, which names the late rank and its line"


class _Fix(NamedTuple):
    code: str
    setting: str  # that the log must show
    said: str  # a pattern that the error's own lines must match
    fix: str


# The first row that fits wins. With none, the catalog's fix is used.
_FIXES = tuple(_Fix(*row) for row in (
    ("port-in-use", "several torchruns", "", "srun has started several torchruns on one host: give it --ntasks-per-node=1"),
    ("port-in-use", "slurm", "", "with torchrun, give srun --ntasks-per-node=1; if another job holds the port, make yours from $SLURM_JOB_ID"),
    ("port-in-use", "server", "", "pick another --port, or end the server that holds this one"),
    ("not-enough-slots", "", "Lightning|SLURM", "make --ntasks-per-node equal to Lightning's devices, and --nodes to its num_nodes"),
    ("not-enough-slots", "", "placement group|[Pp]lacement|available GPUs|required|node types", "lower the parallel sizes, or add GPUs; ray status shows what a Ray cluster has free"),
    ("not-enough-slots", "slurm", "", "ask Slurm for as many nodes, tasks and GPUs as the launch uses; sinfo -o '%P %D %c %G' shows what there is"),
    ("not-enough-slots", "", "No slot|extra nodes", "make --include, --num_gpus and --num_nodes agree with deepspeed's host file"),
    ("collective-timeout", "only gloo", "", _WATCH),
    ("collective-timeout", "only horovod", "", "look at the ranks that Horovod lists as missing\n" + _WATCH),
    ("collective-timeout", "", "", _WATCH + "\nif no rank is late, launchcheck check --level full finds the GPU or the link"),
    ("rank-stuck", "", "", "look at what that rank does after its last collective\n" + _WATCH),
    ("rendezvous-timeout", "slurm", "", "start the launcher on every node with srun, and give it the master's address from scontrol show hostnames"),
    ("network-interface", "", "btl|tcp_if|TCP connect to a peer|connect\\(\\) to", "give mpirun --mca btl_tcp_if_include with an interface that `ip addr` shows on every host"),
    ("network-interface", "", "horovodrun|Horovod|common", "give horovodrun --network-interfaces with an interface that `ip addr` shows on every host"),
    ("network-interface", "", "[Gg]loo|ifa", "set GLOO_SOCKET_IFNAME to an interface that `ip addr` shows on every host"),
    ("network-interface", "", "NCCL|socket[A-Z]|Bootstrap", "set NCCL_SOCKET_IFNAME to an interface that `ip addr` shows on every host"),
    ("host-out-of-memory", "slurm", "", "raise sbatch's --mem (0 takes all of a node's), or start fewer data-loader workers"),
    ("gpu-out-of-memory", "", "less than desired", "lower --gpu-memory-utilization, or end the processes that hold the GPU"),
    ("gpu-out-of-memory", "", "cache|mem-fraction", "lower the model's maximum length, raise the memory fraction, or raise the tensor parallel size"),
    ("gpu-out-of-memory", "server", "", "lower the server's memory fraction or its number of sequences, or raise the tensor parallel size"),
    ("memlock-limit", "slurm", "", "give sbatch and srun --propagate=NONE; if `ulimit -l` in the job is still low, tell the administrator"),
    ("shm-too-small", "slurm", "", "raise sbatch's --mem, which /dev/shm counts against, or start fewer data-loader workers"),
    ("host-lost", "", "socketProgress", "find that peer's first error, and run without its host if it has none"),
    ("host-lost", "slurm", "", "submit it again with --exclude for that host, and tell the administrator"),
    ("time-limit", "slurm", "", "raise sbatch's --time, or resume from a checkpoint"),
    ("preempted", "slurm", "PREEMPT|REQUEUE", "give sbatch --requeue, and resume from a checkpoint"),
    ("rdma-failed", "", "OFI", "check that `fi_info` lists the same adapters on every host, and tell the administrator"),
    ("rdma-failed", "", "Unable to|mixed|incompatible", "name the adapters that work on every host in NCCL_IB_HCA; a container needs all of /dev/infiniband"),
    ("fabric-manager-down", "", "nvls|NVLink SHARP", "export NCCL_NVLS_ENABLE=0 works around it\nas root: reset the GPUs, then restart nvidia-fabricmanager"),
    ("import-failed", "", "torch_extensions", "its build failed earlier, or was cut short: remove that folder, and check the compiler and nvcc"),
    ("bad-argument", "", "override|in struct", "correct that key; to add a new one, write +KEY=VALUE"),
    ("no-visible-gpu", "slurm", "", "ask Slurm for GPUs (--gpus-per-node), and check nvidia-smi inside the job"),
))  # fmt: skip


def fix_for_words(code: str, said: str) -> str | None:
    """Where the error's words decide it, in a log or in a rank of the probe."""
    if code == "rdma-failed" and re.search("any NET plugin|Error: network", said):
        return "unset NCCL_NET, or give the host the adapter and the plugin for the network that it names"
    if code == "host-out-of-memory" and "cudaGetDeviceCount" in said:
        return "lift the limit on virtual memory (ulimit -v): CUDA reserves far more addresses than it uses"
    return None


def fix_for(code: str, own: Sequence[Event], events: Sequence[Event]) -> str | None:
    """`own` are the events that show the fault."""
    settings, said = _settings(events), "\n".join(event.text for event in own[:20])
    fitting = (each for each in _FIXES if each.code == code and each.setting in settings and re.search(each.said, said))
    return fix_for_words(code, said) or next((each.fix for each in fitting), None)


def _settings(events: Sequence[Event]) -> set[str]:
    found = {"", *(event.text for event in events if event.kind == EventKind.SETTING)}
    if "nccl" not in found:
        found |= {f"only {name}" for name in found}
    several_tasks = any(re.search(r"srun: error: \S+: tasks \d", event.text) for event in events)
    return found | ({"several torchruns"} if several_tasks and "torch elastic" in found else set())
