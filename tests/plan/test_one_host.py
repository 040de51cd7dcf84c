import pytest
from hypothesis import given
from hypothesis import strategies as st

from launchcheck.analysis.group import own_stack
from launchcheck.model.errors import InputError
from launchcheck.model.plan import PROBE
from launchcheck.plan.command import make_plan
from launchcheck.plan.context import Context
from tests.support.evidence import gpu, node, plan_of


@pytest.mark.parametrize(
    ("command", "launcher", "world_size"),
    [
        ("horovodrun -np 2 python train.py -np 5", "horovodrun", 2),
        ("horovodrun --num-proc=3 -H localhost:4 --cycle-time-ms 5 python train.py", "horovodrun", 3),
        ("torchrun train.py --role 9", "torchrun", 1),
        ("torchrun --nproc_per_node=4 train.py", "torchrun", 4),
        ("torchrun --nproc-per 3 -m trainer", "torchrun", 3),
        ("torchrun --nproc-per-node auto train.py", "torchrun", 16),
        ("python -u -m torch.distributed.launch --nproc_per_node 2 --use_env train.py", "torchrun", 2),
        ("mpiexec -n 2 -x A=1 -mca pml ob1 python train.py", "mpirun", 2),
        ("mpirun -np 2 -genv A 1 -genv B=2 python train.py", "mpirun", 2),
        ("mpirun -np 1 python a.py : -np 3 python b.py", "mpirun", 4),
        ("mpirun python train.py", "mpirun", None),
        ("python3.11 -X dev train.py -m torch.distributed.run", "python", 1),
    ],
)
def test_launcher_and_size(command, launcher, world_size):
    plan = plan_of(command)
    assert (plan.launcher, plan.world_size, plan.not_understood, plan.mistakes) == (launcher, world_size, (), ())
    assert plan.hosts == ("node1",)


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("horovodrun python train.py", "launcher-failed"),
        ("horovodrun -np two python train.py", "launcher-failed"),
        ("horovodrun -np 2 -H localhost python train.py", "launcher-failed"),
        ("horovodrun -np 3 -H localhost:2 python train.py", "not-enough-slots"),
        ("mpirun -np 3 -H localhost:2 python train.py", "not-enough-slots"),
        ("torchrun --nproc-per-node 0 train.py", "launcher-failed"),
        ("torchrun --node-rank 1 --master-port 29500 train.py", "rendezvous-timeout"),
    ],
)
def test_commands_that_the_launcher_refuses(command, code):
    assert [(mistake.code, mistake.certain) for mistake in plan_of(command).mistakes] == [(code, True)]


@pytest.mark.parametrize(
    ("options", "env"),
    [("--oversubscribe", {}), ("--map-by slot:OVERSUBSCRIBE", {}), ("", {"OMPI_MCA_rmaps_base_oversubscribe": "1"})],
)
def test_the_ways_to_oversubscribe(options, env):
    assert plan_of(f"mpirun -np 3 -H localhost:2 {options} python train.py", env).mistakes == ()


def test_the_probe_takes_the_programs_place_without_the_jobs_logs():
    plan = plan_of("mpirun -np 2 --output-filename logs --bind-to none python train.py --out x")
    assert plan.launcher_argv == ("mpirun", "-np", "2", "--bind-to", "none", PROBE)


@pytest.mark.parametrize(
    ("first_lines", "command", "env", "expected"),
    [
        ("#!{bin}/python3.9\n", "torchrun train.py", {}, ["python3.9"]),
        ("#!/usr/bin/env python3.9\n", "torchrun train.py", {}, ["python3.9"]),
        ("#!/bin/sh\n'''exec' \"{bin}/python3.9\" \"$0\" \"$@\"\n' '''\n", "torchrun train.py", {}, ["python3.9"]),
        ("#!/bin/bash\nexec pyenv exec torchrun\n", "torchrun train.py", {}, ["python"]),
        ("#!{bin}/python\n", "torchrun train.py", {"PYTHON_EXEC": "python3.9"}, ["python3.9"]),
        (
            "#!{bin}/python\n",
            "accelerate launch --multi_gpu --num_processes 2 t.py",
            {"PYTHON_EXEC": "python3.9"},
            ["python3.9"],
        ),
        ("#!{bin}/python\n", "accelerate launch t.py", {"PYTHON_EXEC": "python3.9"}, ["python"]),
        ("", "python -X importtime -X int_max_str_digits=0 t.py", {}, ["python", "-Xint_max_str_digits=0"]),
        ("", "mpirun -np 1 python3.9 -su train.py", {}, ["python3.9", "-s"]),
    ],
)
def test_the_jobs_interpreter(job, first_lines, command, env, expected):
    folder = job.folder / "bin"
    for name in ("python", "python3.9"):
        job.write(f"bin/{name}", "", executable=True)
    for name in ("torchrun", "accelerate"):
        job.write(f"bin/{name}", first_lines.format(bin=folder), executable=True)
    plan = plan_of(command, {"PATH": str(folder), **env}, job.folder)
    assert plan.program.interpreter == (str(folder / expected[0]), *expected[1:])


WORDS = st.sampled_from(
    [
        "-np",
        "-n",
        "-N",
        "-H",
        "--hostfile",
        "-x",
        "-mca",
        "-m",
        "-c",
        "--nnodes",
        "--nproc-per-node",
        "--master-port",
        "--rdzv-endpoint",
        "--map-by",
        "-genv",
        "-ppn",
        "--node-rank",
        "--min-np",
        "--max-np",
        "--gloo",
        ":",
        "--",
        "-",
        "=",
        "0",
        "1",
        "3",
        "-1",
        "²",
        "1:2",
        "a:2,b:2",
        "a:",
        "ppr:2:node",
        "gpu",
        "python",
        "train.py",
        "--x=y",
    ]
)


@given(
    st.sampled_from(["horovodrun", "torchrun", "mpirun", "python"]),
    st.lists(WORDS | st.text(st.characters(min_codepoint=1), max_size=4), max_size=8),
)
def test_any_command_gives_a_plan_or_a_clear_refusal(launcher, words):
    try:
        plan = make_plan([launcher, *words], Context({}, "/nowhere", node(), lambda _: 2))
    except InputError:
        return
    assert [rank.rank for rank in plan.ranks] == list(range(len(plan.ranks)))
    assert plan.ranks or plan.mistakes or plan.not_understood or plan.world_size is None


@pytest.mark.parametrize(
    ("card", "driver", "value"),
    [("RTX 4090", "535.54.03", "1"), ("RTX 4090", "550.54.15", None), ("A100", "535.54.03", None)],
)
def test_accelerate_turns_p2p_off_on_rtx_40_cards_under_an_old_driver(card, driver, value):
    host = node([gpu(0, name=card), gpu(1, name=card)], driver=driver)
    plan = plan_of("accelerate launch --multi_gpu --num_processes 2 train.py", host=host)
    assert plan.variable(plan.ranks[1], "NCCL_P2P_DISABLE") == value


@pytest.mark.parametrize(
    ("command", "world_size"),
    [
        ("torchrun --node-rank 1 --nproc-per-node 2 train.py", 2),
        ("accelerate launch --config_file tabs.json train.py", 2),
        ("accelerate launch --config_file none.yaml train.py", 1),
        ("mpirun -np 2 --hostfile hosts python train.py", 2),
        ("mpirun -np 2 -mca orte_default_hostfile absent -H localhost:2 python train.py", 2),
    ],
)
def test_odd_commands_that_the_launcher_takes(job, command, world_size):
    job.with_open_mpi().using("launchers").write("hosts", "/* the lab,\n all of it */\nlocalhost slots=2 # /* two\n")
    job.write("tabs.json", '{\n\t"distributed_type": "MULTI_GPU",\n\t"num_processes": 2\n}')
    job.write("none.yaml", "distributed_type: 'NO'\nnum_processes: 0")
    assert job.plan(command).passes().report["plan"]["world_size"] == world_size


def test_horovodrun_that_has_mpi_change_the_folder_is_not_understood():
    assert plan_of("horovodrun -np 2 '--mpi-args=-wdir sub' python train.py").not_understood


@pytest.mark.parametrize(("hosts", "is_certain"), [("node2:2", False), ("node1:1,node2:1", True)])
@pytest.mark.parametrize("program", ["/absent/python train.py", "/bin/sh /absent/job.sh"])
def test_a_host_that_runs_no_rank_need_not_have_the_program(hosts, program, is_certain):
    plan = make_plan(f"mpirun -np 2 -H {hosts} {program}".split(), Context({"PATH": ""}, "/", node(), lambda _: 0))
    assert {each.certain for each in plan.mistakes if "/absent/" in each.message} == {is_certain}


@pytest.mark.parametrize(
    ("options", "timeout_s"),
    [
        ("", 900),
        ("--rdzv-conf timeout=20", 20),
        ("--rdzv-backend c10d", 60),
        ("--rdzv-backend c10d --rdzv-conf read_timeout=999", 600),
    ],
)
def test_how_long_torchrun_waits_for_the_others(options, timeout_s):
    assert plan_of(f"torchrun --nnodes 2 {options} train.py").group.timeout_s == timeout_s


@pytest.mark.parametrize(
    "command",
    [
        "mpirun -np 2.0 python train.py",
        "deepspeed --num_gpus 0 train.py",
        "torchrun --node-rank=-1 train.py",
        "mpiexec -genv A 1 -np 1 -hosts node1:1:eth0 python train.py",
    ],
)
def test_what_some_release_of_the_launcher_takes_is_only_a_warning(command):
    assert [(each.code, each.certain) for each in plan_of(command).mistakes] == [("launcher-failed", False)]


@pytest.mark.parametrize(("way", "is_pdsh"), [("pdsh", True), ("openmpi", False)])
def test_deepspeed_through_mpi_passes_no_local_rank_and_may_not_use_ssh(job, way, is_pdsh):
    job.write("hosts", "node1 slots=1\nnode2 slots=1\n")
    plan = plan_of(f"deepspeed -H hosts --launcher {way} train.py", cwd=job.folder)
    assert (bool(plan.program.rank_flags), plan.remote.certain) == (is_pdsh, is_pdsh)


@pytest.mark.parametrize(
    "launcher",
    [
        "horovodrun -np 1 '--mpi-args=-genv PYTHONPATH lib'",
        "horovodrun -np 1 --mpi-args=-genv=PYTHONPATH=lib",
        "mpirun -np 1 --default-hostfile none --mca mca_base_param_files own.conf",
    ],
)
def test_a_variable_that_mpi_sets_for_the_ranks(job, launcher):
    job.write("own.conf", "mca_base_env_list = FLAGS=-a -b;PYTHONPATH=lib\n")
    assert plan_of(f"{launcher} python train.py", cwd=job.folder).ranks[0].env["PYTHONPATH"] == "lib"


@pytest.mark.parametrize(("option", "stages"), [("", []), ("-x PATH", ["mpi"])])
def test_an_unused_mpi4py_is_tried_only_where_every_host_has_the_same_python(option, stages):
    assert own_stack(plan_of(f"mpirun -np 2 -H node1,node2 {option} python train.py")) == stages


@pytest.mark.parametrize(
    ("python", "is_missing"), [('"$(dirname "$0")/python"', False), ("$VENV/bin/python", False), ("/none/python", True)]
)
def test_a_trampoline_whose_python_only_the_shell_can_find(job, python, is_missing):
    job.write("train", f"#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n", executable=True)
    assert ("program-not-found" in [each["code"] for each in job.plan("./train").report["findings"]]) == is_missing


def test_an_option_of_pythons_in_the_programs_place():
    plan = plan_of("torchrun -- -W ignore train.py")
    assert (plan.not_understood, plan.mistakes) == (("-W",), ())


@pytest.mark.parametrize(
    ("launcher", "has_an_agent"),
    [
        ("mpirun -np 1 --mca orte_fork_agent ./wrap", True),
        ("mpirun -np 1 --runtime-options exec-agent=./wrap", True),
        ("horovodrun -np 1 '--mpi-args=--mca orte_fork_agent ./wrap'", True),
        ("mpirun -np 1 --mca plm_rsh_agent ssh", False),
    ],
)
def test_an_agent_in_front_of_each_rank_may_do_anything(launcher, has_an_agent):
    assert bool(plan_of(f"{launcher} python train.py").left_out) == has_an_agent
