"""How the job's ranks talk to each other, so that the probe's can do the same."""

import re

from launchcheck.model.enums import Device, Level
from launchcheck.model.plan import UNKNOWN, VISIBLE, Plan
from launchcheck.model.program import GPU_FRAMEWORKS, JAX_USERS, Program
from launchcheck.model.stages import Stage

NO_TORCH = "the job does not use torch"


def does_without_torch(plan: Plan) -> bool:
    """torchrun imports torch, but a program of another framework's uses none of it."""
    program = plan.program
    if program is None or not program.does_without_torch:
        return False
    only_launcher_says_horovod = plan.traits.implies_horovod and not program.imports_any(("horovod",))
    return program.imports_any(tuple(GPU_FRAMEWORKS)) or not (plan.traits.implies_torch or only_launcher_says_horovod)


def is_a_jax_job(plan: Plan) -> bool:
    return does_without_torch(plan) and plan.program is not None and plan.program.imports_any(JAX_USERS)


def own_stack(plan: Plan) -> list[Stage]:
    """The stages that try the job's Horovod, MPI or JAX."""
    program = plan.program
    if is_a_jax_job(plan):
        return [Stage.JAX]
    if program is None or plan.task_of or plan.traits.implies_torch or plan.forks_in_place_of_launcher:
        return []
    stages = []
    only_launcher_says_so = plan.traits.implies_horovod and not program.imports_any(("horovod",))
    if only_launcher_says_so or program.imports_any(("horovod.torch",)):
        stages.append(Stage.HOROVOD)
    imports_mpi = program.imports_any(("mpi4py",)) and plan.controller != "gloo"
    # Where only some hosts' Python has mpi4py, their ranks would wait for the others until the deadline.
    if imports_mpi or (plan.traits.implies_mpi and not _pythons_may_differ(plan, program)):
        stages.append(Stage.MPI)
    return stages


def _pythons_may_differ(plan: Plan, program: Program) -> bool:
    """Whether other hosts look the job's Python up on a PATH of their own."""
    is_looked_up = program.python_word and "/" not in program.python_word
    return bool(is_looked_up and plan.other_hosts and plan.remote and not plan.remote.passes("PATH"))


def in_place_of_torch_group(plan: Plan) -> Stage | None:
    """`horovod`, `mpi` or `jax`, for a job that talks through that alone."""
    program, stages = plan.program, own_stack(plan)
    if Stage.JAX in stages:
        return Stage.JAX
    if program is None or (program.group and program.group.backend != "mpi"):
        return None
    if program.imports_any(("torch.distributed",)) and not (program.makes_no_group or program.group):
        return None
    if Stage.HOROVOD in stages and program.imports_any(("horovod.torch",)):
        return Stage.HOROVOD
    return Stage.MPI if Stage.MPI in stages and program.imports_any(("mpi4py",)) else None


def why_no_torch_group(plan: Plan) -> str | None:
    """None where the probe makes one. Inside a task it stands in for MPI, which cannot be started twice."""
    program = plan.program
    if in_place_of_torch_group(plan):
        return "the job makes no torch.distributed group"
    if does_without_torch(plan):
        return NO_TORCH
    if program and program.makes_no_group and not program.imports_any(("horovod", "mpi4py")):
        return "the job makes no process group"
    return None


def why_no_other_collectives(plan: Plan, level: Level) -> str | None:
    """For a job that has a torch group."""
    if plan.program and plan.program.only_all_reduces and level != Level.FULL:
        return "the program is seen to use none but the all-reduce"
    return None


def torch_backend(plan: Plan, device: Device) -> str:
    group = plan.program.group if plan.program else None
    return "gloo" if device == Device.CPU or (group and group.backend == "gloo") else "nccl"


def group_size(plan: Plan) -> int | None:
    """torch takes it from the program or from WORLD_SIZE, however many ranks the command starts."""
    group = plan.program.group if plan.program else None
    if group is None or not plan.ranks:
        return None
    given = plan.variable(plan.ranks[0], "WORLD_SIZE") or ""
    return group.size or (int(given) if re.fullmatch("[1-9][0-9]{0,8}", given) else None)


def why_several_groups(plan: Plan) -> str | None:
    """Ranks of different groups may share a GPU, and need no way to each other."""
    size = group_size(plan)
    if size is None or size >= len(plan.ranks):
        return None
    return f"the {len(plan.ranks)} ranks do not make one group, since each has a world size of {size}"


def torch_group_doubt(plan: Plan, device: Device) -> str | None:
    """Why the job might not make the group that the probe makes."""
    program = plan.program
    if program is None or program.group is None or not plan.uses("torch"):
        return "the job is not seen to make a torch.distributed group"
    group = program.group
    if not group.reached:
        return f"the job may do without its group ({group.place})"
    if not group.is_used and torch_backend(plan, device) == "nccl":
        return f"NCCL starts at its first collective, and the only rank is not seen to make one ({group.place})"
    # Without GPUs, NCCL is no choice that could work.
    if group.backend == "mpi" or (not group.certain and device == Device.CUDA):
        return f"the job's back end may be another ({group.place})"
    return why_several_groups(plan) or variables_doubt(plan)


def variables_doubt(plan: Plan) -> str | None:
    variables = plan.program.variables if plan.program else {}
    unknown = [name for name, value in variables.items() if value == UNKNOWN and name != VISIBLE]
    return f"the program may set {unknown[0]}, which the probe did not" if unknown else None
