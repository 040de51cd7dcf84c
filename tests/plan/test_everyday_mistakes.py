"""Arguments, sizes, config files and batch scripts, under `plan`. Each fix is applied, and must remove its finding."""

import json
import re
import socket

import pytest

from tests.support.gpus import smi_xml

RUN = "torchrun --standalone --nproc-per-node"
BY_RANK = "import os, torch\ntorch.cuda.set_device(int(os.environ['LOCAL_RANK']))\n"
PARSES = """
    import argparse
    class Split(argparse.Action):
        def __call__(self, parser, namespace, values, flag): pass
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--mode", choices=["fit", "test"])
    {}
    parser.parse_args()
"""
OWN_DATACLASSES = """
    from dataclasses import dataclass, field
    import transformers
    @dataclass
    class Own({}):
        warm_steps: int = field(default=0, metadata={{"aliases": ["--ws"]}})
        shuffle: bool = True
    transformers.HfArgumentParser(Own).parse_args_into_dataclasses()
"""


@pytest.fixture
def job(job):
    for name in ("torchrun", "deepspeed", "accelerate", "srun", "sbatch", "python"):
        job.write(f"bin/{name}", "#!/usr/bin/env python3\n", executable=True)
    job.write("gpus.xml", smi_xml(8))
    job.write("train.py", BY_RANK)
    job.env["PATH"] = f"{job.folder}/bin:/usr/bin:/bin"
    return job


def plan(job, command, **env):
    return job.plan(command, "--inventory gpus.xml", **env)


def script(job, text, starter="bash", arguments=""):
    job.write("job.sh", f"#!/bin/bash\n{text}\n")
    return plan(job, f"{starter} job.sh {arguments}")


@pytest.mark.parametrize(
    ("more", "arguments", "words"),
    [
        ("", "--seed $RANDOM --epochs 3", None),
        ("", "--seed $RANDOM --mode $(cat mode)", None),
        ("", "--seed $RANDOM --epochs three", "invalid int value: 'three'"),
        ("", "--seed $RANDOM --epohcs 3", "write --epochs for --epohcs"),
        ("", "--mode fti", "invalid choice"),
        ("parser.add_argument('--rate', required=True)", "--seed $RANDOM", "required: --rate"),
        ("parser.add_argument('--rate', required=True)", "$(more-flags)", None),
        ("parser.add_argument('--list', action=Split)", "--list a b", None),
        ("parser.add_argument('--list', action=Split)", "--list a --sede 1", "write --seed for --sede"),
    ],
)
def test_one_unknown_value_leaves_the_other_arguments_checked(job, more, arguments, words):
    job.write("train.py", PARSES.format(more))
    result = script(job, f"{RUN} 1 train.py {arguments}")
    refusals = [each["message"] + each["fix"] for each in result.findings if each["code"] == "bad-argument"]
    assert len(refusals) == bool(words) and all(words in each for each in refusals), refusals


@pytest.mark.parametrize(
    ("base", "arguments", "fixed"),
    [
        ("", "--wram_steps 5", "--warm_steps 5"),
        ("", "--ws 5 --no_shuffle --warm-steps 1", None),
        ("transformers.TrainingArguments", "--bf16 --learing_rate=1", "--bf16 --learning_rate=1"),
        ("transformers.TrainingArguments", "--a_flag_of_a_later_release 1", None),
    ],
)
def test_dataclasses_where_transformers_cannot_be_asked(job, base, arguments, fixed):
    job.write("train.py", OWN_DATACLASSES.format(base))
    result = plan(job, f"python train.py {arguments}")
    if fixed:
        assert result.only("bad-argument", "warning")["fix"] == f"python train.py {fixed}"
    plan(job, f"python train.py {fixed or arguments}").passes()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--tensor-model-parallel-size 8 --pipeline-model-parallel-size 16", "their product, 128,"),
        ("--tensor-model-parallel-size 8 --num-attention-heads 12", "12 attention heads"),
        ("--tensor-model-parallel-size 4 --group-query-attention --num-query-groups 6", "6 query groups"),
        ("--pipeline-model-parallel-size 8 --num-layers 12 --micro-batch-size 4 --global-batch-size 4", "12 layers"),
        ("--context-parallel-size 4 --seq-length 1028", "sequence length"),
        ("--tensor-model-parallel-size 1 --expert-model-parallel-size 4 --num-experts 6", "6 experts"),
        ("--tensor-model-parallel-size 2 --micro-batch-size 4 --global-batch-size 24", "4 × 4 data parallel"),
        ("--parallelism.tensor_parallel_degree 3", "does not divide the job's 8 ranks"),
        ("--parallelism.tensor_parallel_degree=2 --parallelism.data_parallel_shard_degree=2", "is not the job's 8"),
    ],
)
def test_sizes_that_do_not_fit_and_the_fix(job, arguments, words):
    found = plan(job, f"{RUN} 8 train.py {arguments}").only("parallel-config", "warning")
    assert words in found["message"]
    assert plan(job, f"{RUN} 8 train.py {arguments} {found['fix']}").passes().statuses["sizes"] == "pass"


@pytest.mark.parametrize(
    "command",
    [
        f"{RUN} 8 train.py --pipeline-model-parallel-size 8 --num-layers 12 --decoder-first-pipeline-num-layers 5",
        f"{RUN} 8 train.py rollout.tensor_model_parallel_size=16",
        "python train.py --tensor-model-parallel-size 8",
        f"{RUN} 8 train.py --deepspeed_config zero.json --model-parallel-size 2",
    ],
)
def test_sizes_that_mean_something_else(job, command):
    job.write("train.py", "print()")
    job.write("zero.json", '{"train_batch_size": 4}')
    plan(job, command).passes()


@pytest.mark.parametrize(
    ("sizes", "arguments"),
    [
        ({"train_batch_size": 64, "train_micro_batch_size_per_gpu": 16, "gradient_accumulation_steps": 1}, ""),
        ({"train_batch_size": 20, "train_micro_batch_size_per_gpu": "auto"}, ""),
        ({"train_micro_batch_size_per_gpu": 2}, "--per_device_train_batch_size 4"),
    ],
)
def test_deepspeeds_batch_sizes_and_the_fix(job, sizes, arguments):
    job.write("zero.json", "\ufeff" + json.dumps(sizes))
    command = f"deepspeed --num_gpus 8 train.py --deepspeed zero.json {arguments}"
    key, value = re.fullmatch(
        r"(\w+): (\d+) in zero.json", plan(job, command).only("parallel-config", "warning")["fix"]
    ).groups()
    job.write("zero.json", json.dumps(sizes | {key: int(value)}))
    plan(job, command).passes()


def test_a_mesh_and_the_fix(job):
    source = "from torch.distributed.device_mesh import init_device_mesh\ninit_device_mesh('cuda', {})\n"
    job.write("train.py", source.format((4, 4)))
    job.write(
        "train.py", source.format(plan(job, f"{RUN} 8 train.py").only("parallel-config")["fix"].partition("shape ")[2])
    )
    plan(job, f"{RUN} 8 train.py").passes()


@pytest.mark.parametrize(
    ("arguments", "text", "code", "words"),
    [
        ("--deepspeed absent.json", "", "data-path-missing", "absent.json does not exist"),
        ("--deepspeed a.json", '{\n"bf16": {},\n}', "bad-argument", "a.json, line 3"),
        ("--deepspeed_config a.json", '{\n"bf16": {},\n}', None, ""),  # DeepSpeed reads Hjson
        ("--deepspeed_config a.json", '{\n"bf16": {\n}', "bad-argument", "a.json, line 3"),
        ("a.yaml", "a: 1\r\n b: 2\r\n", "bad-argument", "a.yaml, line 2"),
        ("--config a.yaml", "deepspeed: absent.json", "data-path-missing", "deepspeed: absent.json in a.yaml"),
        ("--config a.yaml", "a: &a [*a]\nb: !own 1", None, ""),
        ("--job.config_file a.toml", "[a]\nb = \n", "bad-argument", "a.toml, line 2"),
        ("--job.config_file a.toml", "[parallelism]\ntensor_parallel_degree = 4", "parallel-config", "in a.toml"),
    ],
)
def test_a_config_file(job, arguments, text, code, words):
    for name in ("a.json", "a.yaml", "a.toml"):
        job.write(name, text)
    result = plan(job, f"{RUN} 2 train.py {arguments}")
    assert words in result.only(code, "warning")["message"] if code else result.passes()


@pytest.mark.parametrize(
    ("source", "arguments", "folder"),
    [
        ("", "--model_name_or_path org/model", "hub/models--org--model"),
        ("import transformers\ntransformers.AutoModel.from_pretrained('gpt2')", "", "hub/models--gpt2"),
        ("import datasets\ndatasets.load_dataset('org/SomeRows')", "", "datasets/org___some_rows"),
    ],
)
def test_what_an_offline_job_will_not_find(job, source, arguments, folder):
    job.write("train.py", source)
    command = f"python train.py {arguments}"
    plan(job, command).passes()
    assert "HF_HUB_OFFLINE=1" in plan(job, command, HF_HUB_OFFLINE="1").only("model-not-cached", "warning")["message"]
    job.write(f"cache/huggingface/{folder}/refs/main", "")
    plan(job, command, HF_HUB_OFFLINE="1").passes()


@pytest.mark.parametrize(
    ("lines", "severity", "words"),
    [
        ("#SBATCH --output=logs/%j.out\nmkdir -p logs", "warning", "--output=logs/%j.out does not exist"),
        ("#SBATCH -o home/%j.out", None, ""),
        ("set -eu\necho $DATA_DIR", "warning", "line 3: DATA_DIR is not set"),
        ('set -euo pipefail\nname="$1"', "error", "line 3: $1 is not given"),
        (': "${DATA_DIR:?}"', "warning", "DATA_DIR is not set"),
        (
            "set -u\necho ${A:-a} ${B+b} $SLURM_ARRAY_TASK_ID $HOME $@\n[[ -n ${C:-} && $C == c ]]\nset +u\necho $D",
            None,
            "",
        ),
        ("(set -u)\necho $A\nset -u\nif hostname -f | grep a; then echo $B; fi", None, ""),
        ("source conf/site.sh", "warning", "conf/site.sh, which it sources, does not exist"),
        ("[ -f site.sh ] && . ./site.sh", None, ""),
    ],
)
def test_a_batch_script_that_dies_in_its_first_second(job, lines, severity, words):
    found = [
        each for each in script(job, f"{lines}\n{RUN} 1 train.py", "sbatch").findings if each["code"] == "script-failed"
    ]
    assert [each["severity"] for each in found] == [severity] * bool(severity) and all(
        words in each["message"] for each in found
    )


@pytest.mark.parametrize(("release", "codes"), [("22.05.8", ["script-failed"]), ("23.02.0", [])])
def test_a_newer_slurm_makes_the_logs_folder(job, release, codes):
    job.write("bin/sbatch", f"#!/bin/sh\necho slurm {release}\n", executable=True)
    job.write("job.sh", "#!/bin/bash\n#SBATCH -o logs/a\npython3 other.py\n")
    job.write("other.py", "print()")
    assert [each["code"] for each in job.check("sbatch job.sh").findings] == codes


@pytest.mark.parametrize(
    ("starter", "lines", "arguments", "ranks"),
    [
        ("bash", "n=$(nvidia-smi -L | wc -l)", "", 8),
        ("sbatch", "#SBATCH --gres=gpu:4\nn=$(nvidia-smi --list-gpus | wc -l)", "", 4),
        ("bash", 'export CUDA_VISIBLE_DEVICES=$(seq -s, 0 2)\nn=$(python -c "import torch; print(torch.cuda.device_count())")', "", 3),
        ("bash", "export CUDA_VISIBLE_DEVICES=1,2\nn=$(echo $CUDA_VISIBLE_DEVICES | awk -F, '{print NF}')", "", 2),
        ("sbatch", 'while getopts "vn:g:" o; do case $o in n) n=$OPTARG;; esac; done; shift $((OPTIND - 1)); n=$(expr $n \\* $1)', "-v -g1 -n 2 3", 6),
        ("sbatch", "#SBATCH --gres=gpu:8 --tier=low\nn=2\nif [ -d home ]; then n=5; fi", "", 5),
    ],
)  # fmt: skip
def test_the_values_decide_the_launch(job, starter, lines, arguments, ranks):
    assert script(job, f"{lines}\n{RUN} $n train.py", starter, arguments).passes().report["plan"]["world_size"] == ranks


def test_what_rests_on_an_assumption_is_a_warning(job):
    result = script(job, f"#SBATCH --gres=gpu:2\nn=2\nif [ -d home ]; then n=5; fi\n{RUN} $n train.py", "sbatch")
    assert "assumed that the job finds home" in result.only("device-ordinal-out-of-range", "warning")["message"]
    assert script(job, f"#SBATCH --ntask-per-node=2\n{RUN} 1 train.py", "sbatch").status == 3


@pytest.mark.parametrize(
    ("nodes", "launch", "severity"),
    [
        (2, "srun -N1 -n1 -r0 torchrun --nnodes 2 --node-rank 0 --master-addr a", "warning"),
        (2, "srun -N1 -n1 -r1 torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint a:1", "warning"),
        (4, "srun -N2 torchrun --nnodes 4 --rdzv-backend c10d --rdzv-endpoint a:1", "warning"),
        (1, "srun torchrun --nnodes 2 --node-rank 0 --master-addr a", "warning"),
        (1, "srun torchrun --nnodes 2 --node-rank 1", "warning"),
        (1, "srun torchrun --nnodes 2", "error"),
        (3, "srun -N2 torchrun --nnodes 4 --rdzv-backend c10d --rdzv-endpoint a:1", "error"),
    ],
)
def test_a_step_that_may_be_one_part_of_a_job(job, nodes, launch, severity):
    script(job, f"#SBATCH -N{nodes} --gres=gpu:1\n{launch} train.py", "sbatch").only("not-enough-slots", severity)


def test_a_heterogeneous_job_has_hosts_for_other_steps(job):
    job.write("train.py", "print()\n")
    command = "srun torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint a:1 train.py"
    slurm = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": socket.gethostname(), "SLURM_JOB_NUM_NODES_HET_GROUP_0": "1"}
    job.plan(command, **slurm).only("not-enough-slots", "error")
    job.plan(command, **slurm, SLURM_JOB_NUM_NODES_HET_GROUP_1="1").only("not-enough-slots", "warning")


@pytest.mark.parametrize(
    ("header", "options", "errors"),
    [
        ("-N1 -n2", "--nproc-per-node 2 --master-port $((29500 + SLURM_PROCID))", []),
        ("-N1 -n2", "--nproc-per-node 2 --master-port $(shuf -i 20000-30000 -n 1)", []),
        ("-N1 -n2", "--nproc-per-node 2 --master-port 0", []),
        ("-N1 -n2", "--nproc-per-node 2 --master-port 29500", ["duplicate-gpu"]),
        ("-N4", "--nnodes 2 --node-rank $((SLURM_NODEID % 2)) --master-addr a$((SLURM_NODEID / 2))", []),
        ("-N4", "--nnodes 2 --node-rank $((SLURM_NODEID % 2)) --master-addr a", ["duplicate-node-rank"]),
    ],
)
def test_tasks_that_meet_in_different_places_are_separate_jobs(job, header, options, errors):
    text = f"#SBATCH {header} --gres=gpu:2\nsrun bash -c 'torchrun {options} train.py'"
    findings = script(job, text, "sbatch").findings
    assert [each["code"] for each in findings if each["severity"] == "error"] == errors


@pytest.mark.parametrize(
    ("header", "program", "severity"),
    [
        ("-N1", "src/late.py", "error"),
        ("--dependency=afterok:7", "src/late.py", "warning"),
        ("--hold", "src/late.py", "warning"),
        ("--begin=now+1hour", "src/late.py", "warning"),
        ("-N1", "/only/on/nodes/train.py", "warning"),
        ("-N1", "/dev/shm/train.py", "warning"),
        ("-N1", "/usr/bin/trian.py", "error"),
    ],
)
def test_a_program_that_the_submitting_host_does_not_have(job, header, program, severity):
    job.write("bin/sbatch", "exit 1", executable=True)
    job.write("job.sh", f"#!/bin/bash\n#SBATCH {header}\nsrun python {program}\n")
    job.check("sbatch job.sh", PATH=str(job.folder / "bin")).only("program-not-found", severity)


def test_sbatchs_variables_beat_the_script_and_lose_to_the_command(job):
    text = f"#SBATCH -N1 --gpus-per-node=1\n{RUN} 2 train.py"
    script(job, text, "sbatch").only("device-ordinal-out-of-range")
    script(job, text, "env SBATCH_GPUS_PER_NODE=2 sbatch").passes()
    script(job, text, "env SBATCH_GPUS_PER_NODE=2 sbatch --gpus-per-node=1").only("device-ordinal-out-of-range")


def test_a_table_of_programs_is_no_missing_command(job):
    job.write("table.conf", "0 python train.py\n")
    found = script(job, "#SBATCH -n1\nsrun --multi-prog table.conf", "sbatch").findings
    assert [each["code"] for each in found] == ["check-incomplete"]


ACCELERATE = "accelerate launch --multi_gpu --main_process_ip a --rdzv_backend c10d"


@pytest.mark.parametrize(
    ("header", "launch", "wrong", "code"),
    [
        ("-N2 --gres=gpu:4", f"srun {ACCELERATE} {{}}", "--num_machines 4 --num_processes 16", "not-enough-slots"),
        ("-N2 --gres=gpu:4", f"srun {ACCELERATE} --num_machines 2 {{}}", "--num_processes 16", "device-ordinal-out-of-range"),
        ("-N2 --gres=gpu:4", "srun accelerate launch --multi_gpu --main_process_ip a --num_machines 2 --num_processes 8 {}", "", "duplicate-node-rank"),
        ("-N2 --gres=gpu:4", "srun torchrun --rdzv-backend c10d --rdzv-endpoint a:1 {}", "--nnodes 3", "not-enough-slots"),
        ("-N1 --gres=gpu:8", "torchrun --standalone {}", "--nproc-per-node=16", "device-ordinal-out-of-range"),
        ("-N1 --gres=gpu:8", "deepspeed {}", "--num_gpus 16", "device-ordinal-out-of-range"),
    ],
)  # fmt: skip
def test_a_fix_speaks_the_users_launcher_and_works(job, header, launch, wrong, code):
    def submitted(flags):
        return script(job, f"#SBATCH {header}\n{launch.format(flags)} train.py", "sbatch")

    fix = submitted(wrong).only(code)["fix"]
    assert "--gpus-per-node=16" not in fix
    submitted(re.search(r"--[^,\n]*", fix)[0]).passes()


@pytest.mark.parametrize(
    "lines",
    ["cat <<END\n$1\nEND", '( : "${1:?}" ) || echo none', "echo $TMPDIR $MACHTYPE", "exec {fd}>/dev/null; echo $fd"],
)
def test_lines_that_a_batch_script_survives(job, lines):
    job.write("job.sh", f"#!/bin/bash\nset -u\n{lines}\npython train.py\n")
    result = job.plan("sbatch job.sh")
    assert (result.findings, result.report["plan"]["world_size"]) == ([], 1)


def test_the_fix_mends_every_flag_and_then_a_choice(job):
    flags = "parser.add_argument('--batch_size'); parser.add_argument('--epochs'); parser.add_argument('--opt', choices=['adamw'])"
    job.write("train.py", f"import argparse\nparser = argparse.ArgumentParser()\n{flags}\nparser.parse_args()\n")
    for wrong in ("--batch-size 1 --epohcs 2", "--opt adamW"):
        job.plan(job.plan(f"python train.py {wrong}").only("bad-argument", "warning")["fix"]).passes()


@pytest.mark.parametrize(
    ("group", "is_the_launchers"),
    [
        ("'gloo'", True),
        ("'gloo', world_size=int(os.environ['WORLD_SIZE'])", True),
        ("'fake', rank=0, world_size=8", False),
        ("'gloo', 'tcp://other:1', None, 8", False),
    ],
)
def test_a_mesh_is_judged_only_in_a_group_of_the_launchers_ranks(job, group, is_the_launchers):
    head = "import os, torch.distributed as dist\n"
    job.write("train.py", f"{head}dist.init_process_group({group})\ndist.init_device_mesh('cpu', (2, 4))\n")
    codes = {each["code"] for each in plan(job, f"{RUN} 2 train.py").findings}
    assert ("parallel-config" in codes) == is_the_launchers


@pytest.mark.parametrize(
    "script",
    [
        "declare -i N; N=2*1",
        "declare -i N=1; N+=1",
        "typeset -i N; export N=1+1",
    ],
)
def test_what_bash_calculates_for_an_integer_gives_no_error(job, script):
    job.write("train.py", BY_RANK)
    job.write("job.sh", f"{script}\n{RUN} $N train.py\n")
    assert not [each for each in plan(job, "bash job.sh").findings if each["severity"] == "error"]


@pytest.mark.parametrize(
    ("more", "severity"),
    [
        ("", "error"),
        ("--node-rank 0 --master-addr 127.0.0.1", "warning"),
        ("--master-addr other", "warning"),
        ("--rdzv-backend c10d --rdzv-endpoint localhost:29400", "warning"),
    ],
)
def test_a_torchruns_peers_may_share_its_host_or_be_in_another_job(job, more, severity):
    job.write("train.py", "print()\n")
    slurm = {"SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "1", "SLURM_JOB_NODELIST": socket.gethostname()}
    job.plan(f"torchrun --nnodes 2 {more} train.py", **slurm).only("not-enough-slots", severity)


@pytest.mark.parametrize(
    ("launch", "severities"),
    [
        ("srun torchrun --nnodes 2", {"error"}),
        ("srun torchrun --nnodes 2:4", {"warning"}),
        ("torchrun --nnodes 2", {"warning"}),
    ],
)
def test_a_batch_job_that_may_be_one_of_several(job, launch, severities):
    text = f"#SBATCH -N1 --gres=gpu:1\n{launch} --rdzv-backend c10d --rdzv-endpoint a:1 train.py"
    assert {each["severity"] for each in script(job, text, "sbatch").findings} == severities
