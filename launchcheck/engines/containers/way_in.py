"""The command that starts an agent in a container, behind tests that keep the runtime from fetching or making anything."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from launchcheck.engines.sites.container import InContainer
from launchcheck.model.container import NO_IMAGE, NO_MOUNT, Runtime
from launchcheck.model.messages import OpenPipe
from launchcheck.model.trial import RankEnvironment

_IMAGES_COMMAND = "LAUNCHCHECK_IMAGE"  # the variable that brings the image's entry point and command back
_NOT_A_VARIABLE = re.compile(r"BASH.*|SHELLOPTS|E?UID|PPID")  # bash refuses to set these


def pipe_into(
    site: InContainer, argv: Sequence[str], environment: RankEnvironment, exports: Mapping[str, str]
) -> OpenPipe:
    """`exports` are set first, on that host. They travel with the script on stdin, where `ps` does not show them."""
    if site.container.runtime == Runtime.PYXIS:
        return OpenPipe(tuple(site.command(argv)), dict(site.environment(environment.env)), environment.cwd, "")
    steps = [
        f"cd {shlex.quote(environment.cwd)} 2>/dev/null",
        *(f"export {name}={shlex.quote(value)}" for name, value in exports.items() if _can_be_set(name)),
        *_tests(site),
    ]
    own = f' "--env={_IMAGES_COMMAND}=$image"' if site.container.runtime == Runtime.DOCKER else ""
    steps.append(f"exec {shlex.join(site.opening())}{own} {shlex.join(site.closing(argv))}")
    shell, env = site.via.command(["/bin/sh"]), site.environment(environment.env)
    return OpenPipe(tuple(shell), dict(env), environment.cwd, "; ".join(steps), tuple(site.undo()))


def _can_be_set(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not _NOT_A_VARIABLE.fullmatch(name)


def _tests(site: InContainer) -> Iterator[str]:
    container = site.container

    def or_stop(test: str, reason: str, name: str) -> str:
        return f"{test} || {{ printf '%s\\n' {shlex.quote(f'{reason} {name}')} >&2; exit 1; }}"

    if container.runtime == Runtime.DOCKER:
        template = "[{{json .Config.Entrypoint}}, {{json .Config.Cmd}}]"
        question = shlex.join([*site.runtime, "image", "inspect", "--format", template, container.image])
        yield or_stop(f"image=$({question} </dev/null)", NO_IMAGE, container.image)
    for name in container.would_create:
        test = ["test", "-e", name] if name.startswith("/") else [*site.runtime, "volume", "inspect", name]
        yield or_stop(f"{shlex.join(test)} </dev/null >/dev/null", NO_MOUNT, name)


def take_images_command(env: dict[str, str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Takes the image's entry point and default command out of the variables that an agent has found."""
    try:
        entry_point, command = json.loads(env.pop(_IMAGES_COMMAND, "[[], []]"))
        return tuple(map(str, entry_point or ())), tuple(map(str, command or ()))
    except (ValueError, TypeError):
        return ("(unknown)",), ()
