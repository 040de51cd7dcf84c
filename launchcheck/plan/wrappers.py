"""Commands that run another command: env, numactl, conda run, containers and the like."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from launchcheck.plan.context import Context
from launchcheck.plan.options import Given, Options, Parsed

if TYPE_CHECKING:
    from launchcheck.plan.containers.command import ContainerCommand


class _Kind(Enum):
    KEPT = auto()  # the probe runs in it too
    DROPPED = auto()  # the probe runs without it, since it would write a log or cut the probe short
    ENVIRONMENT = auto()  # it activates a Python environment


class _Wrapper(NamedTuple):
    options: str
    operands: int = 0  # words between its options and the command
    kind: _Kind = _Kind.KEPT


_CONDA = _Wrapper(
    "--name|-n= --prefix|-p= --cwd= --no-capture-output|--live-stream|-s --verbose|-v --dev --attach|-a= --root-prefix|-r=",
    kind=_Kind.ENVIRONMENT,
)
# Source: Nsight Systems' user guide, 2025.3. Every option of `profile` takes a value.
_NSYS = """
    --output|-o= --trace|-t= --sample|-s= --force-overwrite|-f= --capture-range|-c= --capture-range-end= --delay|-y=
    --duration|-d= --stats= --show-output|-w= --stop-on-exit|-x= --backtrace|-b= --nvtx-capture|-p= --cpuctxsw= --export=
    --kill= --wait= --cudabacktrace= --cuda-memory-usage= --cuda-graph-trace= --cuda-flush-interval= --cuda-event-trace=
    --cuda-um-cpu-page-faults= --cuda-um-gpu-page-faults= --gpu-metrics-devices= --gpu-metrics-device=
    --gpu-metrics-frequency= --gpu-metrics-set= --gpuctxsw= --nic-metrics= --mpi-impl= --osrt-threshold= --pytorch=
    --python-backtrace= --python-sampling= --python-sampling-frequency= --trace-fork-before-exec= --sampling-period=
    --samples-per-backtrace= --resolve-symbols= --session-new= --nvtx-domain-include= --nvtx-domain-exclude= --enable=
    --stop-on-range-end=
"""
_WRAPPERS = {
    "env": _Wrapper("--ignore-environment|-i --unset|-u= --chdir|-C="),
    "numactl": _Wrapper(
        "--cpunodebind|-N= --cpubind= --membind|-m= --physcpubind|-C= --interleave|-i= --preferred|-p= --localalloc|-l --all|-a --balancing|-b"
    ),
    "taskset": _Wrapper("--cpu-list|-c --all-tasks|-a", 1),
    "nice": _Wrapper("--adjustment|-n= -0|-1|-2|-3|-4|-5|-6|-7|-8|-9?"),
    "ionice": _Wrapper("--class|-c= --classdata|-n= --ignore|-t"),
    "stdbuf": _Wrapper("--input|-i= --output|-o= --error|-e="),
    "nohup": _Wrapper("", kind=_Kind.DROPPED),
    "exec": _Wrapper("", kind=_Kind.DROPPED),
    "setsid": _Wrapper("--wait|-w --fork|-f", kind=_Kind.DROPPED),
    "time": _Wrapper("--portability|-p --verbose|-v --format|-f= --output|-o= --append|-a", kind=_Kind.DROPPED),
    "timeout": _Wrapper("--signal|-s= --kill-after|-k= --preserve-status --foreground --verbose|-v", 1, _Kind.DROPPED),
    "launchcheck": _Wrapper(
        """--level= --device= --engine= --ray-address= --inventory= --timeout= --gpu-memory= --host-memory= --min-busbw=
        --no-history --rehearse --rehearse-steps= --ignore= --stop-on= --warn-only --strict --output= --config=""",
        kind=_Kind.DROPPED,
    ),
    "conda run": _CONDA,
    "mamba run": _CONDA,
    "micromamba run": _CONDA,
    "poetry run": _Wrapper("", kind=_Kind.ENVIRONMENT),
    "uv run": _Wrapper(
        "--no-sync --frozen --locked --active --offline --quiet|-q --project= --extra= --group= --all-extras --no-dev --python|-p= --env-file= --package= --no-project",
        kind=_Kind.ENVIRONMENT,
    ),
    "nsys profile": _Wrapper(_NSYS, kind=_Kind.DROPPED),
}
# The commands that start a container, and the file in plan/containers/ that reads each.
_CONTAINERS = {
    ("apptainer", "exec"): "apptainer",
    ("apptainer", "run"): "apptainer",
    ("singularity", "exec"): "apptainer",
    ("singularity", "run"): "apptainer",
    ("docker", "run"): "docker",
    ("podman", "run"): "docker",
}
# The names by which a shell finds a wrapper. exec is the shell's own, and launchcheck checks for itself.
_FIRST_WORDS = frozenset((*(name.split()[0] for name in _WRAPPERS), *(name for name, _ in _CONTAINERS)))
COMMAND_NAMES = _FIRST_WORDS - {"exec", "launchcheck"}


@dataclass(frozen=True)
class Unwrapped:
    command_at: int
    context: Context  # as the command inside finds it
    words: tuple[str, ...]  # to put in front of the probe
    unknown: tuple[str, ...]
    runs_scripts: bool  # `uv run train.py` supplies the interpreter
    suits_the_hook: bool  # bash behind it is handed BASH_ENV, and no clock runs while its launches are checked


def container_command(argv: Sequence[str], context: Context) -> "ContainerCommand | None":
    start = 1
    while start < len(argv) and argv[start] in ("-q", "--quiet", "-s", "--silent", "container"):
        start += 1
    reader = _CONTAINERS.get((os.path.basename(argv[0]), "".join(argv[start : start + 1])))
    if reader is None:
        return None
    command: ContainerCommand | None = import_module(f"launchcheck.plan.containers.{reader}").read(argv, start, context)
    return command


def unwrap(argv: Sequence[str], context: Context) -> Unwrapped | None:
    """A container counts as a wrapper here, for those who only want to know what it runs."""
    if (command := container_command(argv, context)) and command.command_at < len(argv):
        context = replace(context, container=command.container.name, opaque=True)
        return Unwrapped(command.command_at, context, (), command.not_understood, False, False)
    first = os.path.basename(argv[0])
    name = first if first in _WRAPPERS else " ".join([first, *argv[1:2]])
    if name not in _WRAPPERS:
        return None
    wrapper = _WRAPPERS[name]
    options = Options(wrapper.options, "getopt").parse(argv, len(name.split()))
    at = options.end + wrapper.operands
    if name == "env":
        if "".join(argv[at : at + 1]) == "-":
            options.given.append(Given("ignore-environment", "-", (), range(at, at + 1)))
            at += 1
        assignments = list(itertools.takewhile(re.compile(r"[^=/]+=").match, argv[at:]))
        at, context = at + len(assignments), _after_env(options, assignments, context)
    if at >= len(argv):
        return None
    words = () if wrapper.kind == _Kind.DROPPED else tuple(argv[:at])
    if wrapper.kind == _Kind.ENVIRONMENT:
        context = replace(context, opaque=True, cwd=context.path(options.text("cwd")))
    if name == "uv run" and not options.last("no-sync"):
        words = (*words[:2], "--no-sync", *words[2:])
        context = replace(context, left_out="uv run would first install the project's packages")
    suits_the_hook = _suits_the_hook(name, options, argv[:at])
    return Unwrapped(at, context, words, tuple(options.unknown), name == "uv run", suits_the_hook)


def _suits_the_hook(name: str, options: Parsed, words: Sequence[str]) -> bool:
    if _WRAPPERS[name].kind == _Kind.ENVIRONMENT or name in ("timeout", "launchcheck", "nsys profile"):
        return False
    return not options.last("ignore-environment") and "BASH_ENV" not in " ".join(words)


def _after_env(options: Parsed, assignments: Sequence[str], context: Context) -> Context:
    unset = {option.value for option in options.every("unset")}
    env = (
        {}
        if options.last("ignore-environment")
        else {name: value for name, value in context.env.items() if name not in unset}
    )
    env.update(word.partition("=")[::2] for word in assignments)
    return replace(context, env=env, cwd=context.path(options.text("chdir")) if options.last("chdir") else context.cwd)
