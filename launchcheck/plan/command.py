"""Recognises the launcher and puts the plan together."""

import importlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from launchcheck.model.plan import Plan, Port, Rank
from launchcheck.plan.context import Context, Launch, Refused
from launchcheck.plan.interpreter import is_python, read_python_command, script_python
from launchcheck.plan.target import find_program, missing_command

# Command or module → launcher, whose reader is the module of that name here.
_COMMANDS = {
    "horovodrun": "horovodrun",
    "torchrun": "torchrun",
    "mpirun": "mpirun",
    "mpiexec": "mpirun",
    "orterun": "mpirun",
}
_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "horovod.runner.launch": "horovodrun",
}
_VARIABLES_THAT_MATTER = re.compile(
    r"(CUDA|NVIDIA|NCCL|GLOO|HOROVOD|TORCH|PYTORCH|PET|MASTER|OMP|OMPI_COMM_WORLD)_\w+|(LOCAL_)?(RANK|WORLD_SIZE)|LD_LIBRARY_PATH"
    r"|SLURM_(JOB_ID|PROCID|LOCALID|(STEP_|JOB_)?GPUS\w*|TRES_\w+)|PBS_(JOBID|GPUFILE)|NGPUS|LSB_JOBID|KUBERNETES_SERVICE_HOST"
)
# What tells a process that a launcher started it: the launcher, and the variables for the size and the local rank.
_TASK_VARIABLES = (
    ("torchrun", "WORLD_SIZE", "LOCAL_RANK"),
    ("horovodrun", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK"),
    ("mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("mpirun", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("srun", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)


def make_plan(argv: Sequence[str], context: Context) -> Plan:
    env = {name: value for name, value in context.env.items() if _VARIABLES_THAT_MATTER.fullmatch(name)}
    launch, start = _recognise(argv, context)
    if launch is None:
        missing = () if context.which(argv[0]) else (missing_command(argv[0], context),)
        return Plan(tuple(argv), env=env, mistakes=missing, not_understood=(argv[0],))
    task_of = None
    try:
        if launch.launcher == "python":
            task_of = _one_process(context, launch)
        else:
            importlib.import_module(f"launchcheck.plan.{launch.launcher}").read(argv, start, context, launch)
    except Refused as refusal:
        return Plan(
            tuple(argv),
            launch.launcher,
            env=env,
            mistakes=(refusal.mistake,),
            not_understood=tuple(launch.not_understood),
        )
    if launch.launcher != "python" and context.which(argv[0]) is None:
        launch.mistakes.append(missing_command(argv[0], context))
    inner = replace(context, env={**context.env, **launch.program_env}, cwd=context.path(launch.program_cwd or ""))
    program = find_program(argv, launch, inner if launch.program_env or launch.program_cwd else context)
    return Plan(
        argv=tuple(argv),
        launcher=launch.launcher,
        world_size=launch.world_size,
        ranks=tuple(launch.ranks),
        program=program,
        env=env,
        launcher_argv=(*argv[:start], *launch.launcher_argv) if launch.launcher_argv else (),
        controller=launch.controller,
        port=launch.port or _port_from_variable(launch, context.env),
        rank_count=launch.rank_count,
        gpu_flag=launch.gpu_flag,
        task_of=task_of,
        mistakes=tuple(launch.mistakes),
        not_understood=tuple(launch.not_understood),
    )


def _command_name(word: str) -> str:
    return re.sub(r"\.(hydra|mpich|openmpi)$", "", os.path.basename(word))


def _recognise(argv: Sequence[str], context: Context) -> tuple[Launch | None, int]:
    """The launcher, and the index of the word that names it."""
    word = argv[0]
    if _command_name(word) in _COMMANDS:
        return Launch(_COMMANDS[_command_name(word)], 0), 0
    path = context.which(word)
    if is_python(word):
        command = read_python_command(argv, 1)
        launcher = _MODULES.get(command.target) if command.kind == "module" else None
        launcher = _COMMANDS.get(_command_name(command.target)) if command.kind == "script" else launcher
        if launcher:
            return Launch(launcher, 0, own_python=(path,) if path else ()), command.arguments_at - 1
        return Launch("python", 0), 0
    # An installed command that is written in Python may well be a launcher that we do not know.
    own_script = word.endswith(".py") or os.path.basename(os.path.dirname(path or "")) != "bin"
    return (Launch("python", 0) if path and own_script and script_python(path, context) else None), 0


def _one_process(context: Context, launch: Launch) -> str | None:
    """Returns the launcher that started this process as one task of several, if one did."""
    launch.world_size = 1
    launch.ranks = [Rank(0, 0, context.node.host)]
    for launcher, size, local_rank in _TASK_VARIABLES:
        tasks, own = context.env.get(size, ""), context.env.get(local_rank, "")
        if re.fullmatch("[0-9]{1,9}", own) and (int(own) or tasks not in ("", "0", "1")):
            launch.ranks = [Rank(0, int(own), context.node.host)]
            return launcher
    return None


def _port_from_variable(launch: Launch, env: Mapping[str, str]) -> Port | None:
    """A program may or may not listen on the MASTER_PORT that it is handed."""
    value = launch.program_env.get("MASTER_PORT", env.get("MASTER_PORT", ""))
    if (
        launch.launcher == "torchrun"
        or "RANK" in env
        or not re.fullmatch("[0-9]{1,5}", value)
        or not 0 < int(value) < 65536
    ):
        return None
    return Port(int(value), f"MASTER_PORT={value}", "MASTER_PORT={}", certain=False)
