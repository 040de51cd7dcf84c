"""docker run and podman run. Sources: `docker run --help` of 28.2, and `podman run --help` of 4.3."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence

from launchcheck.model.container import Container, Runtime
from launchcheck.plan.containers.command import ContainerCommand
from launchcheck.plan.context import Context
from launchcheck.plan.options import Options, Parsed

# These change nothing outside the container, and the check's own gets them too.
_KEPT = """
    --init? --init-path= --privileged? --read-only? --gpus= --volume|-v= --mount= --env|-e= --env-file= --env-host?
    --workdir|-w= --network|--net= --ipc= --pid= --uts= --userns= --cgroupns= --cgroups= --cgroup-parent= --shm-size=
    --ulimit= --user|-u= --runtime= --device= --device-cgroup-rule= --cap-add= --cap-drop= --security-opt= --memory|-m=
    --memory-swap= --memory-reservation= --memory-swappiness= --cpus= --cpuset-cpus= --cpuset-mems= --cpu-shares|-c=
    --cpu-period= --cpu-quota= --pids-limit= --hostname|-h= --add-host= --dns= --dns-search= --dns-option= --group-add=
    --tmpfs= --platform= --sysctl= --volumes-from= --oom-kill-disable? --oom-score-adj= --no-hosts? --hooks-dir=
    --uidmap= --gidmap= --umask= --tz= --http-proxy? --annotation= --quiet|-q?
"""
# These would take the job's name, ports or address, write to its logs, run its commands, or outlive the check.
_DROPPED = """
    --rm? --rmi? --interactive|-i? --tty|-t? --detach|-d? --attach|-a= --sig-proxy? --detach-keys= --name= --replace?
    --publish|-p= --publish-all|-P? --expose= --ip= --ip6= --mac-address= --network-alias= --restart= --pull=
    --entrypoint= --cidfile= --pidfile= --conmon-pidfile= --label|-l= --label-file= --log-driver= --log-opt=
    --health-cmd= --health-interval= --health-retries= --health-start-period= --health-timeout= --no-healthcheck?
    --stop-signal= --stop-timeout= --timeout= --sdnotify=
"""
OPTIONS = Options(_KEPT + _DROPPED, "pflag")
_DROPPED_NAMES = tuple(Options(_DROPPED, "pflag").value_counts)


def read(argv: Sequence[str], start: int, context: Context) -> ContainerCommand | None:
    """`start` is the index of `run`."""
    options = OPTIONS.parse(argv, start + 1)
    if options.end >= len(argv):
        return None
    is_podman = os.path.basename(argv[0]) == "podman"
    devices = [each for each in options.every("device") if each.value.startswith(("nvidia.com/", "/dev/nvidia"))]
    gpu_option = options.last("gpus") or next(iter(devices), None)
    pull = options.last("pull")
    container = Container(
        Runtime.DOCKER,
        tuple(argv[: start + 1]),
        argv[options.end],
        options=tuple(options.without(argv, start + 1, *_DROPPED_NAMES)),
        would_create=(*_created_if_missing(options, is_podman, context), *_made_inside_mounts(options, context)),
        not_started_because=f"{pull} may replace the image" if pull and pull.value in ("always", "newer") else None,
        may_pull=options.text("pull") != "never",
        has_own_entry_point=options.last("entrypoint") is not None,
        gpu_option=str(gpu_option) if gpu_option else None,
        gpu_fix="--device nvidia.com/gpu=all" if is_podman else "--gpus all",
        gpus=_named_gpus(options),
        variable_fix="-e {0}",
        mount_fix="-v {0}:{1}",
        folder_fix="-w {0}",
        keeps_variables=options.last("env-host") is not None,
        has_own_network=options.text("network") != "host",
    )
    return ContainerCommand(
        container,
        options.end + 1,
        _variables(options, context),
        tuple(options.unknown),
        _entry_point(options.text("entrypoint"), is_podman),
    )


def _created_if_missing(options: Parsed, is_podman: bool, context: Context) -> list[str]:
    """Both make a named volume. docker also makes the source of -v, where podman refuses."""
    sources = [option.value.partition(":")[0] for option in options.every("volume") if ":" in option.value]
    folders = [context.path(source) for source in sources if source.startswith(("/", "."))]
    volumes = [source for source in sources if not source.startswith(("/", "."))]
    for option in options.every("mount"):
        fields = dict(field.partition("=")[::2] for field in option.value.split(","))
        if fields.get("type", "volume") == "volume":
            volumes.append(fields.get("source") or fields.get("src", ""))
    return list(filter(None, volumes if is_podman else [*folders, *volumes]))


def _made_inside_mounts(options: Parsed, context: Context) -> Iterator[str]:
    """The runtime makes a missing working folder or mount point, and one that lies in a mount stays on the host."""
    pairs = (option.value.split(":")[:2] for option in options.every("volume") if ":" in option.value)
    mounts = {os.path.normpath(target): source for source, target in pairs}
    for needed in filter(None, (*mounts, options.text("workdir"))):
        outer = max((each for each in mounts if needed.startswith(each + "/")), key=len, default=None)
        if (
            outer
            and mounts[outer].startswith(("/", "."))
            and (needed in mounts or os.path.normpath(needed) not in mounts)
        ):
            yield os.path.normpath(context.path(mounts[outer]) + needed.removeprefix(outer))


def _named_gpus(options: Parsed) -> tuple[str, ...] | None:
    """`--gpus 2` gives the first two."""
    value = options.text("gpus").strip('"')
    if value.startswith("device="):
        names = [name for name in value.removeprefix("device=").split(",") if "=" not in name]
    elif (number := value.removeprefix("count=")).isdecimal():
        names = [str(index) for index in range(min(int(number[:4]), 64))]
    else:
        prefix = "nvidia.com/gpu="
        names = [each.value.removeprefix(prefix) for each in options.every("device") if each.value.startswith(prefix)]
    return tuple(names) if names and "all" not in names else None


def _variables(options: Parsed, context: Context) -> dict[str, str]:
    variables = {}
    for option in options.every("env"):
        name, equals, value = option.value.partition("=")
        if equals:
            variables[name] = value
        elif name.endswith("*"):  # podman's
            variables |= {each: value for each, value in context.env.items() if each.startswith(name[:-1])}
        elif name in context.env:
            variables[name] = context.env[name]
    return variables


def _entry_point(value: str, is_podman: bool) -> tuple[str, ...]:
    """podman also takes a list in JSON."""
    if is_podman and value.startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            return tuple(map(str, json.loads(value)))
    return (value,) if value else ()
