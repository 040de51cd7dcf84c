"""Working batch jobs that share their GPUs, hide them, or take others than they ask Slurm for."""

import pytest

from tests.support.batch import found, ready_for_static_checks
from tests.support.evidence import plan_of


@pytest.fixture
def job(job):
    return ready_for_static_checks(job)


def test_a_kind_of_gpu_that_is_asked_for_twice():
    assert plan_of("srun --gres=gpu:1,gpu:2 python train.py").gpus_per_host == 2
    assert plan_of("srun --gres=gpu:a100:1,gpu:v100:2 python train.py").gpus_per_host == 3


@pytest.mark.parametrize(
    ("launch", "severity"),
    [
        ("srun python nccl.py", "error"),
        ("srun env WORLD_SIZE=2 python nccl.py", "error"),
        ("srun env WORLD_SIZE=1 python nccl.py", "warning"),
        ("srun torchrun --standalone --nproc-per-node 1 nccl.py", "warning"),
    ],
)
def test_tasks_that_each_make_a_group_of_their_own_may_share_a_gpu(job, launch, severity):
    job.write("nccl.py", "import torch\ntorch.distributed.init_process_group('nccl')\ntorch.ones(1).cuda()")
    assert set(found(job, f"#SBATCH -N1 -n2 --gres=gpu:1\n{launch}").values()) == {severity}


@pytest.mark.parametrize("call", ["accelerate.Accelerator()", "transformers.TrainingArguments('out')"])
@pytest.mark.parametrize(
    ("variables", "severity"), [("", "warning"), ("LOCAL_RANK=-1", "warning"), ("LOCAL_RANK=$SLURM_LOCALID", "error")]
)
def test_accelerate_makes_no_group_without_a_local_rank(job, call, variables, severity):
    job.write("seed.py", f"import accelerate, transformers\n{call}")
    lines = f"#SBATCH -N1 -n2 --gres=gpu:1\nsrun bash -c '{variables} python seed.py'"
    assert found(job, lines) == {"device-ordinal-out-of-range": severity}


@pytest.mark.parametrize(
    ("source", "severity"),
    [
        ("torch.ones(1).to('cuda' if torch.cuda.is_available() else 'cpu')", "warning"),
        ("accelerate.Accelerator()", "warning"),
        ("torch.ones(1).cuda()", "error"),
    ],
)
def test_a_batch_script_that_hides_its_gpus_from_a_step(job, source, severity):
    job.write("step.py", f"import accelerate, torch\n{source}")
    lines = "#SBATCH --gres=gpu:1\nCUDA_VISIBLE_DEVICES= torchrun --standalone --nproc-per-node 2 step.py"
    assert found(job, lines) == {"no-visible-gpu": severity}


@pytest.mark.parametrize(
    ("launch", "source", "is_stopped"),
    [
        ("torchrun --standalone --nproc-per-node 2", "accelerate.PartialState()", False),
        ("torchrun --standalone --nproc-per-node 2", "accelerate.Accelerator()", True),
        ("horovodrun -np 2 python", "hvd.init(half)\ntorch.cuda.set_device(hvd.local_rank())", False),
        ("horovodrun -np 2 python", "hvd.init()\ntorch.cuda.set_device(hvd.local_rank())", True),
    ],
)
def test_more_ranks_than_gpus_that_need_no_gpu_each(job, launch, source, is_stopped):
    job.write("step.py", f"import accelerate, torch, horovod.torch as hvd\nhalf = [0]\n{source}")
    assert ("error" in found(job, f"#SBATCH --gres=gpu:1\n{launch} step.py").values()) == is_stopped


@pytest.mark.parametrize(
    ("line", "source", "is_stopped"),
    [
        ("", "torch.ones(1).cuda(1)", True),
        ("unset CUDA_VISIBLE_DEVICES", "torch.ones(1).cuda(1)", False),
        ("export CUDA_VISIBLE_DEVICES=1", "torch.ones(1).cuda()", False),
        ("export CUDA_VISIBLE_DEVICES=1", "torch.ones(1).cuda(1)", False),
        ("", "os.environ['CUDA_VISIBLE_DEVICES'] = '1'\ntorch.ones(1).cuda()", False),
    ],
)
def test_a_program_that_reaches_past_the_jobs_share_of_gpus(job, line, source, is_stopped):
    job.write("step.py", f"import os, torch\n{source}")
    severities = set(found(job, f"#SBATCH --gres=gpu:1\n{line}\npython step.py").values())
    assert severities == {"error" if is_stopped else "warning"}


@pytest.mark.parametrize(
    ("line", "severity"),
    [("", "error"), ("export CUDA_VISIBLE_DEVICES=0,1", "warning"), ("unset CUDA_VISIBLE_DEVICES", "warning")],
)
def test_a_script_that_names_more_gpus_than_it_asks_for(job, line, severity):
    job.write("ranks.py", "import os, torch\ntorch.cuda.set_device(int(os.environ['LOCAL_RANK']))")
    lines = f"#SBATCH --gres=gpu:1\n{line}\ntorchrun --standalone --nproc-per-node 2 ranks.py"
    assert found(job, lines) == {"device-ordinal-out-of-range": severity}
