"""Whether a checked job can be watched, and from where its ranks are to load the hook."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from launchcheck.agent.host.files import read_text
from launchcheck.agent.watch.folder import new_door
from launchcheck.agent.watch.variables import is_watched
from launchcheck.model.codec import encode
from launchcheck.model.evidence import Evidence
from launchcheck.model.plan import Plan
from launchcheck.model.report import Report
from launchcheck.model.settings import Settings
from launchcheck.model.watch import Door

_INSIDE = "put launchcheck --watch directly in front of the launcher or of python there"


@dataclass(frozen=True)
class Brief:
    """All that the watcher is given."""

    door: Door
    settings: Settings
    evidence: Evidence
    shared_folder: str | None = None  # which other hosts are likely to see


def why_not_watched(plan: Plan, argv: list[str], env: Mapping[str, str]) -> str | None:
    if is_watched(env):
        return "an outer launchcheck watches it already"
    if plan.container:
        return f"its ranks are in a container; {_INSIDE}"
    if plan.server or plan.ray:
        return "the workers of an inference server or of Ray wait for work, and are not watched"
    if plan.program and {"-I", "-E", "-S"} & set(plan.program.interpreter):
        return "python -I, -E and -S load no hook"
    if os.path.basename(argv[0]) in ("sbatch", "qsub", "bsub"):
        return f"it runs later, from its script; {_INSIDE}"
    # With the hook in it, a shell's $PYTHONPATH:lib or ${PYTHONPATH:-lib} would come to mean something else.
    scripts = [word for word in argv if word.endswith((".sh", ".bash", ".sbatch", ".slurm")) and os.path.isfile(word)]
    if any(re.search(r"\$\{?PYTHONPATH|PYTHONPATH=", text) for text in (*argv, *map(read_text, scripts))):
        return f"the command sets PYTHONPATH, by which the ranks are reached; {_INSIDE}"
    return None


def brief_for(report: Report, settings: Settings, env: Mapping[str, str]) -> object:
    """As JSON, since it has to outlive an exec."""
    evidence, shared = report.evidence, None
    door = report.door or new_door()
    if evidence.plan.other_hosts and not report.door:
        cache = env.get("XDG_CACHE_HOME") or os.path.join(env.get("HOME", evidence.cwd), ".cache")
        door, shared = new_door(evidence.nodes[0].reachable_as), os.path.join(cache, "launchcheck")
    return encode(Brief(replace(door, may_stop=settings.on_stall == "stop"), settings, evidence, shared))
