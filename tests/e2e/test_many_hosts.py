"""From outside, over real sshd: four hosts, each with a fault planted and with none."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.cluster import WEIGH_SPEED, running_cluster
from tests.support.job import with_enough_time
from tests.support.needs import ROOT, job_env, need_program
from tests.support.traces import descendants, wait_for

TRAINED = "ranks: y = 3.00 x + 1.00"
FOUR = "mpirun -np 4 -H node1,node2,node3,node4 -x PATH -x PYTHONPATH -x HOME --bind-to none python train.py"
TWO = FOUR.replace("-np 4 -H node1,node2,node3,node4", "-np 2 -H node1,node3")
PAUSE = """
    @instead_of("torch.distributed.all_reduce", on_rank=1)
    @instead_of("horovod.torch.allreduce_async", on_rank=1)
    def pause(real, *args, **options):
        open("paused", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.05)
        return real(*args, **options)
"""


@pytest.fixture(autouse=True)
def torch_under_open_mpi(job):
    """The torch that loads fastest. This environment has no mpirun of its own."""
    need_program("orterun")
    job.using("torch-1.7").plant("")


def forwarding(command, *names):
    return command.replace(" python", "".join(f" -x {name}" for name in names) + " python")


def test_horovodrun_passes_through_ray_and_then_trains(job, hosts):
    job.using("horovod-gloo").example("train_horovod.py").plant(PAUSE)
    with hosts.start(
        "--output report.json horovodrun -np 4 -H node1:2,node3:2 -p 2222 -i /run/cluster/key python train.py"
    ) as process:
        try:
            wait_for(lambda: (job.folder / "paused").exists() or process.poll() is not None)
            processes = descendants(hosts.pid) | descendants(process.pid)
            assert sum(line.startswith("ray::LaunchcheckAgent") for line in processes.values()) == 2
            assert any(
                "BatchMode=yes" in line and "-p 2222 -i /run/cluster/key node3" in line for line in processes.values()
            )
            for pid in (pid for pid, line in processes.items() if "/raylet " in line):
                token = Path(f"/proc/{pid}/environ").read_text().partition("RAY_AUTH_TOKEN=")[2][:64]
                assert len(token) == 64 and not any(token in line for line in processes.values())
        finally:
            job.write("go", "")
        output, errors = process.communicate()
    report = json.loads((job.folder / "report.json").read_text())
    assert (process.returncode, report["verdict"], report["engine"], "4 " + TRAINED in output) == (
        0,
        "pass",
        "ray",
        True,
    ), errors
    assert [node["host"] for node in report["nodes"]] == ["node1", "node3"]


@pytest.mark.alone
def test_four_healthy_hosts_and_every_pair_of_them_give_no_finding(job, engine):
    """The links set the pace, not the CPU, so nothing needs to be ignored."""
    with running_cluster(4, link_megabits=100) as running:
        hosts = running.of(job)
        result = hosts.check(FOUR, "--level full --output report.txt", **WEIGH_SPEED).ran_on(engine).passes()
        assert not hosts.left()
    assert (result.report["findings"], result.statuses["bandwidth"]) == ([], "pass")
    assert [(pair["status"], pair["busbw_gbps"] > 0) for pair in result.report["pairs"]] == [("pass", True)] * 6
    assert re.search(r"GB/s +node1 +node2 +node3 +node4", (job.folder / "report.txt").read_text())
    interfaces = [each for node in result.report["evidence"]["nodes"] for each in node["interfaces"]]
    assert [each["megabits"] for each in interfaces if each["name"] == "eth0"] == [100] * 4


@pytest.mark.parametrize(
    ("body", "code", "ranks"),
    [
        ("os.kill(os.getpid(), 11)", "rank-crashed", [1]),
        # Every rank gets the wrong sum, so it is the trials of pairs that find the host.
        ("real(args[0].mul_(2), **options)", "allreduce-wrong", []),
    ],
)
def test_a_rank_that_fails_on_another_host(job, hosts, engine, body, code, ranks):
    job.plant(f'instead_of("torch.distributed.all_reduce", on_rank=1)(lambda real, *args, **options: {body})')
    found = hosts.check(FOUR).ran_on(engine).only(code)
    assert (found["ranks"], found["hosts"]) == (ranks, ["node2"])
    wait_for(lambda: not hosts.left())


# Ray cannot span a broken network. On it, the next tests show that the same culprit is named after the fall-back.
def test_a_host_that_is_down(hosts, engine):
    hosts.do("node3", "ip link set eth0 down")
    found = hosts.check(FOUR).only("ssh-failed")
    assert found["hosts"] == ["node3"] and "cannot reach it either" in found["message"]
    assert found["fix"].endswith(
        "mpirun -np 3 -H node1:1,node2:1,node4:1 -x PATH -x PYTHONPATH -x HOME --bind-to none python train.py"
    )


@pytest.mark.parametrize(
    ("ends", "code"), [(["node2", "node4"], "rendezvous-timeout"), (["node1", "node3"], "ssh-failed")]
)
def test_one_link_that_drops_packets(hosts, engine, ends, code):
    hosts.cut(*ends)
    found = hosts.check(FOUR).only(code)
    assert found["hosts"] == ends and "cannot tell" not in found["message"]


def check_in_each_task(job, hosts, **env):
    """launchcheck stands after mpirun, so its copies are the agents."""
    passed_on = forwarding(FOUR, *WEIGH_SPEED).removesuffix(" python train.py").split()
    result = job.run(
        "check --output report.json -- python train.py", before=[*hosts.on("node1", job), *passed_on], **env
    )
    result.stdout = (job.folder / "report.json").read_text()  # mpirun mixes its own words into the real one
    return result


def test_copies_inside_the_job_survey_the_network(job, hosts):
    assert check_in_each_task(job, hosts).passes().statuses["network"] == "pass"
    hosts.cut("node2", "node4")
    assert check_in_each_task(job, hosts).only("rendezvous-timeout")["hosts"] == ["node2", "node4"]


def test_copies_inside_the_job_find_the_link_that_loses_large_packets(job, hosts):
    for host in ("node2", "node4"):
        hosts.do(host, "ip link set eth0 mtu 9000 gso_max_segs 1")
    assert check_in_each_task(job, hosts).only("collective-timeout")["hosts"] == ["node2", "node4"]


@pytest.mark.alone
def test_copies_inside_the_job_find_the_throttled_host(job, hosts):
    hosts.throttle("node3", "40mbit")
    result = check_in_each_task(job, hosts, **WEIGH_SPEED)
    assert result.only("slow-host", "warning")["hosts"] == ["node3"] and result.report["pairs"]


def test_with_two_hosts_it_cannot_tell_which_end(hosts):
    hosts.cut("node1", "node3")
    found = hosts.check(TWO).only("ssh-failed")
    assert found["hosts"] == ["node1", "node3"] and "cannot tell which end" in found["message"]


def test_a_host_that_loses_large_packets(hosts, engine):
    """Two hosts use jumbo frames, and the switch does not."""
    for host in ("node2", "node4"):
        hosts.do(host, "ip link set eth0 mtu 9000 gso_max_segs 1")
    found = hosts.check(FOUR).only("collective-timeout")
    assert found["hosts"] == ["node2", "node4"] and "one MTU" in found["fix"]


def test_a_host_that_blocks_all_but_ssh(hosts, engine):
    hosts.do("node2", "ip rule add iif lo ipproto tcp sport 1024-65534 blackhole")
    found = hosts.check(FOUR).only("rendezvous-timeout")
    assert found["hosts"] == ["node2"] and "open all TCP ports" in found["fix"]


@pytest.mark.alone
def test_one_throttled_host(hosts, engine):
    hosts.throttle("node3", "40mbit")
    result = hosts.check(FOUR, **WEIGH_SPEED).ran_on(engine)
    found = result.only("slow-host", "warning")
    assert found["hosts"] == ["node3"] and "-H node1:1,node2:1,node4:1" in found["fix"]
    assert len(result.report["pairs"]) <= 6 and result.report["verdict"] == "warn"


@pytest.mark.alone
def test_the_bandwidth_of_a_shaped_link(hosts):
    """The shaping itself takes CPU time: a busy machine cannot keep a faster link full."""
    hosts.throttle("node1", "40mbit")
    hosts.throttle("node3", "40mbit")
    result = hosts.check(TWO, **WEIGH_SPEED)
    assert result.report["bandwidth"][-1]["busbw_gbps"] == pytest.approx(0.005, rel=0.1)
    assert max(row["busbw_gbps"] for row in result.report["bandwidth"]) == pytest.approx(0.005, rel=0.1)
    found = result.only("low-bandwidth", "warning")
    assert found["hosts"] == ["node1", "node3"] and "cannot tell which end" in found["message"]


def test_an_interface_that_one_host_lacks(hosts):
    hosts.do("node4", "ip link set eth0 down; ip link set eth0 name ens5; ip link set ens5 up")
    found = hosts.check(forwarding(FOUR, "GLOO_SOCKET_IFNAME"), GLOO_SOCKET_IFNAME="eth0").only("network-interface")
    assert found["hosts"] == ["node4"] and "ens5 on node4" in found["fix"]
    result = hosts.check(forwarding(FOUR, "NCCL_SOCKET_IFNAME"), "--level static", NCCL_SOCKET_IFNAME="eth")
    assert result.only("network-interface", "warning")["hosts"] == ["node4"]
    hosts.check(forwarding(FOUR, "NCCL_SOCKET_IFNAME"), "--level static", NCCL_SOCKET_IFNAME="ib,eth,ens").passes()


def test_an_interface_that_reaches_no_peer(hosts):
    for host in ("node1", "node2", "node3", "node4"):
        hosts.add_bridge(host, "docker0", "172.17.0.1")
    found = hosts.check(forwarding(FOUR, "GLOO_SOCKET_IFNAME"), GLOO_SOCKET_IFNAME="docker0").only("network-interface")
    assert "reaches no peer" in found["message"] and found["fix"].startswith("export GLOO_SOCKET_IFNAME=eth0")
    hosts.check(FOUR, "--level static").passes()


def test_a_name_that_resolves_to_loopback(job, hosts):
    hosts.do(
        "node2",
        f"sed s/10.88.0.2/127.0.1.1/ /etc/hosts >{job.folder}/hosts; mount --bind {job.folder}/hosts /etc/hosts",
    )
    found = hosts.check(FOUR).only("network-interface")
    assert found["hosts"] == ["node2"] and "127.0.1.1" in found["message"] and "GLOO_SOCKET_IFNAME=eth0" in found["fix"]
    hosts.check(forwarding(FOUR, "GLOO_SOCKET_IFNAME"), GLOO_SOCKET_IFNAME="eth0").passes()


def test_another_torch_and_a_small_shm(job, hosts):
    hosts.do("node3", f"mount --bind {job_env('torch-1.5')} {job.prefix}")
    hosts.do("node2", "mount -t tmpfs -o size=64m tmpfs /dev/shm")
    findings = hosts.check(FOUR, "--level static").findings
    assert [(each["code"], each["severity"], each["hosts"]) for each in findings] == [
        ("shm-too-small", "warning", ["node2"]),
        ("hosts-differ", "warning", ["node3"]),
    ]
    assert "torch is 1.5.0, and 1.7.1 on 3 others" in findings[1]["message"]


def test_another_torch_that_breaks_the_collective(job, hosts, engine):
    job.using("horovod-gloo").write("train.py", "import torch\nimport torch.distributed\n")
    hosts.do("node3", f"mount --bind {job_env('torch')} {job.prefix}")
    found = with_enough_time(lambda timeout: hosts.check(TWO, timeout), 36).ran_on(engine).only("hosts-differ")
    assert found["hosts"] == ["node3"] and "In the trial, " in found["message"]


def test_a_script_a_python_or_a_variable_that_stays_behind(job, hosts):
    found = hosts.check(FOUR, "--level static", NCCL_IB_DISABLE="1").only("variable-not-forwarded", "warning")
    assert (found["hosts"], found["fix"]) == (["node2", "node3", "node4"], "add -x NCCL_IB_DISABLE")
    found = hosts.check(TWO.replace("-x PATH", "").replace("python", "python3.7")).only("program-not-found")
    assert found["hosts"] == ["node3"] and found["fix"].startswith("add -x PATH")
    hosts.do("node4", f"mount -t tmpfs tmpfs {job.folder}")
    assert hosts.check(FOUR).only("program-not-found")["hosts"] == ["node4"]


@pytest.mark.parametrize(
    ("line", "lacking", "is_reported"),
    [
        ("if rank == 0: open('data/a.txt')", ["node3"], False),
        ("text = open('data/a.txt') if os.environ['OMPI_COMM_WORLD_RANK'] == '0' else None", ["node3"], False),
        ("if rank == 0: open('data/a.txt')", ["node1", "node3"], True),
        ("if os.getpid(): open('data/a.txt')", ["node3"], True),
    ],
)
def test_a_file_that_only_one_rank_reads(job, hosts, line, lacking, is_reported):
    job.write("train.py", f"import os\nrank = int(os.environ['OMPI_COMM_WORLD_RANK'])\n{line}")
    job.write("data/a.txt", "1")
    for host in lacking:
        hosts.do(host, f"mount -t tmpfs tmpfs {job.folder}/data")
    found = hosts.check(TWO, "--level static").findings
    assert [each["code"] for each in found] == ["data-path-missing"] * is_reported


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("StrictHostKeyChecking ask", "ssh-keyscan node3"),
        ("PubkeyAuthentication no", "ssh-copy-id node3"),
        ("Port 23", "start sshd"),
    ],
)
def test_ssh_that_fails_or_would_ask(job, hosts, config, said):
    hosts.do(
        "node1",
        f"printf 'Host node3\\n{config}\\nHost *\\n' | cat - /etc/ssh/ssh_config >ssh_config; mount --bind ssh_config /etc/ssh/ssh_config",
    )
    found = hosts.check(FOUR).only("ssh-failed")
    assert found["hosts"] == ["node3"] and said in found["fix"]


def test_a_host_lost_in_mid_check_and_its_ray_goes_too(job, hosts):
    job.plant(PAUSE)
    with hosts.start(f"check --json -- {FOUR}") as process:
        wait_for((job.folder / "paused").exists)
        hosts.do("node4", "ip link set eth0 down")
        report = json.load(process.stdout)
    assert [(each["code"], each["severity"], each["hosts"]) for each in report["findings"]] == [
        ("host-lost", "error", ["node4"])
    ]
    assert report["engine"] == "ray"
    wait_for(lambda: not [each for each in hosts.left() if "orted" not in each])


def test_nothing_is_left_on_any_host_after_sigkill(job, hosts):
    job.plant(PAUSE)
    with hosts.start(f"check -- {TWO}") as process:
        wait_for((job.folder / "paused").exists)
        assert sum("/raylet " in line for line in (descendants(hosts.pid) | descendants(process.pid)).values()) == 2
        subprocess.run(["kill", "-9", str(next(iter(descendants(process.pid))))], check=True)
    wait_for(lambda: not hosts.left())
    assert not hosts.left()


def test_a_host_without_launchcheck_or_ray_and_with_python_37(job, hosts):
    for folder in (Path(sys.prefix), ROOT / "launchcheck"):
        hosts.do("node3", f"mount -t tmpfs tmpfs {folder}")
    report = hosts.run(f"check --json -- {TWO}").passes().report
    assert (report["engine"], [finding["code"] for finding in report["findings"]]) == ("direct", ["engine-fallback"])
    assert "node3" in report["findings"][0]["message"] and report["evidence"]["nodes"][1]["nvml_error"] == "no-library"


def test_joining_a_cluster_takes_only_the_jobs_hosts(job, hosts):
    job.write("home/ray_bootstrap_config.yaml", "{}")
    job.write("hostfile", "node1 slots=1\nnode3 slots=1\n")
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
        for number in (2, 3):
            hosts.do(
                f"node{number}", f"{start} --address node1:6379 --node-ip-address 10.88.0.{number} >/dev/null 2>&1"
            )
        hosts.do("node3", "kill $(cat /run/cluster/sshd-node3.pid)")  # as in a KubeRay pod
        job.using("launchers").plant(PAUSE)
        with hosts.start("check --json --ray-address node1:6379 -- deepspeed --hostfile hostfile train.py") as process:
            wait_for(lambda: (job.folder / "paused").exists() or process.poll() is not None)
            actors = [pid for pid, line in descendants(hosts.pid).items() if line.startswith("ray::LaunchcheckAgent")]
            names = [
                subprocess.check_output(["nsenter", f"--target={pid}", "--uts", "hostname"], text=True)
                for pid in actors
            ]
            job.write("go", "")
            report = json.load(process.stdout)
        assert (report["verdict"], report["engine"], sorted(names)) == ("pass", "ray", ["node1\n", "node3\n"]), report[
            "findings"
        ]
