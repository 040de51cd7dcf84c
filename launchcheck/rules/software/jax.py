"""The job's own JAX: whether it runs on the GPUs, and on all that the job has."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.jax_devices import chosen_devices
from launchcheck.model.enums import Device
from launchcheck.model.program import JaxStart
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Trial
from launchcheck.model.words import count
from launchcheck.rules.devices.phrases import RUN_ON_CPU
from launchcheck.rules.diagnosis import INFERRED, OBSERVED, Diagnosis, Impact, Line, diagnosis, fact, incomplete
from launchcheck.rules.stage_check import stage_check


def checks(case: Case) -> Iterator[Check]:
    if case.is_a_jax_job:
        yield stage_check(case, Stage.JAX, _detail)


def _detail(trial: Trial) -> str:
    seen = trial.ranks[0].jax
    if seen is None:
        return "values verified"
    processes = "1 process" if seen.size == 1 else f"{seen.size} processes"
    return f"{seen.version}: {count(seen.all_devices, f'{seen.platform} device')} in {processes}; values verified"


def findings(case: Case) -> Iterator[Diagnosis]:
    program = case.plan.program
    if not (case.is_a_jax_job and program):
        return
    on_cpu = [rank for rank in (case.trial.ranks if case.trial else ()) if rank.jax and rank.jax.platform == "cpu"]
    if on_cpu and case.probe_device == Device.CUDA and not case.plan.variable(case.plan.ranks[0], "JAX_PLATFORMS"):
        lines: list[Line] = [fact("JAX finds no GPU on {hosts}, and will run on the CPU")]
        fixes = ["install JAX's CUDA plugin in the job's environment: pip install 'jax[cuda12]'", RUN_ON_CPU]
        hosts = dict.fromkeys(rank.host for rank in on_cpu)
        yield diagnosis("no-visible-gpu", "jax", OBSERVED, lines, fixes, impact=Impact.HARMS, hosts=hosts)
    if program.jax:
        yield from _idle_gpus(case, program.jax)
        yield from _started_by_other_commands(case, program.jax)


def _idle_gpus(case: Case, start: JaxStart) -> Iterator[Diagnosis]:
    if start.devices is not None or "JAX_LOCAL_DEVICE_IDS" in case.plan.env:
        return
    for host, assignments in case.assignments.items():
        gpus = len(assignments[0].visible.gpus)
        if len(assignments) == 1 < gpus and chosen_devices(case.plan, assignments[0].rank):
            lines: list[Line] = [
                fact("JAX uses one of the {gpus} GPUs that the job has on {hosts}", gpus=gpus),
                f"Under Slurm or Open MPI, {start.place} gives each process only the GPU of its local rank.",
            ]
            fixes = [
                f"start {gpus} tasks on each host",
                f"export JAX_LOCAL_DEVICE_IDS={','.join(map(str, range(gpus)))}",
            ]
            yield diagnosis("gpus-unused", "devices", INFERRED, lines, fixes, impact=Impact.HARMS, hosts=[host])


def _started_by_other_commands(case: Case, start: JaxStart) -> Iterator[Diagnosis]:
    seen = case.trial.ranks[0].jax if case.trial else None
    if (
        seen
        and seen.size == 1
        and len(case.plan.ranks) == 1
        and start.processes != 1
        and case.plan.traits.is_plain_python
    ):
        lines = [f"{start.place} joins processes that other commands start, and only this one's devices were checked"]
        yield incomplete("jax", lines, "start them with one command, as in: launchcheck mpirun -np 2 python …")
