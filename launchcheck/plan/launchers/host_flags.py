"""How each launcher that runs once on every host spells the flags that a fix names."""

from typing import NamedTuple


class HostFlags(NamedTuple):
    host_count: str  # with {hosts}, and {ranks} for those of all hosts together
    node_rank: str
    meeting_place: str  # with which the hosts meet at the first
    without_node_rank: str = ""  # with which none is needed

    def for_hosts(self, hosts: int, ranks_on_each: int) -> str:
        return self.host_count.format(hosts=hosts, ranks=hosts * ranks_on_each)


_C10D = "--rdzv-backend c10d --rdzv-endpoint HOST:29500"
_TORCHRUN = HostFlags("--nnodes {hosts}", "--node-rank", f"{_C10D}, without --standalone", _C10D)
_OTHERS = {
    "accelerate": HostFlags(
        "--num_machines {hosts} --num_processes {ranks}",
        "--machine_rank",
        "--main_process_ip HOST --rdzv_backend c10d",
        "--rdzv_backend c10d",
    ),
    "vllm": HostFlags("--nnodes {hosts}", "--node-rank", "--master-addr HOST"),
    "sglang": HostFlags("--nnodes {hosts}", "--node-rank", "--dist-init-addr HOST:20000"),
}


def host_flags(launcher: str) -> HostFlags:
    return _OTHERS.get(launcher, _TORCHRUN)
