"""The container that a job runs in, and what came of entering it."""

from dataclasses import dataclass
from typing import Optional, Tuple

from launchcheck.model.compat import StrEnum


class Runtime(StrEnum):
    APPTAINER = "apptainer"  # and singularity
    DOCKER = "docker"  # and podman
    PYXIS = "pyxis"  # srun --container-image


@dataclass(frozen=True)
class Container:
    runtime: Runtime
    command: Tuple[str, ...]  # as the user wrote it: ("docker", "run"). Under pyxis, srun alone
    image: str
    # For the check's own container: the job's, without those that take its name or ports, or leave something behind.
    options: Tuple[str, ...] = ()
    unpacking_options: Tuple[str, ...] = ()  # under pyxis, for when the named container of `options` is not there yet
    wrappers: Tuple[str, ...] = ()  # the words that give the runtime the job's environment, when put in front of it
    would_create: Tuple[str, ...] = ()  # paths and named volumes that the runtime makes if they are missing
    not_started_because: Optional[str] = None
    may_pull: bool = False  # the job fetches the image if the host lacks it
    has_own_entry_point: bool = False  # the command replaces the image's
    gpu_option: Optional[str] = None  # as given: --nv, --gpus 2
    gpu_fix: str = ""  # the option that gives it all GPUs; empty where a variable does
    gpus: Optional[Tuple[str, ...]] = None  # the numbers or UUIDs of those that `gpu_option` gives, if it names some
    variable_fix: str = ""  # what takes one more variable in, with {0} for its name
    mount_fix: str = ""  # what mounts a folder, with {0} outside and {1} inside
    folder_fix: str = ""  # what sets the working directory
    keeps_variables: bool = False
    has_own_network: bool = False
    is_fenced_off: bool = True  # it has a /tmp or processes of its own, so a launcher outside cannot start the probe
    # Filled in once the command inside has been read:
    in_each_task: bool = False  # a launcher outside starts one for each of its tasks
    runs_launcher_outside: bool = False  # for the probe too
    follows_writes: bool = False  # earlier lines of its script make files, which may be its mounts
    entry_point: Optional[str] = None  # which the job runs first, and the check does not
    lost_variables: Tuple[str, ...] = ()  # set outside, and not inside
    is_entered: bool = False  # the plan and the hosts' facts are those inside

    @property
    def name(self) -> str:
        """For messages."""
        return self.command[0].rpartition("/")[2]


@dataclass(frozen=True)
class FailedStart:
    """The check's container did not come up on this host."""

    host: str
    output: str  # the end of what the runtime printed, or launchcheck's reason
    exit_status: Optional[int] = None  # None when it did not end


@dataclass(frozen=True)
class Unmounted:
    """A file that the job needs, which is on the host and not in the container."""

    inside: str
    outside: str


@dataclass(frozen=True)
class ContainerVisit:
    failures: Tuple[FailedStart, ...] = ()
    gpus_outside: int = 0  # that the job could use on this host without its container
    unmounted: Tuple[Unmounted, ...] = ()
    unpacking_s: Optional[float] = None  # where pyxis had to unpack the image for the check


# What the script in front of the runtime prints, and then a name, when it does not start the container.
NO_IMAGE = "launchcheck: no local image"
NO_MOUNT = "launchcheck: no mount source"
