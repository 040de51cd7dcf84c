"""The agent in a subprocess, over a pipe."""

import os

from launchcheck.engines.connection import Piped
from launchcheck.node.processes import own_python


def connect(start_s: float) -> Piped:
    return Piped(own_python("launchcheck.node.agent"), lambda scratch: dict(os.environ, TMPDIR=scratch), start_s)
