"""Another host, by ssh or by whatever the launcher uses in its place."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from launchcheck.engines.sites.site import Here, Site

# No question, no terminal, no forwarded port, and no master process that would outlive the check.
_OPTIONS = ("BatchMode=yes", "RequestTTY=no", "ClearAllForwardings=yes", "ControlMaster=no", "ForwardX11=no")


@dataclass(frozen=True)
class Ssh:
    argv: Sequence[str]  # the program, and the launcher's options for it
    host: str
    connect_timeout_s: float
    via: Site = Here()

    def command(self, argv: Sequence[str]) -> list[str]:
        program, *launchers_options = self.argv
        own_options = []
        if os.path.basename(program) == "ssh":
            for option in (*_OPTIONS, f"ConnectTimeout={max(2, int(self.connect_timeout_s))}"):
                own_options += ["-o", option]
        # The login shell there splits the command again.
        return self.via.command([program, *own_options, *launchers_options, self.host, shlex.join(argv)])

    def environment(self, env: Mapping[str, str]) -> Mapping[str, str]:
        return self.via.environment(env)
