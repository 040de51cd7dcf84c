"""The agents behind pipes: this host's in a subprocess, the others' at the far end of ssh or srun."""

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence

from launchcheck.agent.agent import Message
from launchcheck.agent.bundle import UNPACK, own_python
from launchcheck.engines.connection import Relay
from launchcheck.model.plan import RemoteLaunch, SiteKind

READY = "launchcheck is ready"
_BOOT = f"""
import signal, sys
signal.alarm(60)
print("\\n{READY}", flush=True)
bundle = sys.stdin.buffer.readline()
{UNPACK}
from launchcheck.node import remote
remote.main()
"""
# No question, no terminal, no forwarded port, and no master process that would outlive the check.
_SSH_OPTIONS = ("BatchMode=yes", "RequestTTY=no", "ClearAllForwardings=yes", "ControlMaster=no", "ForwardX11=no")
# What would give the agent's step a share of its host, or send its output elsewhere.
_STEP_SHAPES = re.compile(
    r"SLURM_(NTASKS\w*|NPROCS|NNODES|GPUS\w*|GPU_BIND|TRES_\w+|CPUS_PER_\w+|DISTRIBUTION|LABELIO|STD\w+MODE|TASK_\w+LOG"
    r"|UNBUFFEREDIO|EXPORT_ENV|MPI_TYPE|(PRO|EPI)LOG)|SRUN_\w+"
)


def start() -> Relay:
    return Relay(own_python("launchcheck.engines.direct.relay"), os.environ)


def connect(
    remote: RemoteLaunch, name: str, pythons: Sequence[str], env: Mapping[str, str], cwd: str, timeout_s: float
) -> Message:
    """The message that puts an agent on another host. A shell reads the script from stdin, so no login shell parses it."""
    if remote.kind == SiteKind.SRUN:
        step = ["--overlap", "--nodes=1", "--ntasks=1", "--whole", "--mpi=none", "--cpu-bind=none", "--chdir=/"]
        argv = [*remote.argv, *step, "--job-name=launchcheck", f"--nodelist={name}", "/bin/sh"]
        env = {variable: value for variable, value in env.items() if not _STEP_SHAPES.fullmatch(variable)}
    else:
        options = [
            word for option in (*_SSH_OPTIONS, f"ConnectTimeout={max(2, int(timeout_s))}") for word in ("-o", option)
        ]
        is_ssh = os.path.basename(remote.argv[0]) == "ssh"
        argv = [remote.argv[0], *(options if is_ssh else ()), *remote.argv[1:], name, "/bin/sh"]
    candidates = shlex.join(dict.fromkeys([sys.executable, *pythons, "python3", "python"]))
    script = (
        f"for python in {candidates}; do"
        """ "$python" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 7))' </dev/null >/dev/null 2>&1"""
        f""" && exec "$python" -I -S -c {shlex.quote(_BOOT)};"""
        " done; echo 'it has no Python 3.7 or later' >&2; exit 127\n"
    )
    return {"do": "connect", "argv": argv, "env": dict(env), "cwd": cwd, "script": script}
