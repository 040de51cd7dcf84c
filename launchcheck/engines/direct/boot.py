"""How an agent starts at a site where launchcheck may not be installed."""

import shlex
import sys
from collections.abc import Sequence

from launchcheck.agent.bundle import UNPACK
from launchcheck.engines.sites.site import Site
from launchcheck.model.messages import OpenPipe
from launchcheck.model.trial import RankEnvironment

READY = "launchcheck is ready"  # for its source. What comes before this line is the login's
_BOOT = f"""
import json, signal, sys
signal.alarm(60)
print("\\n{READY}", flush=True)
bundle = json.loads(sys.stdin.buffer.readline())
{UNPACK}
from launchcheck.agent import remote
remote.main()
"""


def boot_command(python: str) -> list[str]:
    return [python, "-I", "-S", "-c", _BOOT]


def boot_script(pythons: Sequence[str]) -> str:
    """For /bin/sh. It starts the agent in the first of these that will do."""
    candidates = shlex.join(dict.fromkeys(pythons))
    return (
        f"for python in {candidates}; do"
        """ "$python" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 7))' </dev/null >/dev/null 2>&1"""
        f""" && exec "$python" {shlex.join(boot_command("")[1:])};"""
        " done; echo 'it has no Python 3.7 or later' >&2; exit 127"
    )


def pipe_to(site: Site, pythons: Sequence[str], environment: RankEnvironment) -> OpenPipe:
    """`pythons` are tried if launchcheck's own is not there. /bin/sh reads the script from stdin, so no login shell parses it."""
    script = boot_script([sys.executable, *pythons, "python3", "python"])
    return OpenPipe(tuple(site.command(["/bin/sh"])), dict(site.environment(environment.env)), environment.cwd, script)
