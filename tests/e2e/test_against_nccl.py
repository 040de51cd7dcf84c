"""The interface that launchcheck expects NCCL to take, against the one that the real library takes. It needs no GPU."""

import json
import re

import pytest

from launchcheck.analysis.case import Case
from launchcheck.analysis.interfaces import choice_on, stated_choices
from launchcheck.model.codec import decode
from launchcheck.model.node import NodeFacts
from tests.support.cluster import running_cluster
from tests.support.evidence import evidence, gpu, node
from tests.support.needs import LAUNCHCHECK, job_env

# Beside eth0, which has 10.88.0.1 and a link-local address.
INTERFACES = """
    plug() { ip link add $1 type veth peer name far-$1; ip link set $1 addrgenmode none; ip address add $2 dev $1 $3; ip link set $1 up; }
    connect() { plug "$@"; ip link set far-$1 addrgenmode none up; }
    connect eth10 10.1.10.1/24; connect eth1 10.1.1.1/24; connect docker0 172.17.0.1/16; connect virbr0 192.168.122.1/24
    connect six0 fd00::1/64 nodad; plug ib0 10.2.0.1/16
    until ip link show six0 | grep -q 'state UP'; do sleep 0.1; done
"""
NAME, FAMILY, COMM_ID = "NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_COMM_ID"
NAMES = [
    "eth1", "=eth1", "^eth", "^=lo,eth0", "eth1:0", "eth1,eth10", "e", "", "=^eth0", "eth*", '"eth1"', " eth1", ",,", "^,",
    "ib0", "ib0,eth1", "six", "docker", "^lo,eth,docker",
]  # fmt: skip
SETTINGS = [
    {},
    *({NAME: name} for name in NAMES),
    *({FAMILY: family} for family in ("AF_INET", "AF_INET6", "ipv6")),
    *({FAMILY: family, NAME: name} for family in ("AF_INET", "AF_INET6") for name in ("six0", "=eth1", "lo")),
    *({COMM_ID: f"{address}:29999", NAME: "eth0"} for address in ("10.1.1.9", "10.2.3.4", "10.9.9.9", "[fd00::2]")),
    {"HOME": "own"},
    {"HOME": "own", NAME: "docker0"},
    {"HOME": "own", NAME: ""},
    *({"HOME": "own", "NCCL_CONF_FILE": name} for name in ("site.conf", "spaced.conf", "absent.conf")),
]


@pytest.fixture(scope="module")
def host():
    with running_cluster(1) as running:
        yield running


def real_choice(job, host):
    library = next(job_env("torch-cuda").glob("lib/*/site-packages/nvidia/nccl/lib/libnccl.so.2"))
    job.write(
        "ask.py", f"import ctypes; ctypes.CDLL({str(library)!r}).ncclGetUniqueId(ctypes.create_string_buffer(128))"
    )
    said = host.shell(job, "NCCL_DEBUG=INFO /usr/bin/python3 ask.py").stdout
    chosen = re.search(r"Bootstrap ?: Using (\w+):", said)
    assert chosen or re.search("no socket interface found|No usable listening interface", said), said
    return chosen and chosen[1]


def expected_choice(job, host, settings):
    facts = json.loads(host.shell(job, f"{LAUNCHCHECK} plan --json -- true").stdout)["evidence"]["nodes"][0]
    seen = decode(NodeFacts, facts)
    gpu_host = node([gpu(0), gpu(1)], interfaces=seen.interfaces, nccl_files=seen.nccl_files)
    case = Case(evidence("torchrun --nproc-per-node 2 train.py", gpu_host, settings))
    rank = case.plan.ranks[0]
    choice = next(stated_choices(case, gpu_host, rank), None) or choice_on(case, gpu_host, rank)
    return choice.first and choice.first.name, choice.binds


def test_each_setting(job, host):
    host.of(job).do("node1", INTERFACES)
    job.write("own/.nccl.conf", f"# {NAME}=lo\n{NAME}==eth1\n{NAME}=eth10\n")
    job.write("site.conf", f"{FAMILY}=AF_INET6\r\n{NAME}=eth1,six0\r\n")
    (job.folder / "spaced.conf").write_text(f" {NAME}=eth1\n{NAME} = eth1\nexport {NAME}=eth1\n")
    clean, chosen = job.env, set()
    for settings in SETTINGS:
        job.env = clean | settings
        real, (expected, binds) = real_choice(job, host), expected_choice(job, host, settings)
        # NCCL takes eth0's link-local address here, which launchcheck cannot try, so it claims nothing.
        assert (real == expected and binds) or (settings == {FAMILY: "AF_INET6"} and not binds), (
            settings,
            real,
            expected,
        )
        chosen.add(real)
    assert chosen == {None, "lo", "eth0", "eth1", "eth10", "docker0", "virbr0", "six0", "ib0"}
