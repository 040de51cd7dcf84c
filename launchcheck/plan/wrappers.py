"""Commands that run another command: env, numactl, conda run, containers and the like."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from launchcheck.plan.context import Context
from launchcheck.plan.options import Options, Parsed


class _Kind(Enum):
    KEPT = auto()  # the probe runs in it too
    DROPPED = auto()  # the probe runs without it, since it would write a log or cut the probe short
    ENVIRONMENT = auto()  # it activates a Python environment
    CONTAINER = auto()


class _Wrapper(NamedTuple):
    options: str
    operands: int = 0  # words between its options and the command
    kind: _Kind = _Kind.KEPT


_CONDA = _Wrapper(
    "--name|-n= --prefix|-p= --cwd= --no-capture-output|--live-stream|-s --verbose|-v --dev --attach|-a= --root-prefix|-r=",
    kind=_Kind.ENVIRONMENT,
)
_APPTAINER = _Wrapper(
    """--nv --nvccli --rocm --bind|-B= --mount= --env= --env-file= --cleanenv|-e --contain|-c --containall|-C --home|-H=
    --no-home --no-mount= --pwd|--cwd= --overlay|-o= --writable|-w --writable-tmpfs --fakeroot|-f --workdir|-W= --ipc|-i
    --scratch|-S= --userns|-u --pid|-p --net|-n --network= --compat --no-eval --app= --sharens""",
    1,
    _Kind.CONTAINER,
)
_DOCKER = _Wrapper(
    """--rm --interactive|-i --tty|-t --detach|-d --init --privileged --read-only --gpus= --volume|-v= --mount= --env|-e=
    --env-file= --workdir|-w= --name= --network|--net= --ipc= --pid= --shm-size= --ulimit= --user|-u= --publish|-p=
    --runtime= --device= --cap-add= --security-opt= --memory|-m= --cpus= --cpuset-cpus= --hostname|-h= --label|-l=
    --add-host= --group-add= --tmpfs= --restart= --platform= --pull= --userns= --uts=""",
    1,
    _Kind.CONTAINER,
)
_WRAPPERS = {
    "env": _Wrapper("--ignore-environment|-i --unset|-u= --chdir|-C="),
    "numactl": _Wrapper(
        "--cpunodebind|-N= --cpubind= --membind|-m= --physcpubind|-C= --interleave|-i= --preferred|-p= --localalloc|-l --all|-a --balancing|-b"
    ),
    "taskset": _Wrapper("--cpu-list|-c --all-tasks|-a", 1),
    "nice": _Wrapper("--adjustment|-n="),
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
    "apptainer exec": _APPTAINER,
    "apptainer run": _APPTAINER,
    "singularity exec": _APPTAINER,
    "singularity run": _APPTAINER,
    "docker run": _DOCKER,
    "podman run": _DOCKER,
}
# The names by which a shell finds a wrapper. exec is the shell's own, and launchcheck checks for itself.
COMMAND_NAMES = frozenset(name.split()[0] for name in _WRAPPERS) - {"exec", "launchcheck"}


@dataclass(frozen=True)
class Unwrapped:
    command_at: int
    context: Context  # as the command inside finds it
    words: tuple[str, ...]  # to put in front of the probe
    unknown: tuple[str, ...]
    runs_scripts: bool  # `uv run train.py` supplies the interpreter
    suits_the_hook: bool  # bash behind it is handed BASH_ENV, and no clock runs while its launches are checked


def unwrap(argv: Sequence[str], context: Context) -> Unwrapped | None:
    first = os.path.basename(argv[0])
    name = first if first in _WRAPPERS else " ".join([first, *argv[1:2]])
    if name not in _WRAPPERS:
        return None
    wrapper = _WRAPPERS[name]
    options = Options(wrapper.options, "getopt").parse(argv, len(name.split()))
    at = options.end + wrapper.operands
    if name == "env":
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
    if wrapper.kind == _Kind.CONTAINER:
        context = replace(context, container=first, opaque=True)
    suits_the_hook = _suits_the_hook(name, options, argv[:at])
    return Unwrapped(at, context, words, tuple(options.unknown), name == "uv run", suits_the_hook)


def _suits_the_hook(name: str, options: Parsed, words: Sequence[str]) -> bool:
    if _WRAPPERS[name].kind in (_Kind.ENVIRONMENT, _Kind.CONTAINER) or name in ("timeout", "launchcheck"):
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
