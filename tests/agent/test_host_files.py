import time

from launchcheck.agent.host.fabrics import fabric_ports
from launchcheck.agent.host.kernel_log import recent_xids
from tests.support.evidence import found, judged, node


def test_only_recent_hardware_xids_count(job):
    now = int(time.monotonic() * 1e6)
    job.write(
        "kmsg",
        f"""
        4,1,{now},-;NVRM: Xid (PCI:0000:1a:00): 31, pid=4, MMU Fault
        4,2,{now},-;NVRM: Xid (0000:1b:00): 79, GPU has fallen off the bus.
        4,3,{now},-;NVRM: Xid (PCI:0000:1a:00): 154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)
        4,4,{now},-;NVRM: Xid (PCI:0000:1a:00): 154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)
        4,5,{now},-;NVRM: Xid (PCI:0000:1a:00): 145, RLW_SRC_TRACK Nonfatal XC0 i0 Link 00
    """,
    )
    host = node(2, xids=recent_xids(str(job.folder / "kmsg")))
    assert found(judged("torchrun --nproc-per-node 2 train.py", host)) == [("gpu-hardware-fault", "warning", [1])]
    assert recent_xids(str(job.folder / "absent")) is None


def test_fabric_ports(job):
    for name, text in {"state": "4: ACTIVE", "rate": "200 Gb/sec (4X HDR)", "link_layer": "InfiniBand"}.items():
        job.write(f"infiniband/mlx5_0/ports/1/{name}", text)
    job.write("infiniband/mlx5_1/ports/1/state", "1: DOWN")
    job.write("cxi/cxi0/dev", "")
    ports = [(port.name, port.kind, port.active, port.gigabits) for port in fabric_ports(str(job.folder))]
    assert ports == [
        ("mlx5_0:1", "InfiniBand", True, 200),
        ("mlx5_1:1", "InfiniBand", False, None),
        ("cxi0", "Slingshot", True, None),
    ]
