"""Tells a command that runs a shell script from any other."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import ScriptRun
from launchcheck.plan.command import make_plan
from launchcheck.plan.context import Context
from launchcheck.plan.scripts import runs_a_script
from launchcheck.plan.watched_files import FileSystemHangs, WatchedFiles


def bare_context(env: Mapping[str, str], cwd: str, deadline: float) -> Context:
    """It asks neither NVML nor Slurm."""
    return Context(env, cwd, NodeFacts(os.uname().nodename), lambda _: None, deadline=deadline)


def script_run_by(argv: Sequence[str], env: Mapping[str, str], cwd: str, deadline: float) -> ScriptRun | None:
    """None also where a file system hangs. The check then meets that too, and names it."""
    files = WatchedFiles()
    context = replace(bare_context(env, cwd, deadline), files=files)
    try:
        return files.run(lambda: make_plan(argv, context).script if runs_a_script(argv, context) else None)
    except FileSystemHangs:
        return None
