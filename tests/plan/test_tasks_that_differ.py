"""A shell between the launcher and the program may give each task other arguments, another folder or another program."""

import pytest

from tests.support.evidence import plan_of

PICKS_ITS_GPU = """
    import argparse, torch
    parser = argparse.ArgumentParser()
    parser.add_argument("--gpu", type=int)
    parser.add_argument("--seed", type=int)
    torch.cuda.set_device(parser.parse_args().gpu)
    torch.distributed.init_process_group("nccl")
    torch.distributed.all_reduce(torch.ones(1, device="cuda"))
"""


@pytest.mark.parametrize(
    ("launcher", "local_rank"),
    [("srun -N1 -n2 --gpus-per-node=2", "$SLURM_LOCALID"), ("torchrun --nproc-per-node 2 --no-python", "$LOCAL_RANK")],
)
@pytest.mark.parametrize(
    ("line", "errors"),
    [
        ("python train.py --gpu {}", []),
        ("python train.py --gpu={}", []),
        ("if [ {} = 0 ]; then python train.py --gpu 0; else python train.py --seed 1 --gpu 1; fi", []),
        ("if [ {} = 0 ]; then python train.py --gpu 0; else python other.py --gpu 0; fi", []),
        ("cd task{} && python train.py --gpu 0", []),
        ("python train.py --gpu 0", ["duplicate-gpu"]),
        ("python train.py --gpu=0 --seed={}", ["duplicate-gpu"]),
    ],
)
def test_the_first_task_does_not_stand_for_the_others(job, launcher, local_rank, line, errors):
    job.using("torch").with_gpus(2)
    for name in ("train.py", "other.py", "task0/train.py", "task1/train.py"):
        job.write(name, PICKS_ITS_GPU)
    job.write("rank.sh", line.format(local_rank))
    found = job.plan(f"{launcher} bash rank.sh").findings
    assert [each["code"] for each in found if each["severity"] == "error"] == errors


@pytest.mark.parametrize(
    "command",
    [
        "srun -N2 -n2 bash -c 'torchrun --nnodes 2 --node-rank $SLURM_NODEID a.py --seed 1 --data /d$SLURM_NODEID'",
        "srun -N1000 -n5000 bash -c 'python a.py --seed 1 --data /d$SLURM_PROCID'",
    ],
)
def test_only_the_arguments_that_differ_are_unknown(command):
    assert plan_of(command).program.arguments == ("--seed", "1", "--data", "‹by-task›")


def errors_of(job, command):
    return [each["code"] for each in job.plan(command).findings if each["severity"] == "error"]


@pytest.mark.parametrize(
    ("launcher", "errors"),
    [
        ("deepspeed --num_gpus 2", []),
        ("python -m torch.distributed.launch --nproc_per_node 2", []),
        ("deepspeed --num_gpus 2 --no_local_rank", ["duplicate-gpu"]),
    ],
)
@pytest.mark.parametrize("command", ["./rank.sh", "./train.py"])
def test_a_launcher_gives_the_local_rank_to_any_command(job, launcher, command, errors):
    source = PICKS_ITS_GPU.replace('"--gpu",', '"--local_rank", "--local-rank", dest="gpu", default=0,')
    job.using("launchers").with_gpus(2).write("train.py", "    #!/usr/bin/env python" + source, executable=True)
    job.write("rank.sh", '#!/bin/bash\npython train.py "$@"\n', executable=True)
    assert errors_of(job, f"{launcher} --no_python {command}") == errors


@pytest.mark.parametrize(
    ("name", "errors"), [("MV2_COMM_WORLD_LOCAL_RANK", []), ("PALS_LOCAL_RANKID", []), ("MY_GPU", ["duplicate-gpu"])]
)
def test_a_variable_of_a_launcher_that_is_not_known(job, name, errors):
    job.using("torch").with_gpus(2).write("train.py", PICKS_ITS_GPU)
    job.write("rank.sh", f"python train.py --gpu ${{{name}:-0}}")
    assert errors_of(job, "srun -N1 -n2 --gpus-per-node=2 bash rank.sh") == errors


@pytest.mark.parametrize(("shown", "errors"), [("", []), ("0,1", ["device-ordinal-out-of-range"])])
def test_a_task_that_is_shown_no_gpu(job, shown, errors):
    job.using("torch").with_gpus(2).write(
        "train.py",
        "import os, torch\nif torch.cuda.is_available():\n torch.cuda.set_device(int(os.environ['SLURM_LOCALID']))",
    )
    job.write("rank.sh", f"if [ $SLURM_LOCALID = 2 ]; then export CUDA_VISIBLE_DEVICES={shown}; fi\npython train.py")
    assert errors_of(job, "srun -N1 -n3 --gpus-per-node=2 bash rank.sh") == errors
