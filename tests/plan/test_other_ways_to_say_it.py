"""Working scripts that say in a less usual way where their files are, what their arguments are, and what they ask Slurm for."""

import pytest

from tests.support.batch import found, ready_for_static_checks
from tests.support.evidence import plan_of

TWO_HOSTS = "srun torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint node1:29500 train.py"


@pytest.fixture
def job(job):
    return ready_for_static_checks(job)


@pytest.mark.parametrize("command", ["sbatch job.sh", "bash job.sh"])
def test_a_path_through_a_folder_that_the_script_makes(job, command):
    job.write("input.txt", "1")
    assert found(job, "mkdir run\ncd run\npython ../train.py", command) == {}
    assert found(job, "mkdir -p runs/a\npython runs/a/../../src/run.py", command) == {}
    assert found(job, "mkdir run\ncd run\npython ../absent.py", command) == {"program-not-found": "warning"}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("set -- $(head -n 1 sweep)\npython src/run.py $1 $2", {}),
        ('set -- "$(head -n 1 sweep)"\npython src/run.py "$1" "$2"', {"script-failed": "error"}),
        ("row=$(head -n 1 sweep)\nrun() { python src/run.py $1 $2; }\nrun $row", {}),
        ("set -- $(head -n 1 sweep)\nshift\npython src/run.py $1", {}),
        ("row=($(head -n 1 sweep))\npython train_${row[1]}.py", {"check-incomplete": "warning"}),
        ("hosts=($(head sweep))\ntorchrun --nproc-per-node ${#hosts[@]} src/run.py", {"check-incomplete": "warning"}),
    ],
)
def test_unknown_output_without_quotes_is_any_number_of_words(job, lines, expected):
    assert found(job, f"set -u\n{lines}") == expected


def test_sbatch_finds_its_script_in_the_folder_of_chdir_and_on_the_path(job):
    job.write("src/inner.sh", "#!/bin/bash\npython run.py\n")
    job.write("bin/installed.sh", "#!/bin/bash\npython src/run.py\n")
    assert found(job, "", "sbatch --chdir=src inner.sh") == found(job, "", "sbatch installed.sh") == {}
    assert found(job, "", "sbatch --chdir=src ./inner.sh") == {"program-not-found": "error"}


@pytest.mark.parametrize(
    ("line", "severity"),
    [
        ("#SBATCH --time=5", "error"),
        ("#PBS -N only-a-name", "error"),
        ("#PBS -l nodes=2\n#SBATCH --ignore-pbs", "error"),
        ("#PBS -l nodes=2", "warning"),
        ("#BSUB -n 2", "warning"),
        ("#SBATCH --nodefile=hosts", "warning"),
        ("#SBATCH --nodelist=./hosts", "warning"),
        ("#SBATCH --distribution=arbitrary", "warning"),
        ("#SBATCH --constraint=[a*1&b*1]", "warning"),
        ("#SBATCH --gpus=2 --ntasks-per-gpu=1", "warning"),
        ("#SBATCH --gres=gpu:2 --gpus-per-node=2", "error"),
        ("#SBATCH --gres=gpu:2 --gpus-per-node=1", "warning"),
    ],
)
def test_hosts_that_are_asked_for_in_a_way_that_is_not_read(job, line, severity):
    assert found(job, f"{line}\n{TWO_HOSTS}")["not-enough-slots"] == severity


@pytest.mark.parametrize(
    ("option", "is_passed_on"),
    [("--export=ALL,A=1", True), ("--export=NAME", True), ("--export=NONE", False), ("--export-file=vars", False)],
)
def test_a_variable_that_sbatch_does_not_pass_on(job, option, is_passed_on):
    expected = {"program-not-found": "error"} if is_passed_on else {"check-incomplete": "warning"}
    assert found(job, f"#SBATCH {option}\npython ${{NAME:-train}}.py", NAME="laptop") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("-J bert \\", {}), (r"-J 'it\'s'", {}), ("-J bert # it's", {}), ("-J 'bert", {"launcher-failed": "error"})],
)
def test_a_directive_is_split_as_sbatch_splits_it(job, text, expected):
    assert found(job, f"#SBATCH {text}\npython src/run.py") == expected


def test_a_host_that_is_named_twice_is_one_host(job):
    assert found(job, "#SBATCH -N 2\nsrun --nodelist a,a,b python src/run.py") == {}
    assert found(job, "#SBATCH -N 2 -n 4\nsrun --nodelist a,b,c python src/run.py") == {"not-enough-slots": "error"}
    assert len(plan_of("srun --nodelist a,b,a python train.py").hosts) == 2


@pytest.mark.parametrize(("line", "is_stopped"), [("local -", False), ("local a", True)])
def test_a_function_may_keep_its_shell_options_to_itself(job, line, is_stopped):
    assert ("script-failed" in found(job, f"f() {{ {line}; set -u; }}\nf\npython src/run.py $1")) == is_stopped


@pytest.mark.parametrize("starter", ["srun", "srun -w node2"])
@pytest.mark.parametrize(
    ("words", "severity"),
    [
        ("python absent.py", "error"),
        ("bash absent.sh", "error"),
        ("python /local/code/run.py", "warning"),
        ("bash /local/code/run.sh", "warning"),
        ("env -C /local/code python run.py", "warning"),
        ("/local/env/bin/python src/run.py", "warning"),
    ],
)
def test_code_that_may_lie_on_the_compute_nodes_own_disk(job, starter, words, severity):
    assert found(job, "", f"{starter} {words}")["program-not-found"] == severity


@pytest.mark.parametrize(("folder", "severity"), [("src", "error"), ("/local/code", "warning")])
def test_a_batch_jobs_folder_may_lie_there_too(job, folder, severity):
    assert found(job, f"#SBATCH --chdir={folder}\npython absent.py") == {"program-not-found": severity}


@pytest.mark.parametrize(("node_rank", "is_stopped"), [("$SLURM_NODEID", False), ("0", True)])
def test_mpirun_may_reach_the_other_hosts_through_slurm(job, node_rank, is_stopped):
    job.write("host.sh", f"torchrun --nnodes 2 --master-addr node1 --node-rank {node_rank} src/run.py")
    codes = found(job, "#SBATCH -N2 --ntasks-per-node=1\nmpirun -np 2 bash host.sh")
    assert (codes.get("duplicate-node-rank"), "check-incomplete" in codes) == (
        ("error", False) if is_stopped else (None, True)
    )


@pytest.mark.parametrize(
    ("rest", "severity"),
    [("| tee log", "error"), ("&\nssh node2 bash worker.sh", "warning"), ("&\nssh node2 torchrun a.py", None)],
)
def test_a_batch_script_may_start_the_other_host_over_ssh(job, rest, severity):
    lines = f"#SBATCH -N 2\ntorchrun --nnodes 2 --master-addr node1 src/run.py {rest}"
    assert found(job, lines).get("rendezvous-timeout") == severity


@pytest.mark.parametrize("starter", ["bash", "srun bash"])
@pytest.mark.parametrize(("before", "severity"), [("mkdir -p logs", "error"), ("sed -i s/NPROC/2/ run.sh", "warning")])
def test_an_earlier_command_may_rewrite_a_nested_script(job, starter, before, severity):
    job.write("run.sh", "torchrun --nproc-per-node NPROC src/run.py")
    assert found(job, f"{before}\n{starter} run.sh")["launcher-failed"] == severity


@pytest.mark.parametrize(("address", "severity"), [("", "error"), (", 'tcp://node1:2345'", "warning")])
def test_an_old_launcher_leaves_the_meeting_to_the_program(job, address, severity):
    job.using("torch-1.7").write("step.py", f"import torch\ntorch.distributed.init_process_group('gloo'{address})")
    launch = "python -m torch.distributed.launch --use_env --nnodes 2 --node_rank $SLURM_NODEID step.py"
    assert found(job, f"#SBATCH -N 2\nsrun bash -c '{launch}'") == {"rendezvous-timeout": severity}


@pytest.mark.parametrize("listing", ["set", "set +o", "export -p", "declare -f"])
def test_a_listing_of_the_shells_state_is_not_empty(job, listing):
    assert "script-failed" not in found(job, f'old=$({listing})\n: "${{old:?}}"\npython src/run.py')
    assert "script-failed" in found(job, 'old=$(set -e)\n: "${old:?}"\npython src/run.py')


@pytest.mark.parametrize(("line", "is_stopped"), [('eval "$old"', False), (":", True)])
def test_code_that_was_not_read_may_put_the_shells_options_back(job, line, is_stopped):
    assert ("script-failed" in found(job, f"old=$(set +o)\nset -u\n{line}\npython src/run.py $1")) == is_stopped


def test_srun_takes_options_from_variables(job):
    assert found(job, "export SLURM_WORKING_DIR=$PWD/src\nsrun python run.py") == {}
    assert found(job, "srun python run.py") == {"program-not-found": "error"}
    assert len(plan_of("srun python train.py", {"SLURM_JOB_NUM_NODES": "2"}).hosts) == 2


@pytest.mark.parametrize(("option", "severity"), [("", "error"), ("--task-prolog=sets-the-node-rank", "warning")])
def test_a_task_prolog_may_set_any_variable(job, option, severity):
    lines = f"#SBATCH -N 2\nsrun {option} torchrun --nnodes 2 --master-addr node1 src/run.py"
    assert found(job, lines) == {"duplicate-node-rank": severity}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("srun -N 2 -n 1", {}),
        ("srun -N 2 -n 2", {"not-enough-slots": "error"}),
        ("#SBATCH -n 1\nsrun -N 2", {"not-enough-slots": "warning"}),
    ],
)
def test_slurm_takes_no_more_hosts_than_tasks(job, lines, expected):
    assert found(job, f"#SBATCH -N 1\n{lines} python src/run.py") == expected
    assert len(plan_of("srun -N 4 -n 2 python train.py").hosts) == 2


@pytest.mark.parametrize(("peer", "is_warned_of"), [("srun -N1 -n1 -r1 {} 1 src/run.py", False), ("", True)])
def test_a_batch_script_that_starts_the_other_host_itself(job, peer, is_warned_of):
    launch = "torchrun --nnodes 2 --master-addr node1 --node-rank"
    lines = f"#SBATCH -N 2\n{launch} 0 src/run.py &\n{peer.format(launch)}\nwait"
    assert ("rendezvous-timeout" in found(job, lines)) == is_warned_of


@pytest.mark.parametrize("starter", ["srun bash step.sh", "bash step.sh"])
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("python() { :; }", {"program-not-found": "error"}),
        ("other() { :; }\nexport -f other", {"program-not-found": "error"}),
        ("python() { :; }\nexport -f python", {"check-incomplete": "warning"}),
        ("cd() { :; }\ndeclare -fx cd", {"check-incomplete": "warning"}),
        ("set -a\npython() { :; }", {"check-incomplete": "warning"}),
    ],
)
def test_an_exported_function_may_stand_in_for_a_command(job, starter, lines, expected):
    job.write("step.sh", "cd .\npython run.py\n")
    assert found(job, f"{lines}\n{starter}") == expected


def test_zsh_reads_its_start_up_file_first(job):
    assert found(job, "deepspeed src/run.py", "zsh job.sh")["program-not-found"] == "warning"
    job.write("home/.zshenv", "PATH=/opt/env/bin:$PATH")
    assert "program-not-found" not in found(job, "deepspeed src/run.py", "zsh job.sh")
