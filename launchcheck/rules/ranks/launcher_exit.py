"""A launcher that ended early, although no rank was seen to break."""

from launchcheck.analysis.case import Case
from launchcheck.analysis.culprits import tail
from launchcheck.analysis.relevance import doubt_about
from launchcheck.logs.classify import known_fault, ranks_blamed_in
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Trial
from launchcheck.model.words import ending
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, diagnosis, incomplete


def launcher_gave_up(case: Case, trial: Trial, exit_status: int) -> Diagnosis:
    output = "\n".join([trial.output, *(rank.output for rank in trial.ranks)])
    started = any(rank.stage for rank in trial.ranks)
    if not case.plan.launcher_argv or (not started and "launchcheck's probe" in output):
        lines = [f"the probe {ending(exit_status)} before its ranks finished", *tail(output)]
        return incomplete("ranks", lines, "run the check again")
    if started:
        code, when = "rank-crashed", "before its ranks finished"
    else:
        code, when = "launcher-failed", "before it started a rank"
    lines = [f"{case.plan.launcher} {ending(exit_status)} {when}"]
    if known := known_fault(output):
        code = known.code
        lines.append("| " + known.line[:300])
    else:
        lines += tail(output, 12)
    blamed = ranks_blamed_in(output)
    stage = _stage_under_way(trial)
    doubt = doubt_about(case, trial, stage or Stage.START, blamed) if stage or case.plan.left_out else None
    return diagnosis(code, "ranks", OBSERVED, lines, doubt=doubt, ranks=blamed, hosts=case.host_of(blamed), stage=stage)


def _stage_under_way(trial: Trial) -> Stage | None:
    return next((rank.stage for rank in trial.ranks if rank.stage and not rank.finished), None)
