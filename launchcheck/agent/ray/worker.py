"""The agent on a node of the job's own Ray. Its ranks get what a worker there would: its Python, folder and variables.

Those variables may hold the cluster's secrets, and the way back may lead through its logs. So they never leave the node.
"""

import os
import re
import sys
from dataclasses import replace
from typing import Any, Dict

from launchcheck.agent.agent import Agent
from launchcheck.agent.process.supervised import current_limits
from launchcheck.model.messages import Greet, Greeting, Message, Prepare, ReadFacts
from launchcheck.model.trial import RankEnvironment

PYTHON = "python"  # the key under which a greeting names the worker's interpreter
_BEARS_ON_A_LAUNCH = re.compile(r"(NCCL|GLOO|TORCH|CUDA)_\w+|LD_LIBRARY_PATH")


def _workers_variables() -> Dict[str, str]:
    """Ray has set these for this actor, which has no GPU."""
    return {name: value for name, value in os.environ.items() if not name.endswith("_VISIBLE_DEVICES")}


class WorkersAgent(Agent):
    def handle(self, message: Message[Any]) -> object:
        env = _workers_variables()
        if isinstance(message, Greet):
            told = {name: value for name, value in env.items() if _BEARS_ON_A_LAUNCH.fullmatch(name)}
            return Greeting(dict(told, **{PYTHON: sys.executable}), {})
        if isinstance(message, ReadFacts):
            message = replace(message, env=env)
        if isinstance(message, Prepare):
            spec = replace(message.spec, interpreter=(sys.executable,))
            message = Prepare(spec, RankEnvironment(env, os.getcwd(), current_limits()))
        return super().handle(message)
