"""Workers that the program starts itself."""

from launchcheck.analysis.case import Case


def probes_workers(case: Case) -> bool:
    """Whether the probe can start ranks as the program would."""
    plan = case.plan
    workers = plan.program.workers if plan.program else None
    is_alone = len(plan.ranks) == 1 and not (plan.task_of or plan.launcher_argv)
    return bool(workers and workers.one_a_gpu and is_alone and case.own_visible is None)
