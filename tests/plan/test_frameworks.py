"""Commands that only wrap a launcher, and commands that launchcheck does not know at all."""

import pytest

from tests.support.gpus import smi_xml


@pytest.fixture
def job(job):
    for name in ("llamafactory-cli", "tune", "axolotl", "trl", "nsys", "torchrun", "trainer"):
        job.write(f"bin/{name}", "#!/usr/bin/env python3\n", executable=True)
    job.write("gpus.xml", smi_xml(4))
    job.env["PATH"] = f"{job.folder}/bin:/usr/bin:/bin"
    return job


@pytest.mark.parametrize(
    ("command", "launcher", "world_size"),
    [
        ("llamafactory-cli train a.yaml", "torchrun", 4),
        ("env CUDA_VISIBLE_DEVICES=1 llamafactory-cli train a.yaml", "python", 1),
        ("env CUDA_VISIBLE_DEVICES=1 FORCE_TORCHRUN=1 llamafactory-cli train a.yaml", "torchrun", 1),
        ("env NNODES=2 NPROC_PER_NODE=3 MASTER_ADDR=a MASTER_PORT=29500 llamafactory-cli train a.yaml", "torchrun", 6),
        ("tune run --nproc_per_node 2 full_finetune_distributed --config llama3/8B_full", "torchrun", 2),
        ("tune run lora_finetune_single_device --config llama3/8B_lora", "python", 1),
        ("axolotl train a.yml", "accelerate", 4),
        ("axolotl train a.yml --num-processes 2", "accelerate", 2),
        ("axolotl train a.yml --launcher torchrun -- --nproc_per_node=3", "torchrun", 3),
        ("axolotl train a.yml --launcher python", "python", 1),
        ("trl sft --model_name_or_path m --num_processes 2", "accelerate", 2),
        ("trl dpo --nproc_per_node 3 --learning_rate 1e-5", "torchrun", 3),
        (
            "nsys profile -t cuda,nvtx --force-overwrite=true -o trace torchrun --nproc-per-node 2 train.py",
            "torchrun",
            2,
        ),
    ],
)
def test_the_launcher_behind_it(job, command, launcher, world_size):
    plan = job.plan(command, "--inventory gpus.xml").passes().report["plan"]
    assert (plan["launcher"], plan["world_size"]) == (launcher, world_size)


def test_too_many_ranks_behind_it(job):
    job.plan("tune run --nproc_per_node 8 r --config c", "--inventory gpus.xml").only(
        "device-ordinal-out-of-range", "warning"
    )


@pytest.mark.parametrize(
    "command", ["env USE_RAY=1 llamafactory-cli train a", "trl sft --config a.yaml", "axolotl train a --cloud b"]
)
def test_what_the_command_does_not_tell(job, command):
    assert job.plan(command, "--inventory gpus.xml").status == 3


def test_any_other_command_gets_the_checks_of_the_host(job):
    result = job.with_gpus(2).check("trainer --epochs 3")
    assert result.status == 3 and "not the job's packages, ranks or network" in result.findings[0]["message"]
    assert [result.statuses[name] for name in ("devices", "health", "memory")] == ["pass"] * 3


@pytest.mark.parametrize(
    ("gpus", "host", "env", "code"),
    [
        ([{}, {"every_call": 15}], {}, {}, "gpu-hardware-fault"),
        ([{}, {"held_mib": 39000, "holder_pid": 1}], {}, {}, "gpu-busy"),
        ([{}, {}], {}, {"CUDA_VISIBLE_DEVICES": "1,2"}, "device-ordinal-out-of-range"),
        ([{}, {}], {}, {"CUDA_VISIBLE_DEVICES": "7"}, "no-visible-gpu"),
        ([{}, {}], {"nvmlInitWithFlags": 18}, {}, "driver-library-mismatch"),
    ],
)
def test_a_fault_of_the_host_is_named_and_stops_no_such_command(job, gpus, host, env, code):
    done = job.with_gpus(gpus, **host).run("trainer", **env)
    assert done.status == 0 and f"warning[{code}]" in done.stderr, done.stderr
