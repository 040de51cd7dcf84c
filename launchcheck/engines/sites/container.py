"""A container like the job's, which has a name of its own and ends when its stdin does."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from launchcheck.engines.sites.site import Here, Site
from launchcheck.model.container import Container, Runtime

# No log either: the agent's messages hold the job's variables.
_DOCKER = ("--rm", "--interactive", "--pull=never", "--log-driver=none", "--no-healthcheck")


@dataclass(frozen=True)
class InContainer:
    container: Container
    via: Site = Here()
    name: str = field(default_factory=lambda: "launchcheck-" + os.urandom(6).hex())

    @property
    def runtime(self) -> list[str]:
        return [*self.container.wrappers, self.container.command[0]]

    def opening(self) -> list[str]:
        """The command up to its last option."""
        container = self.container
        if container.runtime == Runtime.PYXIS:  # these are options of the srun that `via` runs
            return list(container.options)
        if container.runtime == Runtime.APPTAINER:
            return [*self.runtime, "exec", *container.options]
        return [*self.runtime, "run", *container.options, *_DOCKER, f"--name={self.name}"]

    def closing(self, argv: Sequence[str]) -> list[str]:
        """The rest of it. The image's entry point is not run."""
        container = self.container
        if container.runtime == Runtime.PYXIS:
            return [*container.wrappers, *argv]
        if container.runtime == Runtime.APPTAINER:
            return [container.image, *argv]
        return [f"--entrypoint={argv[0]}", container.image, *argv[1:]]

    def command(self, argv: Sequence[str]) -> list[str]:
        return self.via.command([*self.opening(), *self.closing(argv)])

    def environment(self, env: Mapping[str, str]) -> Mapping[str, str]:
        return self.via.environment(env)

    def undo(self) -> list[str]:
        """docker's and podman's containers are no children of the command, and may outlive one that is killed."""
        if self.container.runtime != Runtime.DOCKER:
            return []
        return self.via.command([*self.runtime, "rm", "--force", "--volumes", self.name])
