"""vLLM and SGLang. The expected layouts follow from the sources that plan/launchers/vllm.py and sglang.py name."""

import json
import socket

import pytest

from tests.support.gpus import smi_xml

GIB = 2**30


@pytest.fixture
def job(job):
    for name in ("vllm", "sglang"):
        job.write(f"bin/{name}", "#!/usr/bin/env python3\n", executable=True)
    job.write("gpus.xml", smi_xml(8))
    job.env |= {"PATH": f"{job.folder}/bin:/usr/bin:/bin", "RAY_TMPDIR": str(job.folder)}
    return job


def plan(job, command, **env):
    return job.plan(command, "--inventory gpus.xml", **env)


def model(job, folder="llama", weights_gib=10, **config):
    config = {"architectures": ["LlamaForCausalLM"], "num_attention_heads": 24, "torch_dtype": "bfloat16"} | config
    job.write(f"{folder}/config.json", json.dumps(config))
    job.write(f"{folder}/model.safetensors.index.json", json.dumps({"metadata": {"total_size": weights_gib * GIB}}))


@pytest.mark.parametrize(
    ("command", "world_size", "gpus"),
    [
        ("vllm serve org/model", 1, [0]),
        ("vllm serve org/model --dtype half -tp 2 --trust-remote-code -pp=2", 4, [0, 1, 2, 3]),
        ("vllm serve --tensor_parallel_size 2 -dp 3 --model org/model", 6, [0, 1, 2, 3, 4, 5]),
        ("python3 -m vllm.entrypoints.openai.api_server --model m --tensor-parallel 2 -pcp 2", 4, [0, 1, 2, 3]),
        ("vllm serve m -tp 8 -pp 2 --nnodes 2 --node-rank 1 --master-addr a --headless", 16, list(range(8))),
        ("vllm serve m -tp 2 -dp 16 --data-parallel-size-local 1", 2, [0, 1]),
        ("vllm serve m -tp 2 -dp 16 --data-parallel-rank 3", 2, [0, 1]),
        ("vllm serve m -tp 2 --device-ids 5,7", 2, [5, 7]),
        ("vllm serve m -tp 2 --distributed-executor-backend ray", 2, [0, 1]),
        ("vllm serve m --config server.yaml", 4, [0, 1, 2, 3]),
        ("vllm serve m --config server.yaml -tp 2", 2, [0, 1]),
        ("python3 -m sglang.launch_server --model-path m --tp 2 --dp 2", 4, [0, 1, 2, 3]),
        ("python3 -m sglang.launch_server --model m --tp 8 --dp 8 --enable-dp-attention", 8, list(range(8))),
        ("sglang serve m --tp-size 2 --base-gpu-id 4 --gpu-id-step 2", 2, [4, 6]),
        ("python3 -m sglang.launch_server --model m --tp 16 --nnodes 2 --nccl-init a:1", 16, list(range(8))),
        ("sglang serve m --tp 4 --pp-size 2 --nnodes 2 --node-rank 1 --dist-init-addr a:1", 8, [0, 1, 2, 3]),
    ],
)
def test_the_workers_follow_from_the_sizes(job, command, world_size, gpus):
    job.write("server.yaml", "\ufeff# two ways to spell\r\ntensor_parallel_size: 4\r\nmax-model-len: 100\r\n")
    report = plan(job, command).passes().report
    here = [place["index"] for place in report["placements"] if place["host"] == socket.gethostname()]
    assert (report["plan"]["launcher"] in command, report["plan"]["world_size"], here) == (True, world_size, gpus)


@pytest.mark.parametrize(
    ("command", "code", "fixed"),
    [
        ("vllm serve m -tp 16", "device-ordinal-out-of-range", "vllm serve m -tp 8"),
        ("python3 -m sglang.launch_server --model m --tp 16", "device-ordinal-out-of-range", "--tp 8"),
        ("vllm serve m -tp 8 --nnodes 3", "parallel-config", "--nnodes 1"),
        ("sglang serve m --tp 8 --nnodes 2 --node-rank 2", "parallel-config", "from 0"),
        ("vllm serve llama -tp 5", "parallel-config", "-tp 4; the sizes that fit are 1, 2, 4, 8 and 24"),
        ("sglang serve llama --tp 3", "parallel-config", "--tp 2"),  # 8 key-value heads
        ("vllm serve org/cached -tp 7", "parallel-config", "-tp 6"),
        ("vllm serve large -tp 2", "gpu-out-of-memory", "8 GPUs or more"),
        ("vllm serve --port 8001 llama -tp 5", "parallel-config", "-tp 4"),
        ("vllm serve large -dp 4", "gpu-out-of-memory", "8 GPUs or more"),
        ("sglang serve m --base-gpu-id 8", "device-ordinal-out-of-range", "0 to 7"),
    ],
)
def test_sizes_that_do_not_fit(job, command, code, fixed):
    model(job, num_key_value_heads=8)
    model(job, "large", weights_gib=140)
    model(job, "cache/huggingface/hub/models--org--cached/snapshots/abc")
    job.write("cache/huggingface/hub/models--org--cached/refs/main", "abc")
    assert fixed in plan(job, command).only(code)["fix"]


@pytest.mark.parametrize(
    "command",
    [
        "vllm serve llama -tp 8",
        "vllm serve large -tp 4",
        "vllm serve llama -tp 5 --hf-overrides {}",
        "sglang serve llama --tp 5 --dp 5 --enable-dp-attention",
        "vllm serve llama -tp 5 --hf-overrides.num_attention_heads 25",
        "vllm serve broken -tp 5",
    ],
)
def test_their_healthy_twins(job, command):
    model(job, num_key_value_heads=8)
    model(job, "large", weights_gib=140)
    job.write("broken/config.json", '{"num_attention_heads": [')
    plan(job, command).passes()


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("vllm serve large -tp 2 --quantization fp8", "gpu-out-of-memory"),
        ("vllm serve large -tp 4 --gpu-memory-utilization 0.5", "gpu-out-of-memory"),
        ("vllm serve large -tp 2 --quantization-config.linear x", "gpu-out-of-memory"),
        ("sglang serve large --kt-weight-path w", "gpu-out-of-memory"),
        ("sglang serve padded --tp 5", "parallel-config"),
    ],
)
def test_what_the_server_may_get_past_is_a_warning(job, command, code):
    model(job, "large", weights_gib=140)
    model(job, "padded", architectures=["SomeOtherModel"])
    plan(job, command).only(code, "warning")


def test_the_memory_fraction_against_what_is_free(job):
    job.with_gpus([{"held_mib": 20480, "holder_pid": 1}])
    job.write("site/vllm/v1/worker/utils.py", 'raise ValueError("is less than desired GPU memory utilization")')
    found = job.plan("vllm serve m", PYTHONPATH="site").only("gpu-out-of-memory")
    option = found["fix"].splitlines()[-1]
    assert option == "--gpu-memory-utilization 0.47"
    job.plan(f"vllm serve m {option}", PYTHONPATH="site").only("gpu-busy", "warning")
    job.plan("vllm serve m --device-memory-utilization 0.4", PYTHONPATH="site").only("gpu-busy", "warning")
    job.write("site/vllm/v1/worker/gpu_worker.py", "enable_extensible_kv_cache")  # the fraction is then only a cap
    job.plan("vllm serve m", PYTHONPATH="site").only("gpu-busy", "warning")
    job.plan("vllm serve m --disable-extensible-kv-cache", PYTHONPATH="site").only("gpu-out-of-memory")


def test_the_port_is_tried_as_the_server_binds_it(job):
    with socket.create_server(("127.0.0.2", 0), reuse_port=True) as holder:
        port = holder.getsockname()[1]

        def codes(command):
            return [each["code"] for each in job.check(f"{command} --port {port}", "--level static").findings]

        assert "port-in-use" in codes("sglang serve m --host 0.0.0.0")
        assert "port-in-use" not in codes("sglang serve m")  # 127.0.0.1
        assert "port-in-use" not in codes("vllm serve m")  # it may share the port


def test_with_a_ray_cluster_the_gpus_of_this_host_are_no_limit(job):
    report = (
        plan(job, "vllm serve m -tp 16 --distributed-executor-backend ray", RAY_ADDRESS="head:6379").passes().report
    )
    assert (report["plan"]["world_size"], report["plan"]["ranks"]) == (16, [])
