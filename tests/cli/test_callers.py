"""The job starts as its caller would have started it."""

import os
import subprocess

import pytest

from tests.support.needs import LAUNCHCHECK, need, need_program

CALLERS = [
    ("bash", "{}"),
    ("bash", "{}; exit"),
    ("bash", "exec {}"),
    ("bash", "env {}"),
    ("dash", "{}; exit"),
    ("zsh", "{}; exit"),
]


def outputs(job, shell, line, command):
    need_program(shell)
    options = {"cwd": job.folder, "env": job.env, "capture_output": True, "text": True, "timeout": 300}
    commands = (command, f"{LAUNCHCHECK} --level static {command}")
    return [subprocess.run([shell, "-c", line.format(each)], **options).stdout for each in commands]


@pytest.mark.parametrize(("shell", "line"), CALLERS)
def test_a_script_with_no_shebang_runs_in_the_same_shell(job, shell, line):
    job.write("job.sh", 'echo "${0##*/} $1 ${BASH_VERSION:+bash}"', executable=True)
    alone, behind = outputs(job, shell, line, "./job.sh a")
    assert alone == behind and "job.sh a" in behind


@pytest.mark.parametrize(("shell", "line"), CALLERS)
def test_a_tilde_in_path_finds_the_same_command(job, shell, line):
    for folder in ("home/bin", "bin"):
        job.write(f"{folder}/work", f"#!/bin/sh\necho {folder}", executable=True)
    job.env["PATH"] = f"~/bin:{job.folder}/bin:/usr/bin:/bin"
    alone, behind = outputs(job, shell, line, "work")
    assert alone == behind and "bin" in behind


def test_the_caller_may_be_another_users_process(job):
    need(os.geteuid() == 0, "root, to become another user")
    user = ["setpriv", "--reuid=61000", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    result = job.run("echo started", before=[*user, "--securebits=+no_setuid_fixup"], LAUNCHCHECK_DISABLE="1")
    assert (result.status, result.stdout) == (0, "started\n")
