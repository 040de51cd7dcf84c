"""Under Slurm, Lightning starts no process itself, and expects a task for each device. Source: its SLURMEnvironment."""

import re
from collections import Counter
from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.uses import first_use
from launchcheck.model.plan import Plan
from launchcheck.model.program import TrainerSize, UseKind
from launchcheck.model.words import count
from launchcheck.rules.diagnosis import Diagnosis, certain_if, diagnosis

_HIDES_SLURM = re.compile(
    r"(-u|--unset)[ =]?SLURM_N(TASKS|NODES)\w* | SLURM_N(TASKS|NODES)\w*=|(-J|--job-name)[ =]?(bash|interactive) "
)


def findings(case: Case) -> Iterator[Diagnosis]:
    plan = case.plan
    use = first_use(plan.program, UseKind.TRAINER)
    if use is None or use.trainer is None or not plan.ranks or not _relies_on_slurm(case):
        return
    tasks = Counter(rank.host for rank in plan.ranks)
    started = TrainerSize(devices=max(tasks.values()), hosts=len(tasks))
    wanted = TrainerSize(use.trainer.devices or started.devices, use.trainer.hosts or started.hosts)
    if wanted == started:
        return
    layout = f"{count(started.devices, 'task')} on each of {count(started.hosts, 'host')}"
    lines = [
        f"{use.place} gives Lightning {_arguments(use.trainer)}, and Slurm starts {layout}",
        "Under Slurm, Lightning starts no process by itself.",
    ]
    fix = f"srun --nodes={wanted.hosts} --ntasks-per-node={wanted.devices} …\n{_arguments(started)}"
    too_few = wanted.devices * wanted.hosts > len(plan.ranks)
    basis = certain_if(use.certain and too_few and not (_is_alone_in_a_batch_script(plan) or plan.layout_guessed))
    is_refused = wanted.hosts != started.hosts or _states_its_tasks_per_host(plan, started.devices)
    doubt = "without --ntasks-per-node, Lightning trains on the tasks that there are" if too_few else None
    yield diagnosis("not-enough-slots", "program", basis, lines, fix, doubt=None if is_refused else doubt)


def _states_its_tasks_per_host(plan: Plan, tasks: int) -> bool:
    """Lightning holds `devices` against SLURM_NTASKS_PER_NODE alone."""
    return bool(plan.rank_count and plan.rank_count.per_host) or plan.env.get("SLURM_NTASKS_PER_NODE") == str(tasks)


def _relies_on_slurm(case: Case) -> bool:
    """Lightning takes these two job names for an interactive session, where it does start its own processes."""
    plan = case.plan
    if plan.variable(plan.ranks[0], "SLURM_JOB_NAME") in ("bash", "interactive") or case.evidence.absent:
        return False
    if _HIDES_SLURM.search(" ".join([*plan.argv, *plan.wrappers, ""])):
        return False
    return plan.traits.is_scheduler or _is_alone_in_a_batch_script(plan)


def _is_alone_in_a_batch_script(plan: Plan) -> bool:
    return plan.traits.is_plain_python and not plan.task_of and "SLURM_NTASKS" in plan.env


def _arguments(trainer: TrainerSize) -> str:
    given = {"devices": trainer.devices, "num_nodes": trainer.hosts}
    return ", ".join(f"{name}={value}" for name, value in given.items() if value)
