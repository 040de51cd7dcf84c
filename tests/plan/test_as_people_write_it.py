import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launchcheck.model.errors import InputError
from launchcheck.plan.slurm.allocation import expand_hosts
from tests.support.evidence import plan_of
from tests.support.gpus import smi_xml
from tests.support.needs import ROOT

TORCHRUN = "torchrun --nnodes 2 --nproc-per-node 2"
HEADER = (
    "#!/bin/bash\n#SBATCH --nodes=2\n#SBATCH --ntasks-per-node 1  # one torchrun a host\n#SBATCH --gres=gpu:a100:2\n"
)
MASTER = 'module load cuda\nmaster=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)\n'


@pytest.mark.parametrize(
    ("command", "launcher", "world_size"),
    [
        ("nice -19 stdbuf -oL torchrun --nproc-per-node 2 train.py", "torchrun", 2),
        ("nohup nice -n 5 /usr/bin/time -v env -u A B=1 torchrun --nproc-per-node 2 train.py", "torchrun", 2),
        ("conda run -n ml --no-capture-output horovodrun -np 3 python train.py", "horovodrun", 3),
        ("uv run --frozen train.py", "python", 1),
        ("apptainer exec --nv -B /data image.sif torchrun --nproc-per-node 4 /app/train.py", "torchrun", 4),
        ("docker run --rm -it --gpus all image deepspeed --num_gpus 2 train.py", "deepspeed", 2),
        ("srun -N2 --ntasks-per-node=4 -c8 python train.py --task x", "srun", 8),
        (
            "srun -N2 torchrun --nnodes 2 --nproc-per-node 8 --rdzv-backend c10d --rdzv-endpoint a:1 train.py",
            "torchrun",
            16,
        ),
        ("srun torchrun --nnodes 3 --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint a:1 train.py", "torchrun", 6),
        ("torchrun --nnodes 1:4 --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint a train.py", "torchrun", None),
        (
            "accelerate launch --multi_gpu --num_machines 2 --num_processes 9 --fsdp_version 2 --main_process_ip a train.py",
            "accelerate",
            8,
        ),
        (
            """bash -ec 'N=${GPUS:-3}; A=(--nproc-per-node "$((N * 2))"); cd /x && torchrun "${A[@]}" "$@" | tee log' sh train.py""",
            "torchrun",
            6,
        ),
    ],
)
def test_launcher_and_size(command, launcher, world_size):
    plan = plan_of(command)
    assert (plan.launcher, plan.world_size, plan.not_understood, plan.mistakes) == (launcher, world_size, (), ())


def test_uv_installs_nothing_for_the_probe():
    assert plan_of("uv run python train.py").wrappers == ("uv", "run", "--no-sync")


@pytest.mark.parametrize(
    "command",
    [
        "apptainer exec x.sif python /app/absent.py",
        "docker run x torchrun --nproc-per-node 4 absent.py",
        "srun --container-image=x python absent.py",
    ],
)
def test_a_container_is_never_judged_from_outside(job, command):
    for name in ("apptainer", "docker", "srun"):
        job.write(f"bin/{name}", "exit 1", executable=True)
    result = job.with_gpus(1).check(command, PATH=str(job.folder / "bin"))
    assert (result.status, [finding["code"] for finding in result.findings], result.statuses["imports"]) == (
        3,
        ["check-incomplete"],
        "skipped",
    )


@pytest.mark.parametrize(
    ("header", "line", "code"),
    [
        (HEADER, f"srun {TORCHRUN} --node-rank $SLURM_NODEID --master-addr $master train.py", "duplicate-node-rank"),
        (
            HEADER,
            f"srun {TORCHRUN} --node-rank $SLURM_NODEID --rdzv-backend c10d --rdzv-endpoint $master:29500 train.py",
            None,
        ),
        (
            HEADER,
            f"export master\nsrun bash -c '{TORCHRUN} --node-rank $SLURM_NODEID --master-addr $master train.py'",
            None,
        ),
        (HEADER, f'srun bash -c "{TORCHRUN} --node-rank \\$SLURM_PROCID --master-addr $master train.py"', None),
        (
            HEADER,
            f"srun bash -c '{TORCHRUN} --node-rank $SLURM_NODEID --master-addr localhost train.py'",
            "rendezvous-timeout",
        ),
        (HEADER, "srun torchrun --nnodes 4 --rdzv-backend c10d --rdzv-endpoint $master train.py", "not-enough-slots"),
        (HEADER, f"{TORCHRUN} --rdzv-backend c10d --rdzv-endpoint $master train.py", "rendezvous-timeout"),
        (
            HEADER.replace("node 1", "node 2"),
            f"srun {TORCHRUN} --rdzv-backend c10d --rdzv-endpoint $master train.py",
            "duplicate-gpu",
        ),
        (
            HEADER,
            "srun torchrun --nnodes $SLURM_NNODES --nproc-per-node 4 --rdzv-backend c10d --rdzv-endpoint $master train.py",
            "device-ordinal-out-of-range",
        ),
        (
            HEADER,
            "srun launchcheck torchrun --nnodes 2 --nproc-per-node gpu --rdzv-backend c10d --rdzv-endpoint $master train.py",
            None,
        ),
        (HEADER.replace("node 1", "node 3"), "srun python train.py", "device-ordinal-out-of-range"),
        (HEADER.replace("node 1", "node 2"), "mpirun -np $SLURM_NTASKS python train.py", None),
        (HEADER, "srun -N4 -n4 python train.py", "not-enough-slots"),
        (HEADER, "srun python trian.py", "program-not-found"),
        (HEADER.replace("\n", "\r\n"), "srun python train.py", "launcher-failed"),
    ],
)
def test_a_batch_script_before_it_is_submitted(job, header, line, code):
    job.write("bin/sbatch", "exit 1", executable=True)
    (job.folder / "job.sh").write_bytes((header + MASTER + line + "\ntouch ran\n").encode())
    result = job.check("sbatch job.sh", PATH=str(job.folder / "bin"))
    assert result.only(code) if code else result.passes()
    assert not (job.folder / "ran").exists()


def test_a_batch_script_against_an_inventory(job):
    job.write("job.sh", HEADER + "srun python train.py\n")
    job.write("one.xml", smi_xml(1))
    job.plan("sbatch job.sh", "--inventory one.xml").only("not-enough-slots")
    job.plan("sbatch --gres=gpu:1 job.sh", "--inventory one.xml").passes()


@pytest.mark.parametrize(
    "line",
    [
        "torchrun --nproc-per-node $(site-gpus | wc -l) train.py",
        "for n in $(cat sizes); do torchrun --nproc-per-node $n train.py; done",
    ],
)
def test_what_cannot_be_evaluated_is_skipped(job, line):
    job.write("job.sh", HEADER + line)
    result = job.plan("sbatch job.sh")
    assert (result.report["verdict"], result.statuses["command"] in ("skipped", "warn")) == ("inconclusive", True)
    assert "line 5 of job.sh" in result.findings[0]["fix"]


def test_an_option_in_the_wrong_place(job):
    job.plan("torchrun train.py --nproc_per_node=4").only("misplaced-option", "warning")
    job.write("train.py", "parser.add_argument('--nproc_per_node')")
    job.plan("torchrun train.py --nproc_per_node=4").passes()
    job.write("job.sh", "#!/bin/bash\necho hello\n#SBATCH --gpus=2\npython train.py\n")
    assert "line 3" in job.plan("sbatch job.sh").only("misplaced-option", "warning")["message"]


@pytest.mark.parametrize(
    ("command", "text", "line"),
    [
        ("horovodrun -np 1 --hostfile hosts python", "a slots=1\n\nb slots=1\n", 2),
        ("horovodrun -np 1 --hostfile hosts python", "\ufeffa slots=1\n", 1),
        ("horovodrun -np 1 --hostfile hosts python", "a:1\n", 1),
        ("mpirun -np 1 --hostfile hosts python", "a\n-oProxyCommand=x slots=1\n", 2),
        ("mpirun -np 1 --hostfile hosts python", "# c\r\na slots=1\r\n", 2),
        ("mpirun -n 1 -f hosts python", "a:1\nb slots=2\n", 2),
        ("deepspeed --hostfile hosts", "a slots=1\r\n# c\r\nb:2\r\n", 3),
        ("deepspeed --hostfile hosts", "a;reboot slots=1\n", 1),
    ],
)
def test_the_line_where_the_launcher_would_choke(job, command, text, line):
    (job.folder / "hosts").write_bytes(text.encode())
    assert f"hosts, line {line}" in plan_of(f"{command} train.py", cwd=job.folder).mistakes[0].message


@pytest.mark.parametrize(
    "command",
    [
        "srun -N 2000 --ntasks-per-node 2000 a",
        "srun -w n[1-99999999999] a",
        "torchrun --nnodes 9999 --nproc-per-node 9999 a",
        "deepspeed --num_gpus 9999999 a",
    ],
)
def test_a_plan_past_the_limit_is_refused(command):
    with pytest.raises(InputError, match="at most 1,000,000"):
        plan_of(command)


def test_slurm_host_lists():
    assert expand_hosts("gpu[08-10,3],login,r[1-2]n[1]") == ["gpu08", "gpu09", "gpu10", "gpu3", "login", "r1n1", "r2n1"]


@pytest.mark.parametrize("hostlist", ["gpu[1-2", "gpu[1,2", "a],b", "[0[,]0", "a,g[1[2]]"])
def test_no_host_is_made_up_from_broken_brackets(hostlist):
    assert expand_hosts(hostlist) == []


SHELL = [
    "srun",
    "torchrun",
    "python",
    "deepspeed",
    "accelerate",
    "launch",
    "mpirun",
    "env",
    "bash",
    "-c",
    "-n2",
    "-N",
    "--nnodes=2",
    "--include",
    "export",
    "A=2",
    "$A",
    "${A:-1}",
    "$((",
    "))",
    "$(",
    '"',
    "'",
    ";",
    "&&",
    "|",
    "\n",
    "cd",
    "shift",
    "source",
    "if",
    "then",
    "fi",
    "a.py",
]


@given(st.lists(st.sampled_from(SHELL), max_size=12))
def test_any_script_gives_a_plan(words):
    plan = plan_of(f"bash -c {shlex.quote(' '.join(words))}")
    assert [rank.rank for rank in plan.ranks] == list(range(len(plan.ranks)))


def test_the_shipped_batch_script(job):
    assert job.plan(f"sbatch {ROOT}/launchers/one-host.sbatch train.py").passes().report["plan"]["world_size"] == 2


def test_an_interactive_shell_is_no_task_of_several():
    task = {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_STEP_NUM_TASKS": "4"}
    assert [plan_of("python train.py", task | more).task_of for more in ({}, {"SLURM_PTY_PORT": "1"})] == ["srun", None]


C10D = "--rdzv-backend c10d --rdzv-endpoint"
WRITE_HOSTS = "scontrol show hostnames | sed 's/$/ slots=2/' > hosts\n"


@pytest.mark.parametrize(
    ("body", "verdict", "first_code"),
    [
        (
            ': ${N:=2}\n: "${M:=$(hostname)}"\nsrun torchrun --nnodes 2 --nproc-per-node=$N ' + C10D + " $M train.py",
            "pass",
            None,
        ),
        (
            'M=$(hostname)\nRUN="accelerate launch --multi_gpu --num_machines 2 --num_processes 4 --main_process_ip $M"\nsrun bash -c "$RUN --machine_rank \\$SLURM_PROCID train.py"',
            "pass",
            None,
        ),
        ("read -r N < count\ntorchrun --nproc-per-node=$N train.py", "inconclusive", "check-incomplete"),
        (WRITE_HOSTS + "mpirun -np 4 --hostfile hosts python train.py", "inconclusive", "check-incomplete"),
        (WRITE_HOSTS + "deepspeed --hostfile hosts --num_nodes 2 train.py", "inconclusive", "check-incomplete"),
        (
            f"srun -N1 -n1 {TORCHRUN} --node-rank 0 train.py &\nsrun -N1 -n1 {TORCHRUN} --node-rank 1 train.py &\nwait",
            "inconclusive",
            None,
        ),
        ("<<OLD\ntorchrun --nproc-per-node 9 old.py\nOLD\npython train.py", "inconclusive", None),
        (f"srun python train.py\nsrun {TORCHRUN} {C10D} localhost train.py", "fail", "rendezvous-timeout"),
        (f"srun {TORCHRUN} --standalone {C10D} first train.py", "fail", "rendezvous-timeout"),
        (f"srun bash -c '{TORCHRUN} {C10D} $(hostname):29500 train.py'", "fail", "rendezvous-timeout"),
        ("srun bash <<EOF\ntorchrun --nproc-per-node 9 train.py\nEOF", "inconclusive", "check-incomplete"),
        ("torchrun --master-addr $UNSET train.py", "fail", "launcher-failed"),
        ("srun bash -c 'deepspeed --no_ssh --node_rank $SLURM_NODEID --master_addr a -H two train.py'", "pass", None),
        (
            "srun deepspeed --no_ssh --node_rank $SLURM_NODEID --master_addr a -H two train.py",
            "fail",
            "duplicate-node-rank",
        ),
        ('CMD="torchrun --nproc-per-node 3 train.py"\neval $CMD', "fail", "device-ordinal-out-of-range"),
        ('pushd home\ntorchrun --nproc-per-node 3 "$(cd .. && pwd)/train.py"', "fail", "device-ordinal-out-of-range"),
        ("CUDA_VISIBLE_DEVICES=$(pick) python train.py", "inconclusive", "check-incomplete"),
        ("python train.py \\ \n  --epochs 3", "warn", "misplaced-option"),
    ],
)
def test_the_shell_as_people_write_it(job, body, verdict, first_code):
    job.write("hosts", "stale slots=1")
    job.write("two", "a slots=2\nb slots=2")
    (job.folder / "job.sh").write_text(HEADER + body + "\n")
    result = job.plan("sbatch job.sh")
    assert result.report["verdict"] == verdict, result.findings
    assert first_code in (None, *(finding["code"] for finding in result.findings[:1]))


def test_the_launches_that_were_not_checked_are_named(job):
    job.write("job.sh", HEADER + "srun python train.py\nsrun python evaluate.py\n")
    assert "line 5 of job.sh was checked, not line 6" in job.run("plan -- sbatch job.sh").stdout


def test_a_shell_script_with_dos_line_ends(job):
    (job.folder / "job.sh").write_bytes(b"# train\r\npython train.py\r\n")
    assert "line 2" in job.plan("bash job.sh").only("launcher-failed", "warning")["message"]


def test_a_config_file_with_accents_and_no_locale(job):
    job.write("two.yaml", "\ufeff# café\r\ndistributed_type: MULTI_GPU\r\nnum_processes: 2\r\n")
    result = job.plan(
        "accelerate launch --config_file two.yaml train.py", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0"
    )
    assert result.passes().report["plan"]["world_size"] == 2
