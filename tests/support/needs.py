"""What a test needs from the machine. Where it is missing, a user gets a skip and CI a failure."""

import os
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAUNCHCHECK = str(Path(sys.executable).with_name("launchcheck"))
ENVS = Path(os.environ.get("LAUNCHCHECK_DEV_HOME") or Path.home() / ".cache/launchcheck-dev")
quick = False  # set by --quick


def need(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {reason}")


def need_program(name):
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    need(path, f"the program {name}")
    return path


def job_env(name):
    if quick:
        pytest.skip("--quick runs no test that needs a job environment")
    need((ENVS / name / ".recipe").exists(), f"a job environment: scripts/setup {name}")
    return ENVS / name


def cuda_toolkit():
    return next(job_env("nvcc").glob("lib/python*/site-packages/nvidia/cu13"))
