"""Jobs on a real Ray cluster of two hosts, from one of its nodes and from a third host that is none.

A driver runs on the head only. Ray finds a driver's node among the processes, and these hosts see each other's.
"""

import json

import pytest

from tests.support.cluster import running_cluster
from tests.support.job import Job

TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a" * 64}
SUBMIT = "ray job submit --address http://node1:8265 --working-dir src --"
TRAINS = """
    import sys, ray, torch, torch.distributed as dist
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    def step():
        weight = torch.ones(1, requires_grad=True)
        (weight * (dist.get_rank() + 1)).backward()
        dist.all_reduce(weight.grad)
        open(f"{FOLDER}/gradient-{ray.util.get_node_ip_address()}", "w").write(str(weight.grad.item()))

    FOLDER = sys.argv[1]
    scaling = ScalingConfig(num_workers=2, placement_strategy="STRICT_SPREAD")
    TorchTrainer(step, scaling_config=scaling, run_config=RunConfig(storage_path=FOLDER)).fit()
"""
ON_GPUS = """
    import ray
    from ray.train import ScalingConfig
    from ray.train.torch import TorchTrainer
    ray.init({address})
    TorchTrainer(print, scaling_config=ScalingConfig(num_workers={workers}, use_gpu=True)).fit()
"""


@pytest.fixture(scope="module")
def ray_cluster(tmp_path_factory, gpu_libraries):
    """node1 has two stand-in GPUs, and node2 one."""
    starter = Job(tmp_path_factory.mktemp("ray"), gpu_libraries).using("stacks").with_cuda(2)
    starter.write("home/ray_bootstrap_config.yaml", "{}")  # or it asks the cloud metadata addresses
    starter.env |= TOKEN | {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_enable_worker_prestart": "0",
        # gRPC's fork handlers can abort the server that Ray forks for a ray:// client (ray-project/ray#63202).
        "GRPC_ENABLE_FORK_SUPPORT": "0",
    }
    common = f"--num-cpus 1 --object-store-memory 80000000 >{starter.folder}/ray.log 2>&1"
    with running_cluster(3) as cluster:
        for host, words in (
            ("node1", "--head --num-gpus 2 --dashboard-host 0.0.0.0 --temp-dir /tmp/r --node-ip-address 10.88.0.1"),
            ("node2", "--address node1:6379 --num-gpus 1 --node-ip-address 10.88.0.2"),
        ):
            started = cluster.shell(starter, f"ray start {words} {common}", host)
            assert started.returncode == 0, (starter.folder / "ray.log").read_text()
        yield cluster


@pytest.fixture
def job(job):
    job.using("stacks").env |= TOKEN
    job.write("src/train.py", ON_GPUS.format(address="", workers=3))
    return job


def check(cluster, job, command, options="", host="node3", **env):
    return job.run(f"check --json {options} -- {command}", before=cluster.on(host, job), **env)


def ask_ray(cluster, job, path):
    code = f"""import requests; print(requests.get("http://node1:8265/api/{path}", headers={{"Authorization": "Bearer {TOKEN["RAY_AUTH_TOKEN"]}"}}).text)"""
    return json.loads(cluster.shell(job, f"python -c '{code}'", "node3").stdout)


def test_ray_train_is_checked_from_another_host_and_then_trains(ray_cluster, job):
    job.write("src/train.py", TRAINS)
    done = job.run(f"{SUBMIT} python train.py {job.folder}", before=ray_cluster.on("node3", job))
    assert done.status == 0, done.stderr + done.stdout
    assert "2 ranks on 2 hosts" in done.stderr and "Gloo, 2 ranks; values verified" in done.stderr
    assert [path.read_text() for path in job.folder.glob("gradient-*")] == ["3.0", "3.0"]
    assert not [each for each in ask_ray(ray_cluster, job, "jobs/") if "launchcheck" in (each["submission_id"] or "")]


def test_one_rank_for_each_free_gpu_and_none_on_one_that_is_held(ray_cluster, job):
    holds = """
        import os, ray, time
        ray.init("node1:6379")
        @ray.remote(num_gpus=1, num_cpus=0, resources={"node:10.88.0.1": 0.01})
        class Holder:
            def gpu(self):
                return os.environ["CUDA_VISIBLE_DEVICES"]
        holder = Holder.remote()
        open("held", "w").write(ray.get(holder.gpu.remote()))
        while os.path.exists("held"):
            time.sleep(0.1)
    """
    job.write("holds.py", holds)
    held = job.folder / "held"
    assert (
        ray_cluster.shell(
            job, "python holds.py >holds.log 2>&1 & until [ -s held ] || ! kill -0 $!; do sleep 0.1; done"
        ).returncode
        == 0
    )
    try:
        result = check(ray_cluster, job, "python src/train.py", host="node1", RAY_ADDRESS="node1:6379").ran_on("ray")
        assert "The job will wait" in result.only("gpu-busy", "warning")["message"]
        ranks = [(rank["host"], rank["env"]["CUDA_VISIBLE_DEVICES"]) for rank in result.report["plan"]["ranks"]]
        assert ranks == [("node1", str(1 - int(held.read_text()))), ("node2", "0")]
        assert result.detail("allreduce").startswith("NCCL, 2 ranks")
        assert all(place["confirmed"] for place in result.report["placements"])
    finally:
        held.unlink()


def test_more_gpus_than_the_cluster_has_through_rays_client(ray_cluster, job):
    job.write("src/train.py", ON_GPUS.format(address="'ray://node1:10001'", workers=8))
    result = check(ray_cluster, job, "python src/train.py", "--level static")
    assert "asks for 8 GPUs, and Ray has 3" in result.findings[0]["message"]


@pytest.mark.parametrize(
    ("command", "host", "env", "words"),
    [
        (f"{SUBMIT} python train.py", "node3", {"RAY_AUTH_TOKEN": "b" * 64}, "refuses the job's token"),
        (f"{SUBMIT.replace('8265', '8266')} python train.py", "node3", {}, "no Ray job server answers"),
        ("python direct.py", "node1", {"PYTHONPATH": "old"}, "another version than the cluster's"),
        ("env -u RAY_AUTH_TOKEN python direct.py", "node1", {}, "refuses the job's token"),
        ("python direct.py", "node1", {"RAY_AUTH_TOKEN": "b" * 64}, "refuses the job's token"),
    ],
)
def test_a_wrong_token_address_or_version_is_named(ray_cluster, job, command, host, env, words):
    job.write("direct.py", "import ray\nray.init('node1:6379')\n")
    job.write("old/sitecustomize.py", "import ray\nray.__version__ = '2.1.0'\n")
    assert words in check(ray_cluster, job, command, host=host, **env).only("ray-failed")["message"]


def test_a_program_that_sets_its_own_token_is_not_stopped(ray_cluster, job):
    job.write("own.py", "import os, ray\nos.environ['RAY_AUTH_TOKEN'] = 'a' * 64\nray.init('node1:6379')\n")
    check(ray_cluster, job, "python own.py", host="node1", RAY_AUTH_TOKEN="b" * 64).only("ray-failed", "warning")


def test_no_torch_check_passes_for_a_job_without_torch(ray_cluster, job):
    job.write("plain.py", "import ray\nray.init('node1:6379')\nray.get(ray.remote(lambda: 1).remote())\n")
    result = check(ray_cluster, job, "python plain.py", host="node1").passes()
    assert [result.statuses[name] for name in ("ranks", "imports", "allreduce")] == ["pass", "skipped", "skipped"]


def test_a_program_that_is_not_in_the_uploaded_folder(job):
    assert "is not in src" in job.check(f"{SUBMIT} python absent.py").only("program-not-found")["message"]


def test_verl_on_this_host_alone(job):
    job.with_gpus(4).env["RAY_TMPDIR"] = str(job.folder)
    result = job.plan("python -m verl.trainer.main_ppo trainer.nnodes=1 trainer.n_gpus_per_node=8")
    assert "asks for 8 GPUs, and Ray has 4" in result.only("not-enough-slots", "warning")["message"]
    job.plan("python -m verl.trainer.main_ppo trainer.nnodes=1 trainer.n_gpus_per_node=4").passes()
