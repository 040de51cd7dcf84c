"""The probe runs inside the job's wrappers, and in the surroundings that a script would give it."""

from tests.support.needs import need_program

NEEDS_MARK = "if 'launchcheck_probe' in ' '.join(getattr(sys, 'orig_argv', [])) and (os.environ.get('MARK'), len(os.sched_getaffinity(0))) != ('set', 1): os._exit(4)"


def test_plain_wrappers(job):
    need_program("numactl")
    job.using("horovod-gloo").plant(NEEDS_MARK)
    job.check("nohup timeout 1 env MARK=set taskset -c 0 numactl --localalloc torchrun --standalone train.py").passes()
    job.check("nohup torchrun --standalone train.py").only("rank-crashed")
    assert not (job.folder / "nohup.out").exists()


def test_a_script_that_activates_an_environment(job):
    activate = job.using("torch").prefix / "bin/activate"
    job.env["PATH"] = "/usr/bin:/bin"
    job.write("src/train.py", "import torch")
    job.write(
        "job.sh",
        f"""
        #!/bin/bash
        set -eu
        source {activate}
        cd "$1"
        cp train.py copied.py
        export RANKS=2
        torchrun --standalone --nproc-per-node "$RANKS" train.py > log.txt 2>&1
    """,
        executable=True,
    )
    result = job.check("./job.sh src").passes()
    assert (result.report["plan"]["world_size"], result.statuses["allreduce"]) == (2, "pass")
    assert [path.name for path in (job.folder / "src").iterdir()] == ["train.py"]


def test_what_an_install_would_have_mended_is_no_error(job):
    job.using("horovod-gloo").write("broken/torch.py", "raise ImportError('to be installed')")
    job.write("job.sh", "pip install torch\npython train.py\n")
    result = job.check("bash job.sh", PYTHONPATH="broken")
    assert result.status == 3
    assert (
        "put launchcheck in front of the launch on line 2 of job.sh"
        in result.only("import-failed", "warning")["message"]
    )


def test_a_shell_in_each_task_that_picks_the_gpu(job):
    job.with_open_mpi().with_cuda(4)
    result = job.check(
        "mpirun -np 2 --oversubscribe bash -c 'CUDA_VISIBLE_DEVICES=$((OMPI_COMM_WORLD_LOCAL_RANK + 2)) python train.py'"
    ).passes()
    assert [(place["index"], place["confirmed"]) for place in result.report["placements"]] == [(2, True), (3, True)]


def test_deepspeed_and_accelerate_are_probed(job):
    job.using("launchers")
    for command in (
        "deepspeed --num_gpus 2 --master_port 29618 train.py",
        "accelerate launch --multi_gpu --num_processes 2 train.py",
    ):
        assert "2 ranks" in job.check(command).passes().detail("allreduce")


def test_an_unknown_flag_never_stops_the_job(job):
    job.using("torch").with_gpus(1)
    result = job.check("torchrun --new-flag 3 --nproc-per-node 2 train.py")
    assert (result.status, {finding["severity"] for finding in result.findings}) == (3, {"warning"})
    assert result.detail("allreduce") == "not understood: --new-flag"
