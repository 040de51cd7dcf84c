"""NCCL uses a slow transport although a faster link is there, or most of the fast ports are down."""

from collections.abc import Iterator, Sequence

from launchcheck.analysis import fabric, transports
from launchcheck.analysis.case import Case
from launchcheck.model.words import host_ranges, listed
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, Impact, diagnosis, fact

_SWITCHES_OFF = ("NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL", "NCCL_SHM_DISABLE", "NCCL_IB_DISABLE", "NCCL_NET")
_LEAST_PORTS_DOWN, _DOWN_FOR_EACH_UP = 4, 3  # fewer may never have been cabled


def findings(case: Case) -> Iterator[Diagnosis]:
    yield from _without_nvlink(case)
    kind, chosen = _fabric_of_all_hosts(case), transports.chosen(case)
    if kind and "NET/Socket" in chosen:
        plugin = "libibverbs" if kind in ("InfiniBand", "RoCE") else "the aws-ofi-nccl plugin"
        fix = f"make {plugin} and the fabric's devices available to the job; NCCL_DEBUG=INFO says why NCCL passed them over"
        yield _unused(case, kind, [each for each in chosen if each != "P2P"], fix, case.plan.hosts)
    elif len(case.plan.hosts) > 1 and (hosts := transports.fell_back_to_tcp(case)):
        yield from _plugin_on_tcp(case, hosts)
    elif len(case.plan.hosts) > 1 and transports.uses_rdma(case):
        yield from _most_ports_down(case)


def _without_nvlink(case: Case) -> Iterator[Diagnosis]:
    slow_on: dict[tuple[str, ...], list[str]] = {}
    for host, ranks in transports.ranks_by_host(case).items():
        slow = [each for each in transports.transports_of(ranks) if each != "P2P"]
        if len(case.plan.hosts) > 1:  # the network is then in use anyway
            slow = [each for each in slow if each == "SHM"]
        if slow and transports.all_nvlinked(transports.gpus_of(case, ranks)):
            slow_on.setdefault(tuple(slow), []).append(host)
    for ways, hosts in slow_on.items():
        yield _unused(
            case, "NVLink", ways, "give all ranks the same view of the GPUs, /dev/shm and the host name", hosts
        )


def _fabric_of_all_hosts(case: Case) -> str | None:
    """The first host's kind, if every host has one."""
    kinds = [fabric.fabric_kind(node, case.plan.env) for node, _ in case.hosts]
    return kinds[0] if kinds and all(kinds) else None


def _plugin_on_tcp(case: Case, hosts: Sequence[str]) -> Iterator[Diagnosis]:
    """An image may bring the plugin to hosts that have nothing better than TCP."""
    kinds = (fabric.fabric_kind(node, case.plan.env) for node, _ in case.hosts)
    if kind := next(filter(None, kinds), None):
        lines = [f"NCCL's libfabric plugin fell back to TCP on {host_ranges(hosts)} although {kind} is there"]
        fix = "make the fabric's devices and its own libfabric available to the job; fi_info shows what libfabric finds"
        yield diagnosis("low-bandwidth", "bandwidth", OBSERVED, lines, fix, impact=Impact.HARMS, hosts=hosts)


def _most_ports_down(case: Case) -> Iterator[Diagnosis]:
    for node, ranks in case.hosts:
        up, down = fabric.compute_ports(node, case.plan.env), fabric.ports_down(node, case.plan.env)
        if len(down) >= max(_LEAST_PORTS_DOWN, _DOWN_FOR_EACH_UP * len(up)) and len(ranks) > len(up):
            lines = [
                fact("only {up} of the {all} {kind} ports on {hosts} are up", up=len(up), all=len(up) + len(down), kind=up[0].kind),
                fact("Down: {ports}.", ports=listed([port.name for port in down], 8)),
            ]  # fmt: skip
            fix = "have their cables and switch ports examined; if they are not meant to be used, set NCCL_IB_HCA"
            yield diagnosis("low-bandwidth", "bandwidth", OBSERVED, lines, fix, impact=Impact.HARMS, hosts=[node.host])


def what_slows_the_fabric(case: Case) -> list[str]:
    """Likely reasons for a figure that is known to be low."""
    if not transports.uses_rdma(case):
        return []
    lines = [
        f"Down on {node.host}: {listed([port.name for port in down], 8)}."
        for node, _ in case.hosts
        if (down := fabric.ports_down(node, case.plan.env))
    ][:3]
    if not transports.logged_gpudirect(case) and all(fabric.is_built_for_gpudirect(node) for node, _ in case.hosts):
        lines.append("NCCL's log shows no GPUDirect RDMA, which needs the nvidia-peermem module or DMA-BUF.")
    return lines


def _unused(case: Case, link: str, ways: Sequence[str], fix: str, hosts: Sequence[str]) -> Diagnosis:
    env = case.plan.env
    lines = [f"NCCL uses {listed(ways)} although {link} is there"]
    if switches := [name for name in _SWITCHES_OFF if env.get(name, "0") != "0"]:
        lines.append(listed([f"{name}={env[name]}" for name in switches]) + " is set.")
        fix = f"unset {' '.join(switches)}, unless it works around a fault"
    return diagnosis("low-bandwidth", "bandwidth", OBSERVED, lines, fix, impact=Impact.HARMS, hosts=hosts)
