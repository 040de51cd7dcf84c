"""What every site does, and the one that every chain begins with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol


class Site(Protocol):
    def command(self, argv: Sequence[str]) -> list[str]:
        """The words that, run on this host, run `argv` at the site with the same stdin and stdout."""

    def environment(self, env: Mapping[str, str]) -> Mapping[str, str]:
        """The variables to run those words with, given the job's."""


@dataclass(frozen=True)
class Here:
    def command(self, argv: Sequence[str]) -> list[str]:
        return list(argv)

    def environment(self, env: Mapping[str, str]) -> Mapping[str, str]:
        return env
