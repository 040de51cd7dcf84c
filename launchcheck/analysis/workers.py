"""Workers that the program starts itself."""

from launchcheck.analysis.case import Case
from launchcheck.model.plan import UNKNOWN


def probes_workers(case: Case) -> bool:
    """Whether the probe can start ranks as the program would."""
    plan = case.plan
    workers = plan.program.workers if plan.program else None
    is_alone = len(plan.ranks) == 1 and not (plan.task_of or plan.launcher_argv)
    # Ray sets that variable for its workers, so its programs are full of lines that mention it.
    keeps_its_gpus = case.own_visible is None or (case.own_visible == UNKNOWN and plan.program and plan.program.ray)
    return bool(workers and workers.one_a_gpu and is_alone and keeps_its_gpus)
