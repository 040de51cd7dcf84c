"""srun --container-image. Source: args.c and pyxis_slurmstepd.c of pyxis 0.24."""

from collections.abc import Sequence

from launchcheck.model.container import Container, Runtime
from launchcheck.plan.containers.command import ContainerCommand
from launchcheck.plan.context import Context
from launchcheck.plan.options import Given, Parsed

_VALUES = ("container-mounts", "container-workdir", "container-env", "container-unshare")
_SWITCHES = ("container-mount-home", "container-remap-root", "container-writable", "container-readonly")
_NEGATIONS = ("no-container-mount-home", "no-container-remap-root")
OPTION_NAMES = (
    "container-image", "container-name", "container-save", "container-entrypoint", "no-container-entrypoint",
    "container-entrypoint-log", *_VALUES, *_SWITCHES, *_NEGATIONS,
)  # fmt: skip


def read(argv: Sequence[str], start: int, typed: Parsed, context: Context) -> ContainerCommand | None:
    """`typed` are srun's options."""
    options = Parsed([*_from_variables(context), *typed.given])
    image, named = options.text("container-image"), options.text("container-name")
    if not (image or named):
        return None
    common = [f"--{each.name}={each.value}" for each in options.every(*_VALUES)]
    common += [f"--{each.name}" for each in options.every(*_SWITCHES, *_NEGATIONS)]
    common += ["--no-container-entrypoint", f"--chdir={context.path(options.text('chdir'))}"]
    # A name by itself joins a container that has been unpacked, and never makes one. The job's name is not given to a
    # new one: an unpacking that is cut short would leave half a tree for the job to use.
    joining = (f"--container-name={named}", *common) if named and not named.endswith(":create") else ()
    unpacking = (f"--container-image={image}", *common) if image.startswith((".", "/")) else ()
    entry_point = options.last("container-entrypoint", "no-container-entrypoint")
    container = Container(
        Runtime.PYXIS,
        (argv[start],),
        image or named,
        options=joining,
        unpacking_options=unpacking,
        not_started_because=None if joining or unpacking else f"pyxis would fetch {image} a second time",
        may_pull=bool(image) and not unpacking,
        variable_fix="--container-env={0}",
        mount_fix="--container-mounts={0}:{1}",
        folder_fix="--container-workdir={0}",
        keeps_variables=True,
    )
    runs_entry_point = entry_point is not None and entry_point.name == "container-entrypoint"
    return ContainerCommand(container, 0, {}, runs_images_script=runs_entry_point)


def _from_variables(context: Context) -> list[Given]:
    given = []
    for name in ("container-image", "container-name", "container-entrypoint", *_VALUES, *_SWITCHES):
        variable = "PYXIS_" + name.upper().replace("-", "_")
        value = context.env.get(variable, "")
        is_off = (name in _SWITCHES or name == "container-entrypoint") and value.lower() in ("0", "false", "no", "n")
        if is_off and f"no-{name}" in _NEGATIONS:
            given.append(Given(f"no-{name}", variable, (), range(0)))
        elif value and not is_off:
            given.append(Given(name, variable, (value,), range(0)))
    return given
