"""Commands that today's Slurm and MPI run. Their variables are fixtures here; tests/e2e has the real programs."""

import shlex
from dataclasses import replace

import pytest

from launchcheck.model.plan import PROBE
from launchcheck.plan.command import make_plan
from launchcheck.plan.context import Context
from tests.support.evidence import node, plan_of

JOB = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "node[1-2]", "SLURM_NTASKS": "4", "SLURM_NTASKS_PER_NODE": "2"}
A_GPU_A_TASK = {"SLURM_TRES_PER_TASK": "cpu=4,gres/gpu=1", "SLURM_TRES_BIND": "gres/gpu:per_task:1"}  # Slurm 25.05


def hosts_of(plan):
    return [rank.host for rank in plan.ranks]


def errors_of(plan):
    return [mistake.message for mistake in plan.mistakes if mistake.certain]


def devices_of(plan):
    return [rank.env.get("CUDA_VISIBLE_DEVICES") for rank in plan.ranks]


def batch(folder, directives, line):
    (folder / "job.sh").write_text(f"#!/bin/bash\n#SBATCH {directives}\n{line}\n")
    return plan_of("sbatch job.sh", cwd=folder)


def asking(command, env, answer):
    """The plan where Slurm answers the step that asks for the layout."""
    context = Context({"PATH": "", **env}, "/nowhere", node(2), lambda _: 2, run=lambda *_: answer)
    plan = make_plan(shlex.split(command), context)
    return replace(plan, mistakes=tuple(each for each in plan.mistakes if each.code != "program-not-found"))


@pytest.mark.parametrize(
    ("options", "env"),
    [
        ("", A_GPU_A_TASK),
        ("", {"SLURM_TRES_PER_TASK": "gres/gpu:a100=1"}),
        ("", {"SLURM_TRES_BIND": "gres/nic:closest+gres/gpu:verbose,closest"}),
        ("", {"SLURM_GPUS_PER_TASK": "1"}),
        ("", {"SLURM_NTASKS_PER_GPU": "1"}),
        ("--tres-bind=gres/gpu:single:1", {}),
        ("--ntasks-per-gpu=1", {}),
    ],
)
def test_tasks_that_each_call_their_own_gpu_0(options, env):
    rows = "".join(f"launchcheck {task} {task} 0 node1 node1 0\n" for task in range(2))
    plan = asking(f"srun {options} python train.py", JOB | env, (0, rows))
    assert (plan.binds_gpus, devices_of(plan)) == (True, ["0", "0"])


def test_a_gpu_a_task_is_predicted_from_the_jobs_variables():
    assert devices_of(plan_of("srun python train.py", JOB | A_GPU_A_TASK)) == ["0", "1", "0", "1"]
    assert not plan_of("srun python train.py", JOB | {"SLURM_TRES_PER_TASK": "cpu=4"}).binds_gpus


@pytest.mark.parametrize("unbound", ["--gpu-bind=none", "--tres-bind=gres/gpu:none"])
def test_tasks_that_are_not_bound_see_each_others_gpus(tmp_path, unbound):
    in_job = plan_of(f"srun {unbound} python train.py", JOB | A_GPU_A_TASK)
    queued = batch(tmp_path, f"-N2 --ntasks-per-node=2 --gpus-per-task=1 {unbound}", "srun python train.py")
    assert devices_of(in_job) == devices_of(queued) == ["0,1"] * 4


@pytest.mark.parametrize(
    ("option", "probed"),
    [("--exclusive", "--exact"), ("--exclus", "--exact"), ("--exclusive=user", "--exclusive=user")],
)
def test_an_exclusive_step_is_probed_beside_the_agents(option, probed):
    words = plan_of(f"srun {option} python train.py", JOB).launcher_argv
    assert (words[:2], words[-2:]) == (("srun", probed), ("--overlap", PROBE))


@pytest.mark.parametrize("directives", ["--gpus=4", "--ntasks=2 --gpus-per-task=2", "--nodes=1-2", "-w a -n2", "-N1,2"])
@pytest.mark.parametrize("line", ["srun -N2 python train.py", "srun torchrun --nnodes 2 --rdzv-backend c10d train.py"])
def test_a_number_of_hosts_that_slurm_chooses_is_a_guess(tmp_path, directives, line):
    plan = batch(tmp_path, directives, line)
    assert (errors_of(plan), plan.layout_guessed, plan.not_understood) == ([], True, ())


@pytest.mark.parametrize("directives", ["--nodes=1 --gpus=4", "--nodes=1-1", "--gres=gpu:4"])
def test_a_number_of_hosts_that_is_given_is_certain(tmp_path, directives):
    assert errors_of(batch(tmp_path, directives, "srun -N2 python train.py"))


@pytest.mark.parametrize("hosts", ["--nodelist=a", "--nodes=1,2", "--nodes=1-5:1"])
def test_the_least_hosts_need_not_hold_the_tasks(tmp_path, hosts):
    options = f"{hosts} --ntasks=4 --ntasks-per-node=2"
    for plan in (batch(tmp_path, options, "srun python train.py"), plan_of(f"srun {options} python train.py")):
        assert (plan.mistakes, len(plan.hosts), plan.world_size) == ((), 2, 4)


def test_srun_ignores_tasks_per_node_that_do_not_add_up():
    assert not errors_of(plan_of("srun -N1 -n4 --ntasks-per-node=2 python train.py"))


@pytest.mark.parametrize(("sharing", "gpus"), [("--exclusive", None), ("--exclusive=user", 1), ("", 1)])
def test_an_exclusive_job_has_every_gpu_of_its_host(tmp_path, sharing, gpus):
    plan = batch(tmp_path, f"{sharing} --gres=gpu:1", "torchrun --nproc-per-node 4 train.py")
    assert (plan.gpus_per_host, plan.variable(plan.ranks[0], "CUDA_VISIBLE_DEVICES")) == (gpus, gpus and "0")


@pytest.mark.parametrize(
    "option", ["--whole", "--oom-kill-step", "--oom-kill-step=1", "--wait-for-children", "--stepmgr", "--x11=all"]
)
def test_sruns_newer_options(option):
    plan = plan_of(f"srun {option} python train.py", JOB)
    assert (plan.not_understood, plan.world_size, option in plan.launcher_argv) == ((), 4, "x11" not in option)


def test_a_sites_option_is_handed_on_once_slurm_has_answered():
    rows = "".join(f"launchcheck {task} {task} 0 node1 node1 unset\n" for task in range(2))
    answered, refused = (asking("srun --site-scratch=2G python train.py", JOB, each) for each in ((0, rows), (1, "")))
    assert (answered.not_understood, "--site-scratch=2G" in answered.launcher_argv) == ((), True)
    assert (answered.assumptions, "--site-scratch" in refused.assumptions[0]) == ((), True)


def test_tasks_that_a_site_fences_in_unasked():
    rows = "".join(f"launchcheck {task} {task} 0 node1 node1 0 0,1\n" for task in range(2))
    assert asking("srun python train.py", JOB, (0, rows)).binds_gpus


def test_a_port_past_the_last_runs_on_old_torch():
    plan = plan_of("torchrun --master_port 66664 train.py")
    assert plan.mistakes and not errors_of(plan)


@pytest.mark.parametrize("none", ["--hostfile /dev/null", "--include ''", "--exclude ''"])
def test_deepspeeds_words_for_none(none):
    plan = plan_of(f"deepspeed {none} train.py", host=node(2))
    assert (plan.mistakes, plan.not_understood, plan.world_size) == ((), (), 2)


def test_deepspeed_puts_the_folder_on_the_python_path(tmp_path):
    (tmp_path / "hosts").write_text("node1 slots=1\nnode2 slots=1\n")

    def python_path(command):
        plan = plan_of(command, {"PYTHONPATH": "/lib"}, tmp_path, node(2))
        return plan.ranks[0].env.get("PYTHONPATH")

    assert python_path("deepspeed --hostfile hosts train.py") == f"{tmp_path}:/lib"
    assert python_path("accelerate launch --use_deepspeed --num_processes 2 train.py") == f"/lib:{tmp_path}"
    assert python_path("deepspeed train.py") is None


def test_accelerate_refuses_one_process_on_several_gpus_only_where_it_is_typed(tmp_path):
    (tmp_path / "one.yaml").write_text("distributed_type: MULTI_GPU\nnum_processes: 1\n")
    in_file = plan_of("accelerate launch --config_file one.yaml --multi_gpu train.py", cwd=tmp_path, host=node(2))
    typed = plan_of("accelerate launch --num_processes 1 --multi_gpu train.py", cwd=tmp_path, host=node(2))
    assert (errors_of(in_file), len(errors_of(typed))) == ([], 1)


def test_open_mpi_stays_on_this_host_whatever_its_domain():
    assert hosts_of(plan_of("mpirun -H node1.example.org:2 python train.py")) == ["node1"] * 2


@pytest.mark.parametrize(
    "launcher",
    [
        "horovodrun --mpi -np 1 --mpi-args='-x A=1,2'",
        "mpirun -np 1 --mca mca_base_env_list_delimiter + --mca mca_base_env_list B+A=1,2",
        "mpiexec -n 1 -env=A=1,2",
        """srun -n1 --export="ALL,B,A='1,2'" """,
    ],
)
def test_variables_that_a_launcher_sets(launcher):
    plan = plan_of(f"{launcher} python train.py", JOB)
    assert (plan.ranks[0].env["A"], plan.not_understood) == ("1,2", ())


@pytest.mark.parametrize(("flags", "kept"), [("-Ol", "-O"), ("-Oolog", "-O"), ("-Oo log", "-O"), ("-ulO", "-ulO")])
def test_a_flag_that_is_joined_to_one_that_the_probe_drops(flags, kept):
    assert plan_of(f"srun -n1 {flags} python train.py", JOB).launcher_argv[2:4] == (kept, "--job-name=launchcheck")
