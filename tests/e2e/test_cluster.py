"""`launchcheck cluster` and `snapshot --hosts`, on hosts made of namespaces. scripts/many-hosts runs it on more."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.cluster import WEIGH_SPEED, running_cluster
from tests.support.job import Result, with_enough_time
from tests.support.needs import LAUNCHCHECK
from tests.support.traces import wait_for

HOSTS, STATIC_HOSTS, FAULTY_HOSTS = (
    int(os.environ.get(name, usual))
    for name, usual in (("CLUSTER_HOSTS", 3), ("CLUSTER_STATIC_HOSTS", 3), ("CLUSTER_FAULTY_HOSTS", 6))
)
ON = "os.uname().nodename == {!r}".format


@pytest.fixture(autouse=True)
def quick_torch(job):
    job.using("torch-1.7")


def nodes(*numbers):
    return [f"node{number}" for number in numbers]


def lists(good=(), bad=(), undecided=()):
    return {"good": nodes(*good), "bad": nodes(*bad), "undecided": nodes(*undecided)}


def named(result):
    return sorted((each["code"], each["hosts"]) for each in result.findings)


def test_healthy_hosts_pass_through_ray_in_every_pair(job):
    with running_cluster(HOSTS) as running:
        hosts = running.of(job)
        result = hosts.run(f"cluster --json --hosts node[1-{HOSTS}] --output good.hosts").ran_on("ray").passes()
        assert not hosts.left()
    report = result.report
    assert report["hosts"] == lists(good=range(1, HOSTS + 1)) and "engine-fallback" not in result.stdout
    assert [pair["status"] != "fail" for pair in report["pairs"]] == [True] * (HOSTS * (HOSTS - 1) // 2)
    assert {"allgather", "alltoall"} <= {row["collective"] for row in report["collectives"]}
    assert (job.folder / "good.hosts").read_text().startswith("node1 slots=1\nnode2 slots=1\n")
    assert "trying pairs of hosts (0 done)" in result.stderr
    job.write("report.json", result.stdout)
    assert job.run("report --json report.json").report["hosts"] == report["hosts"]


def test_the_static_level_and_a_snapshot(job):
    job.write(
        "hostfile", "\ufeff# rack 1\r\n" + "".join(f"node{each} slots=8\r\n" for each in range(2, STATIC_HOSTS + 1))
    )
    with running_cluster(STATIC_HOSTS) as running:
        hosts = running.of(job.with_gpus(2))
        snapshot = hosts.run("snapshot --hosts node2,node3,nowhere")
        result = hosts.run("cluster --json --level static --device cpu --hostfile hostfile").passes()
    assert (result.report["hosts"], result.report["engine"]) == (lists(good=range(2, STATIC_HOSTS + 1)), None)
    assert [(node["host"], len(node["gpus"])) for node in snapshot.report["nodes"]] == [("node2", 2), ("node3", 2)]
    assert snapshot.status == 1 and "ssh cannot log in to nowhere" in snapshot.stderr


@pytest.mark.alone
def test_a_throttled_host_a_dead_link_and_a_host_that_is_down_in_one_run(job):
    with running_cluster(FAULTY_HOSTS) as running:
        hosts = running.of(job)
        hosts.throttle("node3", "40mbit")
        hosts.cut("node2", "node4")
        hosts.do("node5", "ip link set eth0 down")
        result = hosts.run(f"cluster --json --hosts node[1-{FAULTY_HOSTS}] --output report.txt", **WEIGH_SPEED)
    assert named(result) == [("rendezvous-timeout", nodes(2, 4)), ("slow-host", nodes(3)), ("ssh-failed", nodes(5))]
    assert result.ran_on("ray").report["hosts"] == lists(good=(1, 2, *range(6, FAULTY_HOSTS + 1)), bad=(3, 4, 5))
    assert result.status == 1 and "\nbad hosts (3): node3,node4,node5\n" in (job.folder / "report.txt").read_text()


def test_ray_that_fails_on_one_host_and_dies_on_another_goes_on_for_the_rest(job, hosts):
    hosts.do("node3", f"mount -t tmpfs tmpfs {Path(sys.prefix)}")
    job.plant(f"""
        @instead_of("torch.distributed.init_process_group")
        def kill_the_raylet_once(real, *args, **options):
            if {ON("node4")} and not os.path.exists("killed"):
                open("killed", "w").close()
                pid = os.getpid()
                while b"/raylet\\0" not in open(f"/proc/{{pid}}/cmdline", "rb").read():
                    pid = int(open(f"/proc/{{pid}}/stat").read().rpartition(")")[2].split()[1])
                os.kill(pid, signal.SIGKILL)
                time.sleep(60)
            return real(*args, **options)
    """)
    report = hosts.run("cluster --json --hosts node[1-4]").ran_on("ray").passes().report
    assert (job.folder / "killed").exists() and report["hosts"] == lists(good=(1, 2, 3, 4))
    assert [each["message"][:56] for each in report["findings"]] == [
        "checked in part without Ray: it failed on node3 and node"
    ]
    wait_for(lambda: not hosts.left())


def test_a_host_that_is_lost_midway_and_one_whose_rank_crashes(job, hosts):
    job.plant(f"""
        @instead_of("torch.distributed.init_process_group")
        def misfortune(real, *args, **options):
            if {ON("node2")}:
                os.kill(os.getpid(), signal.SIGSEGV)
            if {ON("node4")}:
                os.system("/usr/sbin/ip link set eth0 down || /usr/bin/ip link set eth0 down")
            return real(*args, **options)
    """)
    result = hosts.run("cluster --json --engine direct --hosts node[1-4]")
    assert named(result) == [("host-lost", nodes(4)), ("rank-crashed", nodes(2))]
    assert result.report["hosts"] == lists(good=(1, 3), bad=(2, 4)) and result.report["bandwidth"]


def test_a_matmul_that_fails_and_one_that_hangs(job, hosts):
    job.plant(f"""
        @instead_of("torch.mm")
        def misfortune(real, *args, **options):
            if {ON("node2")}:
                raise RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED")
            time.sleep(999 * ({ON("node3")}))
            return real(*args, **options)
    """)
    words = "cluster --json --engine direct --hosts node[1-3],10.88.0.2"  # the last is node2 again
    result = with_enough_time(
        lambda timeout: hosts.run(f"{words} {timeout}"), 36, lambda result: not result.report["hosts"]["undecided"]
    )
    assert result.report["hosts"] == lists(good=[1], bad=(2, 3)), result.findings


def test_an_allocation_with_one_rank_for_each_gpu(job, cluster):
    job.using("horovod-gloo").with_cuda(2).plant(f"""
        real = gpu_torch.setting
        gpu_torch.setting = lambda key, *rest: 100 if key == "tflops" and {ON("node2")} and rank() == 3 else real(key, *rest)
    """)
    result = Result(cluster.shell(job, f"salloc -Q -N2 --gres gpu:2 {LAUNCHCHECK} cluster --json --engine direct"))
    assert [(rank["host"], rank["local_rank"]) for rank in result.report["plan"]["ranks"]] == [
        (host, gpu) for host in nodes(1, 2) for gpu in (0, 1)
    ]
    assert result.only("slow-gpu", "warning")["message"].startswith("GPU 1 on node2 multiplies")
    assert result.report["hosts"] == lists(good=[1], bad=[2])


def test_this_host_alone_and_a_python_without_torch(job):
    result = job.run("cluster --json --engine direct").passes()
    assert result.report["hosts"] == {"good": [os.uname().nodename], "bad": [], "undecided": []}
    result = job.run("cluster --json", PATH=str(Path(sys.executable).parent))
    assert result.only("import-failed") and result.report["hosts"]["undecided"] == [os.uname().nodename]


def test_the_hosts_of_a_ray_cluster_need_no_ssh(job, hosts):
    job.write("home/ray_bootstrap_config.yaml", "{}")
    job.env |= {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "a1" * 32,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
    }
    start = f"{Path(sys.executable).with_name('ray')} start --num-cpus 1 --object-store-memory 100000000"
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        hosts.do(
            "node1",
            f"{start} --head --include-dashboard=false --node-ip-address 10.88.0.1 --temp-dir {folder} >/dev/null 2>&1",
        )
        hosts.do("node3", f"{start} --address node1:6379 --node-ip-address 10.88.0.3 >/dev/null 2>&1")
        hosts.do("node3", "kill $(cat /run/cluster/sshd-node3.pid)")
        assert hosts.run("cluster --json --ray-address node1:6379").ran_on("ray").passes().report["hosts"] == lists(
            good=(1, 3)
        )
        result = hosts.run("cluster --json --level static --ray-address node1:6379 --hosts node[1-3]")
    assert (result.status, result.report["hosts"]) == (3, lists(good=(1, 3), undecided=[2]))
