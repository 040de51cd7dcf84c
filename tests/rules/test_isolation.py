import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launchcheck.model.network import FailedConnection, NetworkSurvey, Rate
from launchcheck.model.node import FabricPort, GpuHealth, HostMemory, Interface
from launchcheck.model.words import host_ranges
from launchcheck.report.formats import as_json
from launchcheck.report.text import render
from launchcheck.rules.judge import judge
from launchcheck.store.saved import load_evidence
from tests.support.evidence import gpu, judged, node
from tests.support.faulty_cluster import isolated, many_hosts


def culprits(report):
    return [(each.code, each.severity, list(each.hosts)) for each in report.findings if each.severity != "note"]


@settings(max_examples=40)
@given(
    st.integers(3, 40).flatmap(
        lambda count: st.tuples(st.just(count), st.sets(st.integers(1, count), min_size=1, max_size=count // 3))
    )
)
def test_bad_hosts_are_found_in_few_rounds_and_no_other_is_blamed(cluster):
    count, bad = cluster[0], {f"node{number}" for number in cluster[1]}
    report, rounds = isolated(many_hosts(count), lambda hosts, _: None if hosts & bad else 1.0)
    [found] = report.findings
    assert (set(found.hosts), found.severity) == (bad, "error")
    assert rounds <= count.bit_length() + 2
    assert f"-np {count - len(bad)} " in found.fix or count - len(bad) > 32


@pytest.mark.parametrize("link", [("node1", "node2"), ("node1", "node4"), ("node2", "node4")])
def test_a_link_that_only_the_collective_meets(link):
    report, _ = isolated(many_hosts(4), lambda hosts, _: None if hosts >= set(link) else 1.0)
    assert culprits(report) == [("rank-crashed", "error", list(link))]


def test_two_hosts():
    [found] = isolated(many_hosts(2, 2), lambda hosts, _: None if len(hosts) > 1 else 1.0)[0].findings
    assert found.hosts == ("node1", "node2") and "cannot tell which end" in found.message
    [found] = isolated(many_hosts(2, 2), lambda hosts, _: None if "node2" in hosts else 1.0)[0].findings
    assert found.hosts == ("node2",) and "fails within node2" in found.message


def test_a_slow_host_is_an_error_only_below_the_least():
    def speed(hosts, _):
        return 0.1 if "node2" in hosts else 1.0

    assert culprits(isolated(many_hosts(3, min_busbw_gbps=0.5), speed)[0]) == [("slow-host", "error", ["node2"])]
    report, _ = isolated(many_hosts(5, level="full"), speed)
    assert (culprits(report), len(report.pairs)) == ([("slow-host", "warning", ["node2"])], 10)
    report, rounds = isolated(many_hosts(5), lambda *_: 1.0)
    assert (culprits(report), rounds) == ([], 0)


@pytest.mark.parametrize(
    ("busbw_gbps", "stream_gbps", "megabits", "warns"),
    [(0.1, 0.1, 10_000, True), (0.1, 1.0, 10_000, False), (1.0, 0.1, 10_000, False), (0.1, 0.1, 1000, False)],
)
def test_sockets_are_slow_only_if_a_plain_stream_is_too(busbw_gbps, stream_gbps, megabits, warns):
    start = many_hosts(2)
    nodes = [replace(each, interfaces=(replace(each.interfaces[0], megabits=megabits),)) for each in start.nodes]
    start = replace(start, nodes=tuple(nodes), survey=NetworkSurvey(2, rates=(Rate("node1", "node2", stream_gbps),)))
    report, _ = isolated(start, lambda *_: busbw_gbps)
    assert culprits(report) == [("low-bandwidth", "warning", ["node1", "node2"])] * warns


def test_infiniband_off_is_a_workaround_and_points_at_memlock():
    start = many_hosts(3, gpus=1)
    port, low = FabricPort("mlx5_0:1", "InfiniBand", True, 200.0), HostMemory(memlock_bytes=65536)
    nodes = [
        replace(each, fabrics=(port,), memory=low if each.host == "node3" else each.memory) for each in start.nodes
    ]
    report, _ = isolated(
        replace(start, nodes=tuple(nodes)),
        lambda hosts, changes: None if "node3" in hosts and "NCCL_IB_DISABLE" not in changes else 9.0,
    )
    assert culprits(report) == [("memlock-limit", "error", ["node3"])]
    assert "export NCCL_IB_DISABLE=1" in report.findings[0].fix


def with_ports(kind, count):
    start = many_hosts(2, gpus=1)
    ports = tuple(FabricPort(f"mlx5_{index}:1", kind, True, 200.0) for index in range(count))
    return replace(start, nodes=tuple(replace(each, fabrics=ports) for each in start.nodes))


@pytest.mark.parametrize(
    ("kind", "count", "cure", "fix"),
    [
        ("RoCE", 1, {"NCCL_IB_GID_INDEX": "1"}, "export NCCL_IB_GID_INDEX=1\n"),
        ("InfiniBand", 3, {"NCCL_IB_HCA": "=mlx5_0,mlx5_2"}, "export NCCL_IB_HCA==mlx5_0,mlx5_2, a workaround"),
        ("RoCE", 2, None, "export NCCL_IB_DISABLE=1, a workaround"),
    ],
)
def test_when_rdma_fails_the_smallest_cure_is_sought(kind, count, cure, fix):
    def speed(_, changes):
        return 9.0 if changes == cure or "NCCL_IB_DISABLE" in changes else None

    report, _ = isolated(with_ports(kind, count), speed)
    assert culprits(report) == [("rdma-failed", "error", ["node1", "node2"])]
    assert report.findings[0].fix.startswith(fix)


@pytest.mark.parametrize(("capability", "is_tried"), [(90, True), (80, False)])
def test_nvls_is_turned_off_before_p2p_on_gpus_that_have_it(capability, is_tried):
    start = many_hosts(1, 2, gpus=2)
    cards = tuple(replace(card, capability=capability, health=GpuHealth(nvlinks=18)) for card in start.nodes[0].gpus)
    start = replace(start, nodes=(replace(start.nodes[0], gpus=cards),))
    [finding] = isolated(start, lambda _, changes: 9.0 if changes else None)[0].findings
    assert finding.fix.startswith("export NCCL_NVLS_ENABLE=0" if is_tried else "export NCCL_P2P_DISABLE=1")


def test_a_small_shm_is_the_error_when_turning_it_off_cures():
    start = many_hosts(2, 2, gpus=2)
    start = replace(start, nodes=(start.nodes[0], replace(start.nodes[1], memory=HostMemory(shm_bytes=64 * 2**20))))
    assert culprits(isolated(start, lambda *_: 9.0)[0]) == [("shm-too-small", "warning", ["node2"])]
    report, _ = isolated(
        start, lambda hosts, changes: None if "node2" in hosts and "NCCL_SHM_DISABLE" not in changes else 9.0
    )
    assert culprits(report) == [("shm-too-small", "error", ["node2"])]


def test_a_dead_link_that_nccl_does_not_use_is_a_warning():
    misses = (
        FailedConnection("node2", "node3", "10.1.0.3", "no answer"),
        FailedConnection("node3", "node2", "10.1.0.2", "no answer"),
    )
    start = replace(many_hosts(4, gpus=1), survey=NetworkSurvey(12, misses))
    assert culprits(isolated(start, lambda *_: 9.0)[0]) == [("rendezvous-timeout", "warning", ["node2", "node3"])]
    report, rounds = isolated(start, lambda *_: None)
    assert (culprits(report), rounds) == ([("rendezvous-timeout", "error", ["node2", "node3"])], 0)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"driver": "535.104.05"}, "the driver is 535.104.05, and 550.54.15 on 3 others"),
        ({"gpus": (gpu(0, name="NVIDIA H100"),)}, "the GPU model is NVIDIA H100"),
        ({"gpus": (gpu(0), gpu(1))}, "the number of GPUs is 2, and 1"),
        ({"interfaces": (Interface("eth0", ("10.1.0.2",), 9000),)}, "the MTU is 9000, and 1500"),
        ({"fabrics": (FabricPort("mlx5_0:1", "InfiniBand", True, 100.0),)}, "1 × 100 Gb/s, and no active port"),
    ],
)
def test_the_odd_one_out(change, said):
    start = many_hosts(4, gpus=1, level="static")
    report = judge(
        replace(start, nodes=tuple(replace(each, **change) if each.host == "node2" else each for each in start.nodes))
    )
    assert culprits(report) == [("hosts-differ", "warning", ["node2"])] and said in report.findings[0].message


@pytest.mark.parametrize(
    ("value", "selects"),
    [
        ("eth", True),
        ("ib,eth", True),
        ("=eth10", True),
        ("=eth1", False),
        ("^docker,lo", True),
        ("^eth,lo", False),
        ("ib0", False),
        ("x", True),
    ],
)
def test_nccl_socket_ifname(value, selects):
    host = node(2, interfaces=(Interface("lo", ("127.0.0.1",)), Interface("eth10", ("10.0.0.1",))))
    report = judged("torchrun --standalone --nproc-per-node 2 train.py", host, {"NCCL_SOCKET_IFNAME": value})
    assert culprits(report) == ([] if selects else [("network-interface", "error", ["node1"])])


def test_hosts_fold_into_ranges():
    assert host_ranges(["gpu08", "gpu09", "gpu10", "gpu15", "login"]) == "gpu[08-10,15] and login"
    assert host_ranges(["a1", "b"]) == "a1 and b"


def test_a_large_failure_is_one_screen_and_its_evidence_is_stored_once(job):
    start = many_hosts(300, ranks_each=2, gpus=2)
    odd = [replace(each, gpus=each.gpus[:1]) if place % 2 else each for place, each in enumerate(start.nodes)]
    report = judge(replace(start, nodes=tuple(odd)))
    text, stored = render(report), json.loads(as_json(report))["evidence"]
    assert text.count("\n") < 24 and max(map(len, text.splitlines())) < 200 and "node[2,4,6," in text
    assert (
        json.dumps(stored).count("550.54.15") == 1
        and load_evidence(str(job.write("report.json", as_json(report)))) == report.evidence
    )
