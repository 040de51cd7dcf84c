"""A job that runs now → its ranks' stacks → the rank that holds it up."""

import contextlib
import json
import os
import re
import subprocess
from collections.abc import Mapping

from launchcheck.agent.bundle import own_python
from launchcheck.agent.watch import stacks
from launchcheck.model.codec import decode
from launchcheck.model.errors import InputError
from launchcheck.model.report import Report
from launchcheck.model.secrets import Secrets
from launchcheck.model.settings import Settings
from launchcheck.model.watch import HostLook
from launchcheck.rules.watch.from_outside import judge_looks


def diagnose_process(pid: int, settings: Settings, env: Mapping[str, str]) -> Report:
    ranks = stacks.ranks_beside(pid)
    if not ranks:
        raise InputError(
            f"process {pid} is no Python rank, and has started none on this host; under Slurm use --slurm-job"
        )
    return _judged([stacks.look_at(ranks)], settings, env)


def diagnose_slurm_job(job: str, settings: Settings, env: Mapping[str, str]) -> Report:
    """Its one step shares what the job has, and waits for nothing."""
    if not re.fullmatch(r"[0-9]+(_[0-9]+)?", job):
        raise InputError(f"--slurm-job must be a job's number, and not {job}")
    listed = _run(["squeue", "--noheader", "--jobs", job, "--format", "%A %T %D"], env, 20).split()
    if listed[1:2] != ["RUNNING"]:
        raise InputError(f"job {job} is not running")
    number, _, hosts = listed[:3]
    step = ["srun", f"--jobid={number}", "--overlap", "--immediate=20", "--job-name=launchcheck", "--input=none"]
    step += [f"--nodes={hosts}", f"--ntasks={hosts}", "--ntasks-per-node=1", "--cpus-per-task=1", "--mpi=none"]
    printed = _run([*step, *own_python(stacks.__name__), number], env, settings.timeout_s(int(hosts)))
    looks = _looks_in(printed)
    if not any(look.beats for look in looks):
        raise InputError(
            next((each.refusal for each in looks if each.refusal), f"no Python rank was found in job {job}")
        )
    return _judged(looks, settings, env)


def _looks_in(printed: str) -> list[HostLook]:
    """The pieces are marked, since a prolog may print too."""
    answers: dict[str, str] = {}
    for task, piece in re.findall(rf"{stacks.PIECE_MARK} ([0-9]+) (.*)", printed):
        answers[task] = answers.get(task, "") + piece
    looks = []
    for answer in answers.values():
        with contextlib.suppress(ValueError, InputError):  # a task that died as it answered
            looks.append(decode(HostLook, json.loads(answer)))
    return looks


def _run(argv: list[str], env: Mapping[str, str], timeout_s: float) -> str:
    # Another job's variables, or this one's own, would shape the step.
    own = {name: value for name, value in env.items() if name == "SLURM_CONF" or not name.startswith("SLURM_")}
    try:
        done = subprocess.run(argv, env=own, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout_s)
    except OSError as error:
        raise InputError(f"{argv[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise InputError(f"{argv[0]} gave no answer in {timeout_s:.0f} s") from error
    if done.returncode and not done.stdout:
        raise InputError(f"{argv[0]} failed: {os.fsdecode(done.stderr).strip()[:300]}")
    return os.fsdecode(done.stdout)


def _judged(looks: list[HostLook], settings: Settings, env: Mapping[str, str]) -> Report:
    return judge_looks(Secrets(env, ()).hide(tuple(looks)), stacks.LOOKING_S, settings.ignore, settings.stop_on)
