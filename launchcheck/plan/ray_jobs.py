"""Jobs whose workers Ray starts: whether there is a cluster for them, and what they ask of it."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.plan import UNKNOWN, Plan, Traits
from launchcheck.model.program import Import, Program, ProgramKind, RayUse, TorchGroup, UseKind, Workers
from launchcheck.model.ray_job import GpuDemand, RayJob
from launchcheck.plan.context import Context

_ALWAYS_USE_RAY = re.compile(r"(verl\.trainer|recipe\.\w+)\.main_\w+|openrlhf\.cli\.train_ppo_ray")


def may_have_a_cluster(context: Context) -> bool:
    """Whether ray.init() would join one, or an earlier line of the script may have started one."""
    return _has_a_cluster(context) or bool(context.left_out)


def _has_a_cluster(context: Context) -> bool:
    """`ray start` leaves a file with the address. Source: ray/_common/utils.py of 2.61."""
    folder = context.env.get("RAY_TMPDIR") or context.env.get("TMPDIR") or "/tmp"
    address = context.env.get("RAY_ADDRESS")
    return address != "local" and bool(address or context.files.exists(os.path.join(folder, "ray/ray_current_cluster")))


def with_ray(plan: Plan, context: Context) -> Plan:
    """For a plan whose program has been read."""
    program = plan.program
    if program is None:
        return plan
    use = _by_its_module(program) or program.ray
    use = use and replace(use, demand=use.demand or _verls_demand(program.arguments))
    if plan.ray:
        return _on_a_cluster(plan, program, plan.ray, use)
    if use is None or not plan.traits.is_plain_python or plan.task_of or plan.container:
        return plan
    # A script's own variables, and the cluster that it may start, show only once it runs.
    env = {**context.env, **plan.ranks[0].env}
    if use.address is None or UNKNOWN in env.get("RAY_ADDRESS", "") or (plan.left_out and not use.address):
        return plan
    if use.address == "local" or not (use.address or _has_a_cluster(replace(context, env=env))):
        return replace(plan, program=_on_this_host(program, use))
    doubt = None if use.certain else f"{use.place} may not be reached as it is written"
    left_out = "its runtime environment" if use.has_runtime_env else None
    job = RayJob(use.address, program.interpreter, doubt=doubt, left_out=left_out)
    return _on_a_cluster(
        replace(plan, launcher="ray", traits=Traits(forks_its_ranks=True), port=None), program, job, use
    )


def _by_its_module(program: Program) -> RayUse | None:
    if program.kind != ProgramKind.MODULE or not _ALWAYS_USE_RAY.fullmatch(program.name):
        return None
    if any("address=" in word for word in program.arguments):
        return RayUse(program.name, address=None)
    return RayUse(program.name, has_runtime_env=True)


def _verls_demand(arguments: Sequence[str]) -> GpuDemand | None:
    """Hydra's overrides. Source: verl/trainer/main_ppo.py of 0.9."""
    values = dict(word.lstrip("+").partition("=")[::2] for word in arguments)
    hosts, gpus = values.get("trainer.nnodes", ""), values.get("trainer.n_gpus_per_node", "")
    if not re.fullmatch("[0-9]{1,6} [0-9]{1,6}", f"{hosts} {gpus}"):
        return None
    origin = f"trainer.nnodes={hosts} with trainer.n_gpus_per_node={gpus}"
    return GpuDemand(int(hosts) * int(gpus), origin, int(gpus), int(hosts))


def _on_this_host(program: Program, use: RayUse) -> Program:
    """It starts a Ray of its own, which has this host's GPUs."""
    number = int(use.demand.gpus) if use.demand else use.workers
    workers = Workers("Ray", use.place, one_a_gpu=True, most=number)
    return replace(program, ray=use, workers=None if number == 1 else workers, stays_on_cpu=not use.uses_gpus)


def _imports_only_ray(program: Program) -> bool:
    """Its core, that is, beside the standard library and NumPy."""
    packages = {each.module.partition(".")[0] for each in program.imports} - {"ray", "numpy", *sys.stdlib_module_names}
    return not packages and not program.imports_any(("ray.train", "ray.rllib", "ray.serve", "ray.air", "ray.tune"))


def _on_a_cluster(plan: Plan, program: Program, job: RayJob, use: RayUse | None) -> Plan:
    """The ranks are the cluster's to decide. What the program does with files and devices, it does in its driver."""
    demand = (use.demand if use else None) or job.demand or _verls_demand(program.arguments)
    job = replace(job, demand=demand, uses_gpus=bool(job.demand) or use is None or use.uses_gpus)
    if use and use.has_runtime_env and not job.left_out:
        job = replace(job, left_out="its runtime environment")
    is_a_server = program.kind == ProgramKind.PACKAGED
    trains = is_a_server or bool(use and use.workers and program.imports_any(("ray.train.torch",), certainly=True))
    # A package that only the driver imports need not be on the workers' hosts.
    imports = [replace(each, certain=False) for each in program.imports if not (each.file or each.module == "torch")]
    has_no_torch = program.source_read and (program.does_without_torch or _imports_only_ray(program))
    program = replace(
        program,
        imports=(*imports, *(() if has_no_torch else (Import("torch", certain=trains),))),
        does_without_torch=has_no_torch,
        jax=None,
        outputs=(),
        hub_items=(),
        uses=tuple(each for each in program.uses if each.kind == UseKind.REFUSES),
        group=program.group if is_a_server or has_no_torch else TorchGroup("default", "Ray's workers", reached=trains),
        needs_a_gpu_a_rank=trains,
        device_choice=None,
        workers=None,
        variables={},
        stays_on_cpu=not job.uses_gpus,
        makes_no_group=False,
    )
    world_size = use.workers if use else plan.world_size
    return replace(plan, ray=job, program=program, ranks=(), world_size=world_size, binds_gpus=True)
