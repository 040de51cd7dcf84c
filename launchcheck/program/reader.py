"""Adds to a plan's program what its source shows."""

import os
from collections.abc import Mapping

from launchcheck.model.program import Program, Use
from launchcheck.model.records import replace
from launchcheck.program.device_choice import find_device_choice
from launchcheck.program.follow import follow
from launchcheck.program.sources import read_sources


def read_program(program: Program, env: Mapping[str, str], cwd: str, deadline: float = float("inf")) -> Program:
    if program.kind in ("other", "unseen"):
        return program
    # PYTHONPATH may also name whole installations. Only what lies under the working directory is the job's own.
    entries = [os.path.normpath(os.path.join(cwd, entry)) for entry in env.get("PYTHONPATH", "").split(":") if entry]
    own = [entry for entry in entries if (entry + "/").startswith(cwd.rstrip("/") + "/") and "-packages" not in entry]
    try:
        sources = read_sources(program, [program.search_path or cwd, *own])
        choice = find_device_choice(sources.files)
        program = (
            follow(program, sources.files, [program.search_path or cwd, *own], env, cwd) if sources.files else program
        )
    except RecursionError:
        return program
    absent = [Use("absent-module", each.module, each.place, False) for each in sources.absent[:1]]
    return replace(
        program,
        imports=tuple(sources.imports.values()),
        uses=(*program.uses, *absent),
        source_read=bool(sources.files),
        device_choice=choice,
    )
