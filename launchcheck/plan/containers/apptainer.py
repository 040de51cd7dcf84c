"""apptainer and singularity, exec and run. Source: cmd/internal/cli/action_flags.go of apptainer 1.4."""

import re
from collections.abc import Sequence

from launchcheck.model.container import Container, Runtime
from launchcheck.plan.containers.command import ContainerCommand
from launchcheck.plan.context import Context
from launchcheck.plan.options import Options, Parsed

OPTIONS = Options(
    """
    --nv? --nvccli? --rocm? --no-nv --no-rocm --bind|-B= --mount= --env= --env-file= --cleanenv|-e --contain|-c
    --containall|-C --home|-H= --no-home --no-mount= --pwd|--cwd= --overlay|-o= --writable|-w --writable-tmpfs
    --fakeroot|-f --workdir|-W= --ipc|-i --scratch|-S= --userns|-u --pid|-p --no-pid --net|-n --network= --network-args=
    --netns-path= --compat --no-eval --app= --sharens --no-privs --keep-privs --no-init --no-umask --uts --hostname=
    --dns= --add-caps= --drop-caps= --allow-setuid --security= --fusemount= --disable-cache --unsquash --underlay
    --cpus= --cpuset-cpus= --cpuset-mems= --cpu-shares= --memory= --memory-reservation= --memory-swap= --pids-limit=
    --apply-cgroups= --oom-kill-disable --device= --cdi-dirs= --authfile= --tmp-sandbox --no-tmp-sandbox
    """,
    "getopt",
)
_CLEAN = ("cleanenv", "containall", "compat")
_FENCE = ("contain", "pid", "ipc", "no-mount", "scratch", "fakeroot", "sharens", "net", *_CLEAN)
_PREFIXES = ("SINGULARITY", "APPTAINER")


def read(argv: Sequence[str], start: int, context: Context) -> ContainerCommand | None:
    """`start` is the index of `exec` or `run`."""
    options = OPTIONS.parse(argv, start + 1)
    if options.end >= len(argv):
        return None
    image, workdir = argv[options.end], options.text("workdir")

    def is_on(*names: str) -> bool:
        variables = (f"{prefix}_{name.upper().replace('-', '_')}" for prefix in _PREFIXES for name in names)
        return bool(options.last(*names)) or any(context.env.get(each, "0") not in ("", "0") for each in variables)

    is_remote = re.match(r"(?!instance:)[a-z-]+:", image) and not context.files.exists(context.path(image))
    gpu_option = options.last("nv", "nvccli", "rocm")
    container = Container(
        Runtime.APPTAINER,
        tuple(argv[: start + 1]),
        image,
        # With --network-args it would publish the job's ports.
        options=tuple(options.without(argv, start + 1, "network-args")),
        would_create=(context.path(workdir),) if workdir else (),
        not_started_because=f"{argv[0]} would fetch {image} and build an image of it" if is_remote else None,
        gpu_option=str(gpu_option) if gpu_option else None,
        gpu_fix="--nv",
        variable_fix='--env {0}="${0}"',
        mount_fix="--bind {0}:{1}",
        folder_fix="--pwd {0}",
        keeps_variables=not is_on(*_CLEAN),
        has_own_network=is_on("net"),
        is_fenced_off=is_on(*_FENCE),
    )
    variables = _variables(options, context)
    return ContainerCommand(
        container, options.end + 1, variables, tuple(options.unknown), runs_images_script=argv[start] == "run"
    )


def _variables(options: Parsed, context: Context) -> dict[str, str]:
    variables: dict[str, str] = {}
    for prefix in (f"{each}ENV_" for each in _PREFIXES):
        variables |= {
            name.removeprefix(prefix): value for name, value in context.env.items() if name.startswith(prefix)
        }
    for option in options.every("env"):
        # Commas part the entries only where there are several =.
        entries = option.value.split(",") if option.value.count("=") > 1 else [option.value]
        variables |= dict(entry.partition("=")[::2] for entry in entries)
    return variables
