"""The entry of PYTHONPATH by which a watched job finds the hook."""

import os
from typing import Dict, Mapping

PREFIX = "launchcheck-watch-"  # of the folder


def hook_variables(folder: str, env: Mapping[str, str]) -> Dict[str, str]:
    return {"PYTHONPATH": os.pathsep.join(filter(None, [os.path.join(folder, "hook"), env.get("PYTHONPATH")]))}


def is_watched(env: Mapping[str, str]) -> bool:
    return PREFIX in env.get("PYTHONPATH", "")


def without_the_hook(env: Mapping[str, str]) -> Dict[str, str]:
    """For a check inside a watched job, whose test ranks are not the job's."""
    rest = os.pathsep.join(entry for entry in env.get("PYTHONPATH", "").split(os.pathsep) if PREFIX not in entry)
    others = {name: value for name, value in env.items() if name != "PYTHONPATH"}
    return dict(others, PYTHONPATH=rest) if rest else others
