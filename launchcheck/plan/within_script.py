"""What the rest of a running script means for the launch that it has come to."""

from dataclasses import replace

from launchcheck.model.plan import Plan, ScriptRun


def within_the_script(plan: Plan, script: ScriptRun) -> Plan:
    if plan.group and plan.group.most_hosts > 1:
        plan = replace(plan, group=replace(plan.group, has_unchecked_peers=script.starts_peers))
    if plan.program is None or script.background_writer is None:
        return plan
    # What is missing now may be there by the time that the job comes to it.
    mistakes = (replace(each, certain=False) if each.code == "program-not-found" else each for each in plan.mistakes)
    return replace(plan, program=plan.program.after_a_writer(script.background_writer), mistakes=tuple(mistakes))
