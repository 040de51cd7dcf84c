"""The check, the report and then real training, under each real launcher."""

import json
import subprocess

import pytest

TRAINED = "ranks: y = 3.00 x + 1.00"


@pytest.mark.parametrize(
    ("environment", "example", "command", "own_check"),
    [
        ("horovod", "train_horovod.py", "horovodrun -np 2 python train.py", "horovod"),
        ("horovod-gloo", "train_horovod.py", "horovodrun -np 2 python train.py", "horovod"),
        ("torch", "train_ddp.py", "torchrun --nproc-per-node 4 train.py", "allreduce"),
        ("torch", "train_mpi.py", "mpirun -np 2 --oversubscribe python train.py", "mpi"),
    ],
)
def test_checks_through_ray_and_then_trains(job, environment, example, command, own_check):
    (job.with_open_mpi() if own_check == "mpi" else job.using(environment)).example(example)
    absent = subprocess.run([job.prefix / "bin/python", "-c", "import launchcheck"], cwd="/", capture_output=True)
    assert absent.returncode == 1

    result = job.run(f"--output report.json {command}")

    assert result.status == 0, result.stderr
    assert TRAINED in result.stdout
    assert "launchcheck" not in result.stdout
    report = json.loads((job.folder / "report.json").read_text())
    statuses = {check["name"]: check["status"] for check in report["checks"]}
    assert (report["engine"], report["device"], report["plan"]["launcher"]) == ("ray", "cpu", command.split()[0])
    assert [statuses[name] for name in (own_check, "allreduce", "async", "memory", "bandwidth")] == ["pass"] * 5
    assert [statuses[name] for name in ("devices", "events")] == ["skipped"] * 2
    size = report["plan"]["world_size"]
    for row in report["bandwidth"]:
        assert row["algbw_gbps"] == pytest.approx(row["bytes"] / row["latency_us"] / 1000)
        assert row["busbw_gbps"] == pytest.approx(row["algbw_gbps"] * 2 * (size - 1) / size)
    assert len(report["bandwidth"]) >= 3
    backend = "Gloo" if environment == "horovod-gloo" or own_check == "allreduce" else "MPI"
    lines = [line for line in result.stderr.splitlines() if line.startswith(("launchcheck  ", "Check "))]
    assert [f"CPU with {backend}" in line for line in lines] == [True, True]
    assert job.run("report --json report.json").report == report


def test_mpirun_checks_horovod_when_the_job_imports_it(job):
    result = job.using("horovod").check("mpirun -np 2 python train.py")
    assert (result.status, result.statuses["horovod"]) == (0, "pass")


def test_horovod_under_another_mpis_mpirun(job):
    job.with_open_mpi().using("horovod")
    finding = job.check("/usr/bin/mpirun -np 2 --oversubscribe python train.py").only("abi-mismatch")
    assert "launcher not compatible" in finding["message"]


def test_a_controller_that_horovod_was_not_built_with(job):
    job.using("horovod").check("horovodrun --gloo -np 2 python train.py").only("horovod-build-missing")


def test_the_probe_writes_to_none_of_the_jobs_logs(job):
    job.using("horovod-gloo")
    before = set(job.folder.rglob("*"))
    job.check(
        "horovodrun -np 1 --output-filename logs --timeline-filename t.json python train.py", HOROVOD_TIMELINE="u.json"
    ).passes()
    assert set(job.folder.rglob("*")) == before


def test_a_script_is_run_by_the_interpreter_on_its_first_line(job):
    python = job.using("horovod-gloo").prefix / "bin/python"
    job.using("torch").write("train.py", f"#!{python}\nimport torch\n", executable=True)
    result = job.check("./train.py").passes()
    assert "1.13.1" in result.detail("imports")
    assert (result.statuses["bandwidth"], result.report["bandwidth"]) == ("skipped", [])


def test_a_job_without_torch_gets_skipped_checks(job):
    job.write("train.py", "print('hello')")
    job.write("broken/torch.py", "raise ImportError('not for this job')")
    result = job.using("torch").check("python train.py", PYTHONPATH="broken").passes()
    assert result.statuses["allreduce"] == "skipped"


def test_a_package_that_the_job_does_not_use_is_never_an_error(job):
    job.with_open_mpi().with_any_torch().write("broken/mpi4py/__init__.py", "import os; os.abort()")
    result = job.check("mpirun -np 1 python train.py", PYTHONPATH="broken")
    assert (result.report["verdict"], result.only("rank-crashed", "warning")["stage"]) == ("warn", "mpi")
    job.write("train.py", "from mpi4py import MPI")
    job.check("mpirun -np 1 python train.py", PYTHONPATH="broken").only("rank-crashed")


def test_a_program_that_is_not_python(job):
    result = job.with_open_mpi().check("mpirun -np 2 --oversubscribe hostname").passes()
    assert (result.statuses["ranks"], result.statuses["allreduce"]) == ("pass", "skipped")


def test_the_probe_spares_the_logs_that_horovodruns_config_file_names(job):
    job.using("horovod-gloo").write(
        "h.yaml", "timeline:\n  filename: t.json\nautotune:\n  enabled: true\n  log_file: a.csv\n"
    )
    kept = [job.write(name, "of the last run") for name in ("t.json", "a.csv")]
    job.check("horovodrun -np 1 --config-file h.yaml python train.py").passes()
    assert [each.read_text() for each in kept] == ["of the last run"] * 2


@pytest.mark.parametrize(
    ("use", "severity"),
    [
        ("MPI.COMM_WORLD.Get_rank()", "error"),
        ("MPI.Wtime()", "warning"),
        ("MPI.COMM_WORLD.Get_rank(), os.environ['PMI_RANK']", "warning"),
    ],
)
def test_mpi4py_under_another_mpis_mpirun_matters_to_a_program_that_asks_for_its_rank(job, use, severity):
    mpiexec = job.with_open_mpi().using("horovod").prefix / "bin/mpiexec"
    job.using("torch").write("train.py", f"import os\nfrom mpi4py import MPI\nprint({use})")
    job.check(f"{mpiexec} -n 2 python train.py").only("abi-mismatch", severity)


def test_the_probe_spares_open_mpis_profile(job):
    job.with_open_mpi().write("train.py", "from mpi4py import MPI\nMPI.COMM_WORLD.barrier()")
    kept = job.write("prof.0.prof", "of the last run")
    options = "--mca pml_monitoring_enable 2 --mca pml_monitoring_enable_output 3 --mca pml_monitoring_filename prof"
    job.check(f"mpirun -np 2 --oversubscribe {options} python train.py").passes()
    assert kept.read_text() == "of the last run"
