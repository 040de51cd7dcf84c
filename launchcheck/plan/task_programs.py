"""A plan holds one program, and a launcher's tasks may each run it with other arguments, or run another."""

from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.plan import UNKNOWN, Plan
from launchcheck.model.program import PATH_KINDS, Program
from launchcheck.plan.context import unknown


def for_all_tasks(plans: Sequence[Plan]) -> Plan:
    """The first task's plan, less what holds for that task alone. The program has not been read yet."""
    first = replace(
        plans[0],
        left_out=next((plan.left_out for plan in plans if plan.left_out), None),
        not_understood=tuple(dict.fromkeys(word for plan in plans for word in plan.not_understood)),
        written=tuple(sorted({path for plan in plans for path in plan.written})),
    )
    if first.program is None:
        return first
    programs = [plan.program for plan in plans if plan.program and _runs_the_same(plan.program, first.program)]
    if len(programs) < len(plans):
        return replace(first, left_out=first.left_out or "what the other tasks run was not read")
    arguments = tuple(map(_common_word, zip(*(each.arguments for each in programs), strict=True)))
    return replace(first, program=replace(first.program, arguments=arguments))


def _runs_the_same(one: Program, other: Program) -> bool:
    has_as_many_arguments = len(one.arguments) == len(other.arguments)
    return has_as_many_arguments and replace(one, arguments=()) == replace(other, arguments=())


def _common_word(words: Sequence[str]) -> str:
    """Of `--gpu=0` and `--gpu=1`, the part before the value stays."""
    if len(set(words)) == 1:
        return words[0]
    name, equals, _ = words[0].partition("=")
    prefix = name + equals if equals and all(word.startswith(name + equals) for word in words) else ""
    return prefix + unknown("by-task")


def common_reading(programs: Sequence[Program]) -> Program:
    """Of programs that each task has read with its own arguments and variables: what all of them found.

    The first one's paths stay, since they are looked for on its host alone.
    """
    first, others = programs[0], programs[1:]
    found_by_all = set(first.uses).intersection(*(each.uses for each in others))
    uses = tuple(use for use in first.uses if use.kind in PATH_KINDS or use in found_by_all)
    names = dict.fromkeys(name for each in programs for name in each.variables)
    common = replace(first, uses=uses, variables={name: _common_value(name, programs) for name in names})
    if any(each.device_choice != first.device_choice for each in others):
        choice = first.device_choice and replace(first.device_choice, by_local_rank=False, ordinals=())
        common = replace(common, device_choice=choice, follows_devices=False)
    if first.group and any(each.group != first.group for each in others):
        common = replace(common, group=replace(first.group, reached=False))
    return replace(common, needs_a_gpu_a_rank=all(each.needs_a_gpu_a_rank for each in programs))


def _common_value(name: str, programs: Sequence[Program]) -> str | None:
    values = {each.variables.get(name, UNKNOWN) for each in programs}
    return values.pop() if len(values) == 1 else UNKNOWN
