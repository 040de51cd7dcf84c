"""The job is started as if launchcheck had not been there."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.support.needs import LAUNCHCHECK

SHOW_STATE = "cat /proc/$$/environ /proc/$$/cmdline; grep ^Sig[IB] /proc/self/status; ls /proc/$$/fd; pwd; cat; exit 42"


@pytest.mark.parametrize("nohup", [False, True])
def test_argv_environment_signals_files_stdin_and_status_are_untouched(job, nohup):
    command = [b"sh", b"-c", SHOW_STATE.encode(), b"a b", b"it's", b"\xff\xfe", b"--json", b""]
    env = {b"PATH": b"/usr/bin:/bin", b"ODD NAME": b"\xff", b"BASH_FUNC_f%%": b"() { :\n}", b"PYTHONPATH": b"/nowhere"}

    def run(prefix):
        ignore = (lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)) if nohup else None
        done = subprocess.run(
            [*prefix, *command], env=env, cwd=job.folder, input=b"data", capture_output=True, preexec_fn=ignore
        )
        return done.returncode, done.stdout

    assert run([LAUNCHCHECK]) == run([])
    assert run([])[0] == 42


def test_the_job_keeps_the_pid_and_its_stdin_after_a_real_probe(job):
    job.with_any_torch().write(
        "train.py",
        "import os, sys; print(os.getpid(), sys.stdin.read(), open(f'/proc/self/task/{os.getpid()}/children').read() if os.path.exists(f'/proc/self/task/{os.getpid()}/children') else '')",
    )
    with job.start("--engine direct python train.py", stdin=subprocess.PIPE) as process:
        assert process.communicate("data")[0].split() == [str(process.pid), "data"]


def test_closed_streams_stay_closed(job):
    result = job.run(
        ["sh", "-c", "test ! -e /proc/$$/fd/0 -a ! -e /proc/$$/fd/2"], before=["sh", "-c", 'exec "$@" <&- 2>&-', "sh"]
    )
    assert result.status == 0


def test_the_jobs_pythonpath_does_not_change_what_launchcheck_imports(job):
    for name in ("json", "dataclasses", "subprocess", "pynvml", "ray", "rich"):
        job.write(f"modules/{name}.py", "raise SystemExit('the job module was imported')")
    assert (
        job.plan("torchrun train.py", PYTHONPATH=str(job.folder / "modules")).passes().report["plan"]["world_size"] == 1
    )


def test_isolated_mode_works_under_a_foreign_pythonhome(job):
    job.using("horovod-gloo").command = lambda words: [sys.executable, "-I", "-m", "launchcheck", *words.split()]
    job.write("train.py", "import torch")
    result = job.run("check --json -- python train.py", PYTHONHOME=str(job.prefix)).passes()
    assert (result.report["engine"], result.statuses["allreduce"]) == ("ray", "pass")


@pytest.mark.parametrize(
    ("options", "env", "status"),
    [
        ("", {}, 125),
        ("--warn-only", {}, 2),
        ("--ignore program-not-found", {}, 2),
        ("--strict --ignore program-not-found", {}, 2),
        ("", {"LAUNCHCHECK_DISABLE": "1"}, 2),
        ("", {"LAUNCHCHECK_WARN_ONLY": "yes"}, 2),
    ],
)
def test_what_lets_a_failing_job_start(job, options, env, status):
    result = job.using("torch").run(f"{options} python trian.py", **env)  # python's own status for a missing file is 2
    assert result.status == status
    assert ("did you mean train.py?" in result.stderr) == ("LAUNCHCHECK_DISABLE" not in env)


def test_an_unknown_launcher_is_inconclusive(job):
    job.write("launch", "echo started", executable=True)
    assert (job.run("./launch").stdout, job.run("--strict ./launch").status) == ("started\n", 125)
    assert (job.check("./launch").status, job.check("./launch", "--warn-only").status) == (3, 0)


def test_the_job_starts_when_launchcheck_itself_breaks(job):
    job.plant("import socket; socket.gethostname = None")
    result = job.run("echo started")
    assert (result.stdout, job.run("--strict echo started").status, job.run("check -- echo").status) == (
        "started\n",
        125,
        3,
    )
    assert "launchcheck itself failed" in result.stderr


def test_a_report_that_cannot_be_written_does_not_stop_the_job(job):
    result = job.run("--output missing/report.json echo started")
    assert result.stdout == "started\n"
    assert "cannot write missing/report.json" in result.stderr


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_a_live_line_and_colour(job, env, coloured):
    job.with_any_torch().env |= {"TERM": "xterm", "LAUNCHCHECK_ENGINE": "direct"} | env
    ours, theirs = pty.openpty()
    with job.start("--level static python train.py", stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # how a terminal says that its other side has closed
            while True:
                shown += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == 0
    assert b"looking at the job's Python" in shown and b"\x1b[2K" in shown
    assert (b"\x1b[32m" in shown) == coloured


def test_a_log_gets_plain_lines(job):
    stderr = job.with_any_torch().run("--engine direct python train.py").stderr
    assert stderr.startswith("launchcheck: probing 1 rank\nlaunchcheck  python")
    assert "\x1b" not in stderr and "\r" not in stderr
