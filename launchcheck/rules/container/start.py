"""Whether the job's container starts."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from launchcheck.analysis.case import Case
from launchcheck.model.container import NO_IMAGE, NO_MOUNT, Container, FailedStart
from launchcheck.model.enums import CheckStatus, Level
from launchcheck.model.report import Check
from launchcheck.model.words import host_ranges
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, Impact, diagnosis, incomplete

_INSIDE = "put launchcheck inside the container, in front of the command there"


class _Refusal(NamedTuple):
    pattern: str
    what: str
    fix: str
    code: str = "container-failed"


# What the runtimes say where the job's own container would fail too. Anything else may be the check's own trouble.
_REFUSALS = (
    _Refusal(r"permission denied while trying to connect to the docker", "the daemon refuses this user", "have the user added to the group docker"),
    _Refusal(r"cannot connect to (the docker daemon|podman)|failed to connect to the docker api", "its daemon does not answer", "start the daemon, or correct DOCKER_HOST"),
    _Refusal(r"unsatisfied condition: cuda", "the image needs a newer CUDA than the driver runs", "use an image for an older CUDA\nupdate the driver", "driver-too-old"),
    _Refusal(r"could not select device driver|unknown (or invalid )?runtime (specified|name)|unresolvable CDI devices|no known GPU vendor", "it has no way to hand over GPUs", "have NVIDIA's container toolkit installed and configured"),
    _Refusal(r"nvidia-container-cli: device error", "it is asked for a GPU that the host lacks", "name only GPUs that nvidia-smi lists"),
    _Refusal(r"mount source \S.* doesn't exist|statfs .*: no such file|bind source path does not exist|enroot-mount: failed to mount: .*no such file", "a folder to be mounted does not exist", "correct the path, or make that folder"),
    _Refusal(r"could not open image .*no such file|while checking image: .*no such file|no such file or directory: \S+\.(sqsh|squashfs)", "its image does not exist", "correct the image's path"),
    _Refusal(r"cannot set shmsize when running in the \W*host\W* IPC", "it refuses --shm-size together with --ipc host", "leave out --shm-size"),
)  # fmt: skip
_NOT_HERE = re.compile(r"no such image|image not known|failed to find image", re.IGNORECASE)
_NO_NAME = re.compile(r"a container with name .* does not exist")
_ONLY_ADVICE = re.compile(r"(See|Run) '.* --help'|srun: |launchcheck: |$")


def checks(case: Case) -> Iterator[Check]:
    container = case.plan.container_run
    if container and container.is_entered:
        yield Check("container", CheckStatus.PASS, f"{container.image} starts, and the checks ran inside it")


def findings(case: Case) -> Iterator[Diagnosis]:
    plan, visit, container = case.plan, case.evidence.visit, case.plan.container_run
    if container and visit and visit.failures:
        alike: dict[str, list[FailedStart]] = {}
        for failure in visit.failures:
            refusal = _refusal_in(failure.output)
            alike.setdefault(refusal[0].what if refusal else failure.output.replace(failure.host, ""), []).append(
                failure
            )
        for group in alike.values():
            yield from _failed(case, container, group[0], [each.host for each in group])
    elif container and visit and visit.unpacking_s is not None:
        yield _unpacked_twice(visit.unpacking_s)
    elif plan.container and not (plan.is_inside_a_container or case.request.passed_before):
        yield from _not_entered(case)


def _not_entered(case: Case) -> Iterator[Diagnosis]:
    plan = case.plan
    reason = plan.container_run.not_started_because if plan.container_run else None
    if case.request.level == Level.PLAN or any(mistake.certain for mistake in plan.mistakes):
        return
    lines = [
        f"the job's container ({plan.container}) was not looked into",
        reason and f"It was not started, because {reason}.",
    ]
    yield incomplete("container", lines, f"use an image file\n{_INSIDE}" if reason else _INSIDE)


def _refusal_in(output: str) -> tuple[_Refusal, str] | None:
    """With the line that says so."""
    pairs = ((refusal, line) for refusal in _REFUSALS for line in output.splitlines())
    return next((pair for pair in pairs if re.search(pair[0].pattern, pair[1], re.IGNORECASE)), None)


def _failed(case: Case, container: Container, failure: FailedStart, hosts: Sequence[str]) -> Iterator[Diagnosis]:
    name, where, lines = container.name, host_ranges(hosts), failure.output.strip().splitlines()

    def found(facts: Sequence[str], fix: str, doubt: str | None = None, code: str = "container-failed") -> Diagnosis:
        earlier = case.plan.left_out or (
            "the script's earlier lines were not run" if container.follows_writes else None
        )
        return diagnosis(code, "container", OBSERVED, facts, fix, doubt=doubt or earlier, hosts=hosts)

    unchecked = incomplete(
        "container", [f"nothing was checked inside the container on {where}"], "run the check again once it is there"
    )
    if refused := _refusal_in(failure.output):
        refusal, said = refused
        headline = f"{name} cannot start the job's container on {where}: {refusal.what}"
        failed = found([headline, "| " + said.strip()[:300]], refusal.fix, code=refusal.code)
        yield from [failed, unchecked] if failed.doubt else [failed]
        return
    last = "".join(lines[-1:])
    if (last.startswith(NO_IMAGE) and _NOT_HERE.search(failure.output)) or _NO_NAME.search(failure.output):
        doubt = f"{name} would try to fetch it, which launchcheck never does" if container.may_pull else None
        yield found(
            [f"{name} has no image {container.image} on {where}"], "correct the name, or fetch the image first", doubt
        )
        yield from [unchecked] if doubt else []
    elif last.startswith(NO_MOUNT):
        source = last.removeprefix(NO_MOUNT).strip()
        doubt = f"{name} would make it, empty, and go on"
        yield found(
            [f"{source}, which the container's mounts need, does not exist on {where}"],
            "correct the name, or make it",
            doubt,
        )
        yield unchecked
    elif failure.exit_status is None:
        yield incomplete(
            "container",
            [f"{name} did not start a container on {where}: {last[:200]}"],
            f"raise --timeout\n{_INSIDE}",
            hosts=hosts,
        )
    else:
        said = next((line for line in reversed(lines) if not _ONLY_ADVICE.match(line)), last)
        yield incomplete(
            "container",
            [f"launchcheck could not start its agent in the container on {where}", "| " + said[:300]],
            _INSIDE,
            hosts=hosts,
        )


def _unpacked_twice(seconds: float) -> Diagnosis:
    lines = [f"pyxis took {seconds:.0f} s to unpack the image for the check, and will take as long again for the job"]
    fixes = [
        "unpack it once, before the check: srun --container-image=IMAGE --container-name=NAME true, and give the job that name",
        _INSIDE,
    ]
    return diagnosis("container-unpacked-twice", "container", OBSERVED, lines, fixes, impact=Impact.NONE)
