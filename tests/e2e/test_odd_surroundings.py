"""Wherever it runs, the verdict is right or inconclusive, and the job starts unchanged."""

import os
import subprocess
import sys

import pytest

from tests.support.needs import LAUNCHCHECK, need

# Without --log_dir the job's own torchrun leaves a folder in /tmp.
TWO_RANKS = "python -m torch.distributed.run --nproc_per_node=2 --monitor_interval=0.1 --log_dir=logs"
JOB = "import os, sys, torch\nif os.getenv('RANK', '0') == '0': print('job', ascii(sys.argv[1:]))"
ARGUMENTS = ["a b", 'it\'s "so"', os.fsdecode(b"\xff\xfe"), "$(touch ran)", ""]
FULL = "mount -t tmpfs -o size=4k tmpfs {0}; head -c 4096 /dev/zero >{0}/filler"
SURROUNDINGS = {
    "a read-only home": ("unset XDG_STATE_HOME XDG_CACHE_HOME; mount -t tmpfs -o ro tmpfs $HOME", "passed"),
    "a full home": (f"unset XDG_STATE_HOME; {FULL.format('$HOME')}", "passed"),
    "a full TMPDIR": (f"export TMPDIR=/mnt; {FULL.format('/mnt')}", "passed"),
    "a very long TMPDIR, no locale, a proxy and a closed stdin": (
        f"export TMPDIR=$PWD/{'long/' * 60} LC_ALL=xx_XX http_proxy=http://127.0.0.1:9 https_proxy=http://127.0.0.1:9; mkdir -p $TMPDIR; exec <&-",
        "passed",
    ),
    "an interpreter that prints": ("echo 'print(\"{hello\")' >sitecustomize.py; export PYTHONPATH=$PWD", "passed"),
    "40 files": ("ulimit -n 40", "passed"),
    "14 files": ("ulimit -n 14", ""),
    "9 files": ("ulimit -n 9", ""),
}


def launch(job, before, prefix=()):
    (job.using("horovod-gloo") if "HOME" in before else job.with_any_torch()).write("train.py", JOB)
    del job.env["LAUNCHCHECK_HISTORY"]
    job_command = [
        *(TWO_RANKS if "HOME" in before else "python").split(),
        "train.py",
        *ARGUMENTS,
    ]  # one rank keeps no history
    command = [LAUNCHCHECK, "--timeout", "60", "--output", "/proc/nowhere.html", *job_command]
    argv = [*prefix, "bash", "-c", f'set -e; {before}; exec "$@"', "bash", *command]
    done = subprocess.run(
        argv, cwd=job.folder, env=job.env, capture_output=True, text=True, errors="replace", timeout=400
    )
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, [f"job {ARGUMENTS!a}"]), done.stderr
    assert "Traceback" not in done.stderr and "error[" not in done.stderr and not (job.folder / "ran").exists()
    return done.stderr


@pytest.mark.parametrize("name", SURROUNDINGS)
def test_the_job_starts_unchanged(job, traces, name):
    before, verdict = SURROUNDINGS[name]
    need("mount" not in before or os.geteuid() == 0, "root, to mount")
    errors = launch(job, before, ["unshare", "--mount"] * ("mount" in before))
    assert f"Check {verdict}" in errors or not verdict and "inconclusive" in errors
    assert not traces.left()


def limited_user(job, processes):
    """Root is exempt from ulimit -u, so this is a user of its own that may still read the files."""
    need(os.geteuid() == 0, "root, to become another user")
    job.env |= {"OMP_NUM_THREADS": "1"}
    return [
        "setpriv",
        f"--reuid={61000 + processes}",
        "--inh-caps=+dac_override",
        "--ambient-caps=+dac_override",
        "--securebits=+no_setuid_fixup",
        "prlimit",
        f"--nproc={processes}",
    ]


@pytest.mark.parametrize("processes", [1, 4, 7, 40])
def test_a_low_limit_on_processes(job, traces, processes):
    errors = launch(job, "true", limited_user(job, processes))
    assert "Check passed" in errors or "inconclusive" in errors
    assert not traces.left()


@pytest.mark.parametrize(("processes", "code", "status"), [(30, "check-incomplete", 3), (100, "rank-crashed", 1)])
def test_a_crash_counts_only_with_processes_to_spare(job, processes, code, status):
    job.with_torchs_group().plant("""
        @instead_of("torch.distributed.all_reduce", on_rank=1)
        def abort(real, *args, **options):
            os.abort()
    """)
    result = job.run(f"check --json --engine direct -- {TWO_RANKS} train.py", before=limited_user(job, processes))
    assert (result.status, [finding["code"] for finding in result.findings]) == (status, [code])


def test_an_output_that_is_a_pipe_with_no_reader(job):
    os.mkfifo(job.folder / "report.json")
    result = job.run(["--level", "static", "--output", "report.json", sys.executable, "-c", "print('job')"])
    assert (result.status, result.stdout, "cannot write report.json" in result.stderr) == (0, "job\n", True)
