"""The private Ray, the user's own, and none."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.needs import ROOT, job_env, need_program
from tests.support.traces import descendants, listening_sockets, wait_for

SAFE_RAY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}
LOOPBACK = ("0100007F", "0000000000000000FFFF00000100007F", "00000000000000000000000001000000")
PAUSE = """
    @instead_of("torch.distributed.init_process_group")
    def pause(real, *args, **options):
        import json
        with open("rank.tmp", "w") as file:
            json.dump({"env": dict(os.environ), "pid": os.getpid(), "nice": os.nice(0)}, file)
        os.rename("rank.tmp", "rank.json")
        while not os.path.exists("go"):
            time.sleep(0.05)
        return real(*args, **options)
"""


def tracing():
    calls = "trace=connect,sendto,sendmsg,sendmmsg"
    return [need_program("strace"), "-f", "--seccomp-bpf", "-e", calls, "-o", "trace"]


def traced_addresses(job):
    trace = (job.folder / "trace").read_text()
    return set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"(?:::ffff:)?([^"]+)"', trace))


def test_an_actor_starts_the_ranks_and_ray_is_private(job):
    before = listening_sockets()
    job.using("torch").plant(PAUSE)
    with job.start("check --json -- python train.py") as process:
        try:
            wait_for((job.folder / "rank.json").exists)
            rank = json.loads((job.folder / "rank.json").read_text())
            processes = descendants(process.pid)
            actor = next(pid for pid, line in processes.items() if line.startswith("ray::LaunchcheckAgent"))
            assert rank["pid"] in descendants(actor)
            assert rank["nice"] == 0
            assert rank["env"]["HOME"] == job.env["HOME"]
            assert not [name for name in rank["env"] if name.startswith("RAY_")]
            assert {folder.stat().st_mode & 0o777 for folder in Path("/tmp").glob("lc-*")} == {0o700}
            opened = listening_sockets() - before
            assert opened and all(address.partition(":")[0] in LOOPBACK for address in opened)

            gcs = next(pid for pid, line in processes.items() if "gcs_server " in line)
            token = re.search(r"RAY_AUTH_TOKEN=(\w+)", Path(f"/proc/{gcs}/environ").read_text())[1]
            assert not any(token in line for line in processes.values())
            address = re.search(r"--gcs-address=(\S+)", " ".join(processes.values()))[1]
            ask = f"from ray._raylet import GcsClient; GcsClient(address={address!r}).internal_kv_get(b'k', None)"
            env = SAFE_RAY | {"HOME": job.env["HOME"], "RAY_AUTH_MODE": "token", "RAY_py_gcs_connect_timeout_s": "1"}
            answers = [
                subprocess.run(
                    [sys.executable, "-c", ask], env=env | {"RAY_AUTH_TOKEN": each}, capture_output=True, timeout=90
                )
                for each in (token, "0" * 64)
            ]
            assert [answer.returncode == 0 for answer in answers] == [True, False]
        finally:
            job.write("go", "")
        assert json.load(process.stdout)["engine"] == "ray"


def test_a_default_run_sends_to_loopback_only(job):
    result = job.using("torch").run(
        "check --json -- torchrun --nproc-per-node 2 train.py", before=tracing(), http_proxy="http://127.0.0.1:9"
    )
    assert result.passes().report["engine"] == "ray"
    addresses = traced_addresses(job)
    assert addresses and all(re.fullmatch(r"127\.[\d.]+|::1", address) for address in addresses), addresses


@pytest.fixture
def users_ray(job):
    """A running Ray of the user's, as its address and a function that says whether it still works."""
    job.write("home/ray_bootstrap_config.yaml", "{}")
    script = """if True:
        import sys, ray
        print(ray.init(num_cpus=1, include_dashboard=False, object_store_memory=10**8).address_info["gcs_address"], flush=True)
        for _ in sys.stdin:
            print(ray.get(ray.remote(lambda: "alive").remote()), flush=True)
    """
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Ray's socket paths must be short
        job.env |= SAFE_RAY | {"RAY_TMPDIR": folder, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a1" * 32}
        with subprocess.Popen(
            [sys.executable, "-c", script], env=job.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as ray:

            def works():
                print(file=ray.stdin, flush=True)
                return ray.stdout.readline() == "alive\n"

            yield ray.stdout.readline().strip(), works, ray.pid


def test_the_users_ray_is_left_alone_unless_it_is_named(job, users_ray):
    address, works, pid = users_ray
    assert job.with_any_torch().run("check --json -- python train.py").passes().report["engine"] == "ray"
    assert works()
    with job.plant(PAUSE).start(f"check --json --ray-address {address} -- python train.py") as process:
        try:
            wait_for((job.folder / "rank.json").exists)
            assert json.loads((job.folder / "rank.json").read_text())["pid"] in descendants(pid)
        finally:
            job.write("go", "")
        assert json.load(process.stdout)["engine"] == "ray"
    assert works()

    for name in ("go", "rank.json"):
        (job.folder / name).unlink()
    with job.start(f"check --ray-address {address} -- python train.py") as process:
        wait_for((job.folder / "rank.json").exists)
        rank = json.loads((job.folder / "rank.json").read_text())
        process.kill()
    wait_for(lambda: rank["pid"] not in descendants(1) and not Path(rank["env"]["TMPDIR"]).exists())
    assert works()


@pytest.mark.parametrize(("ray", "reason"), [(None, "not installed"), ("raise OSError('no luck')", "no luck")])
def test_direct_takes_over_with_a_note(job, ray, reason):
    (job.folder / "launchcheck").symlink_to(ROOT / "launchcheck")
    if ray:
        job.write("ray.py", ray)
    job.using("torch").command = lambda words: ["python", "-m", "launchcheck", *words.split()]
    report = job.run("check --json -- python train.py").passes().report
    assert (report["engine"], [finding["code"] for finding in report["findings"]]) == ("direct", ["engine-fallback"])
    assert reason in report["findings"][0]["message"]


def fallback_note(result):
    assert (result.passes().report["engine"], len(result.report["findings"])) == ("direct", 1)
    return result.report["findings"][0]["message"]


@pytest.mark.parametrize(
    ("address", "reason"), [("127.0.0.1:9", "no Ray answers at 127.0.0.1:9"), ("ray://127.0.0.1:9", "for Ray's client")]
)
def test_an_address_that_cannot_be_joined(job, address, reason):
    assert reason in fallback_note(job.with_any_torch().run(f"check --json --ray-address {address} -- python train.py"))


@pytest.mark.parametrize(
    ("host", "environment", "reason"), [(1, "oldest", "Version mismatch"), (3, None, "this host is not a node")]
)
def test_a_cluster_that_cannot_be_joined(job, hosts, host, environment, reason):
    job.with_any_torch().write("home/ray_bootstrap_config.yaml", "{}")
    job.env |= SAFE_RAY | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "a1" * 32,
    }
    script = f"""if True:
        import sys, ray
        options = dict(num_cpus=1, include_dashboard=False, object_store_memory=10**8, _node_ip_address="10.88.0.{host}")
        print(ray.init(**options).address_info["gcs_address"], flush=True)
        sys.stdin.read()
    """
    python = job_env(environment) / "bin/python" if environment else sys.executable
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*hosts.on(f"node{host}", job), python, "-c", script], env=job.env, **pipes) as ray:
        result = hosts.run(f"check --json --ray-address {ray.stdout.readline()} -- python train.py")
    assert reason in fallback_note(result)


@pytest.mark.parametrize("target", ["node.Node.start_api_server", "services.start_ray_process", "services.get_node"])
def test_a_ray_that_lacks_what_is_patched_is_not_started(job, target):
    later_ray = f"""
        import sys
        sys.path.pop(0)
        del sys.modules["ray"]
        import ray._private.node
        del ray._private.{target}
        ray.init = lambda **_: open({str(job.folder / "started")!r}, "w")
    """
    job.with_any_torch().write("later/ray.py", later_ray)
    main = (
        f"import sys; sys.path.insert(0, {str(job.folder / 'later')!r}); from launchcheck.__main__ import main; main()"
    )
    job.command = lambda words: [sys.executable, "-c", main, *words.split()]
    note = fallback_note(job.run("check --json -- python train.py"))
    assert f"it has no {target.rpartition('.')[2]}" in note and not (job.folder / "started").exists()


STRANGER = """if True:
    import grpc._channel, json, os, sys
    methods = ["CoreWorkerService/PushTask", "NodeManagerService/RequestWorkerLease", "ActorInfoGcsService/RegisterActor"]
    methods += ["InternalKVGcsService/InternalKVPut", "ObjectManagerService/Push"]
    os.setgid(65534)
    os.setuid(65534)
    ports, paths = json.loads(sys.argv[1])
    answers = []
    for port in ports:
        answers.append([])
        for method in methods:
            try:
                grpc.insecure_channel(f"127.0.0.1:{port}").unary_unary("/ray.rpc." + method)(b"", timeout=10)
                answers[-1].append("OK")
            except grpc.RpcError as error:
                answers[-1].append(error.code().name)
    print(json.dumps([answers, [path for path in paths if os.access(path, os.R_OK)]]))
"""


def test_on_two_hosts_it_sends_to_those_alone_and_serves_no_other_user(job, hosts):
    job.using("horovod-gloo").plant(PAUSE.replace('group")', 'group", on_rank=0)')).write("train.py", "import torch")
    command = job.command("check --json -- mpirun -np 2 -H node1,node3 -x PATH python train.py")
    with subprocess.Popen(
        [*hosts.on("node1", job), *tracing(), *command], env=job.env, stdout=subprocess.PIPE
    ) as process:
        try:
            wait_for((job.folder / "rank.json").exists)
            listeners = re.findall(r":(\d+) .*?\(\(\"([^\"]+)\",pid=(\d+)", hosts.do("node1", "ss -Hltnp"))
            ours = [(port, name, pid) for port, name, pid in listeners if name not in ("sshd", "mpirun")]
            assert {name[:4] for _, name, _ in ours} == {"gcs_", "rayl", "ray:", "pyth"}, ours
            secrets = [f"/proc/{pid}/environ" for _, _, pid in ours] + hosts.do("node1", "ls -d /tmp/lc-*").split()
            argv = [
                *hosts.on("node1", job),
                sys.executable,
                "-c",
                STRANGER,
                json.dumps([[port for port, _, _ in ours], secrets]),
            ]
            answers, readable = json.loads(subprocess.check_output(argv))
            assert readable == []
            for (_, name, _), said in zip(ours, answers, strict=True):
                refusals = {"UNAUTHENTICATED", "UNIMPLEMENTED"}
                assert set(said) == refusals or (name, set(said)) == ("python", {"UNAVAILABLE"}), (name, said)
        finally:
            job.write("go", "")
        assert json.load(process.stdout)["engine"] == "ray"
    addresses = traced_addresses(job)
    assert "10.88.0.3" in addresses and addresses <= {"10.88.0.1", "10.88.0.3", "127.0.0.1", "::1"}
