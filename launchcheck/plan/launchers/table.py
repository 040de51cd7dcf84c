"""The launchers: what each is called, and what it is like. The module of a launcher's name reads its command line."""

import importlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from launchcheck.model.plan import Plan, Traits
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.interpreter import is_python, read_python_command


class Launcher(NamedTuple):
    commands: tuple[str, ...]
    modules: tuple[str, ...]  # for python -m
    traits: Traits


PLAIN_PYTHON = "python"
LAUNCHERS = {
    PLAIN_PYTHON: Launcher((), (), Traits(is_plain_python=True, forks_its_ranks=True)),
    "torchrun": Launcher(
        ("torchrun",),
        ("torch.distributed.run", "torch.distributed.launch"),
        Traits(forks_its_ranks=True, implies_torch=True, free_port_flag="--standalone"),
    ),
    "deepspeed": Launcher(
        ("deepspeed", "ds"),
        ("deepspeed.launcher.runner",),
        Traits(forks_its_ranks=True, implies_torch=True, sets_visibility=True, only_passes_port_on=True),
    ),
    "accelerate": Launcher(
        ("accelerate-launch",),
        ("accelerate.commands.launch",),
        Traits(forks_its_ranks=True, implies_torch=True, sets_visibility=True),
    ),
    "horovodrun": Launcher(
        ("horovodrun",),
        ("horovod.runner.launch",),
        Traits(implies_horovod=True, serves_horovod=True, finds_own_interface=True, local_rank_code="hvd.local_rank()"),
    ),
    "mpirun": Launcher(
        ("mpirun", "mpiexec", "orterun"),
        (),
        Traits(implies_mpi=True, serves_horovod=True, local_rank_code="local_rank"),
    ),
    "srun": Launcher(
        ("srun",),
        (),
        Traits(serves_horovod=True, is_scheduler=True, local_rank_code='int(os.environ["SLURM_LOCALID"])'),
    ),
}

_COMMANDS = {command: name for name, launcher in LAUNCHERS.items() for command in launcher.commands}
_MODULES = {module: name for name, launcher in LAUNCHERS.items() for module in launcher.modules}
_BUILDS = ("", ".hydra", ".mpich", ".openmpi")  # Debian installs each MPI's mpirun under a name of its own
# The names by which a shell finds a launcher. `python -m torch.distributed.run` is found as python.
COMMAND_NAMES = frozenset(
    {*_COMMANDS, "accelerate", *(name + build for name in ("mpirun", "mpiexec") for build in _BUILDS)}
)


def with_traits(plan: Plan) -> Plan:
    """For a plan whose launcher is settled."""
    port = plan.port
    if port and "torch.distributed.launch" in plan.argv:  # before torch 1.9 it had no store of its own
        port = replace(port, only_passed_on=True)
    return replace(plan, port=port, traits=LAUNCHERS[plan.launcher].traits if plan.launcher in LAUNCHERS else Traits())


def recognise(argv: Sequence[str], context: Context) -> tuple[Launch, int] | None:
    """The launcher, and the index of the last word of its name."""
    start = 0
    python: tuple[str, ...] = ()
    if is_python(argv[0]):
        command = read_python_command(argv, 1)
        start, path = command.arguments_at - 1, context.which(argv[0]) or (argv[0] if context.opaque else None)
        python = (path,) if path else ()
        if command.kind != "script":
            return (
                (Launch(_MODULES[command.target], 0, own_python=python), start)
                if command.kind == "module" and command.target in _MODULES
                else None
            )
    name = re.sub(r"\.(hydra|mpich|openmpi)$", "", os.path.basename(argv[start]))
    if name == "accelerate" and list(argv[start + 1 : start + 2]) == ["launch"]:
        return Launch("accelerate", 0, own_python=python), start + 1
    return (Launch(_COMMANDS[name], 0, own_python=python), start) if name in _COMMANDS else None


def read_launcher(argv: Sequence[str], start: int, context: Context, launch: Launch) -> None:
    importlib.import_module(f"launchcheck.plan.launchers.{launch.launcher}").read(argv, start, context, launch)
