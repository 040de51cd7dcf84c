"""Adds to a program what follows from its settings. Hydra's answer may bring more of them, so this can run twice."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from launchcheck.model.files import Files
from launchcheck.model.plan import Plan
from launchcheck.model.program import Program, ProgramKind, UseKind
from launchcheck.model.questions import Questions
from launchcheck.model.storage import HubItem
from launchcheck.program import places
from launchcheck.program.libraries import deepspeeds_operators
from launchcheck.program.lightning import with_trainers_settings
from launchcheck.program.settings import WANTED, ConfigFiles, as_hydra_composes, in_arguments
from launchcheck.program.sources import Sources

_LONGEST_VALUE = 1000


def with_settings(plan: Plan, files: Files, composed: Mapping[str, str]) -> Plan:
    program = plan.program
    if program is None or program.kind == ProgramKind.OTHER or plan.server:
        return plan
    sees_files = bool(program.cwd) and (plan.is_inside_a_container or not plan.container) and not plan.ray
    typed = [*in_arguments(program.arguments), *as_hydra_composes(composed)]
    config = ConfigFiles(files, program.cwd, program.search_path or "", plan.written)
    given = [*config.settings_named_by(typed), *typed] if sees_files else typed
    wanted = [each for each in given if WANTED.fullmatch(each.name) and len(each.value) < _LONGEST_VALUE]
    program = replace(program, settings=tuple(wanted), uses=(*program.uses, *config.faults))
    program = with_trainers_settings(program, has_peers=len(plan.ranks) > 1 or bool(plan.task_of))
    if not sees_files:
        return replace(plan, program=replace(program, outputs=()))
    env = {**program.surroundings, **(plan.ranks[0].env if plan.ranks else {})}
    program = replace(
        program,
        uses=(*program.uses, *deepspeeds_operators(program, Sources(float("inf"), files))),
        outputs=places.outputs(program, env),
        hub_items=() if plan.script_because else _hub_items(program, env, files),
    )
    if any(use.kind == UseKind.COMPILES for use in program.uses):
        program = replace(program, questions=replace(program.questions or Questions(), needs_toolchain=True))
    return replace(plan, program=program)


def _hub_items(program: Program, env: Mapping[str, str], files: Files) -> tuple[HubItem, ...]:
    """None for a script that picks a cache of its own, and not what it saves itself."""
    items = places.hub_items(program, env)
    source = os.fsdecode(files.beginning(os.path.join(program.cwd, program.name), 2**20)) if items else ""
    if re.search(r"""HF_HOME|(HF_\w+|TRANSFORMERS)_CACHE|cache_dir ?= ?f?['"]""", source):
        return ()
    return tuple(each for each in items if not re.search(rf"save\w*\(.{re.escape(each.name)}\b", source))
