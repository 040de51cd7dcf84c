"""What the job's Python source shows."""

import re
from dataclasses import dataclass, field, replace
from typing import Dict, Optional, Tuple

from launchcheck.model.compat import StrEnum
from launchcheck.model.enums import Collective, Device
from launchcheck.model.questions import Questions, Setting
from launchcheck.model.ray_job import GpuDemand
from launchcheck.model.storage import HubItem, Output

# Importing one of these imports torch.
TORCH_USERS = frozenset({
    "torch", "torchvision", "torchaudio", "lightning", "pytorch_lightning", "accelerate", "deepspeed", "apex", "timm",
    "fairseq", "megatron", "torch_geometric", "MinkowskiEngine", "flash_attn", "vllm", "peft", "trl", "mmengine",
    "detectron2", "fastai", "ultralytics", "nemo", "torchtitan", "torchtune", "horovod.torch",
})  # fmt: skip
JAX_USERS = ("jax", "flax", "optax", "equinox", "haiku")
GPU_FRAMEWORKS = TORCH_USERS | {
    *JAX_USERS, "tensorflow", "keras", "cupy", "mxnet", "paddle", "transformers", "diffusers", "sentence_transformers",
    "horovod", "sglang", "cudf", "pycuda", "triton",
}  # fmt: skip
# The variables that say where a program's packages, compilers and caches are.
SURROUNDINGS = re.compile(
    r"PATH|HOME|PYTHON\w+|LD_(LIBRARY_PATH|PRELOAD)|CUDA_(HOME|PATH)|CXX|XDG_CACHE_HOME|HF_HOME"
    r"|(HF_HUB|HF_DATASETS|HUGGINGFACE_HUB|TRANSFORMERS)_(CACHE|OFFLINE)"
)


class ProgramKind(StrEnum):
    SCRIPT = "script"
    MODULE = "module"
    CODE = "code"  # python -c
    OTHER = "other"  # not Python
    UNSEEN = "unseen"  # its files are out of sight, as in a container
    PACKAGED = "packaged"  # an installed package's own command, which is known without reading it


@dataclass(frozen=True)
class Import:
    module: str
    certain: bool  # False behind a condition or a `try`
    file: Optional[str] = None  # set for a compiled module that lies beside the program
    place: str = ""  # train.py:12
    after: Optional[str] = None  # what comes before it and was not followed: that may supply it, or end the program
    is_prepared: bool = (
        False  # the program has changed its import path, its process, or a variable that the probe does not
    )


@dataclass(frozen=True)
class DeviceChoice:
    """A line where the program picks its GPU."""

    by_local_rank: bool
    place: str
    text: str
    ordinals: Tuple[int, ...] = ()  # otherwise each local rank's cuda:N, or one for all, where that was followed
    changed_at: Optional[str] = None  # a later line that makes another GPU the current one


class UseKind(StrEnum):
    DEVICE = "device"  # cuda:N
    DEFAULT_DEVICE = "default-device"  # cuda, with no number
    RANK_DEVICE = "rank-device"  # the GPU of its local rank
    VISIBLE = "visible"  # it sets CUDA_VISIBLE_DEVICES
    READ = "read"  # a path that must exist
    EXISTS = "exists"  # one that must exist, and need not be readable
    LIST = "list"  # a folder
    LOAD = "load"  # a file that must not be empty either
    READ_OR_UNPACK = "read-or-unpack"  # the file or a compressed copy must exist
    NAMED_PATH = "named-path"  # an argument that looks like input
    NCCL = "nccl"  # it makes an NCCL group
    REFUSES = "refuses"  # its parser's complaint
    TRAINER = "trainer"  # Lightning's
    ABSENT_MODULE = "absent-module"
    MESH = "mesh"  # init_device_mesh, with the sizes as "2 4"
    COMPILES = "compiles"  # an extension, as it starts: "cuda" or "c++"
    HUB_MODEL = "hub-model"  # from_pretrained
    HUB_DATA_SET = "hub-data-set"
    MALFORMED = "malformed"  # a config file


DEVICE_KINDS = (UseKind.DEVICE, UseKind.DEFAULT_DEVICE, UseKind.RANK_DEVICE)
PATH_KINDS = (UseKind.READ, UseKind.EXISTS, UseKind.LIST, UseKind.LOAD, UseKind.READ_OR_UNPACK)


@dataclass(frozen=True)
class TrainerSize:
    """What Lightning's Trainer is given. 0 where that is not known."""

    devices: int
    hosts: int


@dataclass(frozen=True)
class Use:
    """Something that the program does with a value that could be followed."""

    kind: UseKind
    value: str
    place: str
    certain: bool
    origin: str = ""  # where the value comes from: "the default of --cuda (train.py:8)"
    flag: str = ""  # the argument that would change it
    visible: Optional[str] = None  # CUDA_VISIBLE_DEVICES as the program has set it by then
    guarded: bool = False  # the program has asked whether there are GPUs
    spelled_out: bool = False  # the argument is written cuda:N
    only_on: Optional[Device] = None  # where it depends on torch.cuda.is_available()
    after: Optional[str] = None  # what comes before it and was not followed
    on_some_ranks: bool = False  # behind `if rank == 0`
    trainer: Optional[TrainerSize] = None
    is_trainers_device: bool = False  # the GPU follows from the Trainer's `devices`, as the program spells it
    nearest: Optional[str] = None  # for a `flag` that the parser refuses, one that it takes


@dataclass(frozen=True)
class TorchGroup:
    """A line where the program, or a framework that it calls, makes a torch.distributed group."""

    backend: str  # nccl, gloo or mpi; default for NCCL on GPUs and Gloo without; unknown when it was not followed
    place: str
    certain: bool = True  # of the back end
    reached: bool = True  # False behind an open condition or a `try`, and for a group unlike any that the probe makes
    has_own_rendezvous: bool = False  # its ranks may meet elsewhere than at the launcher's port
    has_own_timeout: bool = False
    is_used: bool = True  # False where a lone rank is not seen to send anything through it
    size: Optional[int] = None  # where the program gives it a number of ranks, or sets WORLD_SIZE itself


@dataclass(frozen=True)
class Workers:
    """A line where the program starts GPU processes of its own."""

    call: str  # torch.multiprocessing.spawn
    place: str
    one_a_gpu: bool  # on this host's visible GPUs, so that the probe can do the same
    most: Optional[int] = None  # where it is given a number


@dataclass(frozen=True)
class RayUse:
    """A line where the program connects to Ray, or has it start workers."""

    place: str
    address: Optional[str] = ""  # empty where none is given; None where it was not followed
    certain: bool = False  # it connects there, with nothing but that address
    demand: Optional[GpuDemand] = None
    workers: Optional[int] = None  # of Ray Train
    uses_gpus: bool = True
    has_runtime_env: bool = False


@dataclass(frozen=True)
class JaxStart:
    """A line that calls jax.distributed.initialize."""

    place: str
    certain: bool  # it is reached, and nothing that was not followed bears on its devices
    devices: Optional[Tuple[int, ...]] = None  # its local_device_ids, and empty for all. None where JAX chooses
    processes: Optional[int] = None  # where it is given a number


@dataclass(frozen=True)
class OtherPython:
    """The `python` on PATH, where the launcher runs the program with another, which lacks packages that this one has."""

    path: str
    modules: Tuple[str, ...]
    launcher_words: str  # that start the same launcher with it: python -m torch.distributed.run


@dataclass(frozen=True)
class Program:
    kind: ProgramKind
    name: str
    interpreter: Tuple[str, ...] = ()  # the job's Python and its flags; empty when there is none
    search_path: Optional[str] = None  # the job's sys.path[0]
    imports: Tuple[Import, ...] = ()
    source_read: bool = False
    device_choice: Optional[DeviceChoice] = None
    python_word: Optional[str] = None  # as typed, for another host to look up on its own PATH
    arguments: Tuple[str, ...] = ()
    rank_flags: Tuple[str, ...] = ()  # what the launcher puts before them; two where it depends on torch's version
    uses: Tuple[Use, ...] = ()
    follows_devices: bool = False  # `uses` has every line that picks a device
    shares_gpus_out: bool = False  # rank % device_count()
    changes_import_path: bool = False
    cwd: str = ""
    # Followed without a gap: every rank picks cuda:LOCAL_RANK, or needs a GPU of its own for NCCL or a framework.
    needs_a_gpu_a_rank: bool = False
    # These two are for a program that was followed to its end. One that imports torch and never calls it is neither.
    stays_on_cpu: bool = False
    makes_no_group: bool = False
    may_do_without_gpus: bool = False  # each use of one is behind a condition, or its device was not followed
    only_all_reduces: bool = False  # followed to its end too: its group needs no other collective that is tried
    only_asks_mpi: bool = False  # for its rank, say, and is not seen to send anything through it
    never_asks_mpi: bool = False  # it is not seen to use a communicator at all
    names_its_task_number: bool = False  # the launcher's variable, as tasks do that work apart
    may_not_start: Tuple[str, ...] = ()  # horovod or mpi4py, where it imports that and is not seen to start it
    collectives: Tuple[Collective, ...] = ()  # the others, where it is expected to call them among all its ranks
    group: Optional[TorchGroup] = None
    gap: Optional[str] = None  # the first thing that was not followed, and could do anything
    # CUDA_VISIBLE_DEVICES, and the variables of NCCL, Gloo, Horovod and MPI, that it sets or deletes (None). What was not followed holds UNKNOWN.
    variables: Dict[str, Optional[str]] = field(default_factory=dict)
    gpu_start_doubt: Optional[str] = None  # why it may get past a fault that the probe meets on the same GPU
    workers: Optional[Workers] = None
    ray: Optional[RayUse] = None
    jax: Optional[JaxStart] = None
    does_without_torch: bool = False
    arguments_unread: Optional[str] = None  # why its arguments were not tried: "Hydra reads them (train.py:9)"
    unread_because: Optional[str] = None  # why reading stopped short: a limit, or the time
    settings: Tuple[Setting, ...] = ()  # those that some check goes by. Of two with one name, the later counts
    outputs: Tuple[Output, ...] = ()
    hub_items: Tuple[HubItem, ...] = ()
    other_python: Optional[OtherPython] = None
    # These two are dropped once the job's Python has been asked, or will not be.
    questions: Optional[Questions] = None
    surroundings: Dict[str, str] = field(default_factory=dict)  # its variables that say where things are found

    @property
    def paths(self) -> Tuple[str, ...]:
        read = [use.value for use in self.uses if use.kind in (*PATH_KINDS, UseKind.NAMED_PATH)]
        return tuple(dict.fromkeys([*read, *(path for item in self.hub_items for path in item.paths)]))

    def after_a_writer(self, writer: str) -> "Program":
        """With no path or module certain to be missing, since something outside the program may make it."""
        after = f"{writer}, which may make files"
        imports = (replace(each, after=each.after or after) for each in self.imports)
        return replace(self.with_paths_in_doubt(after), imports=tuple(imports))

    def with_paths_in_doubt(self, after: str) -> "Program":
        uses = (
            replace(use, certain=False, after=after) if use.certain and use.kind in PATH_KINDS else use
            for use in self.uses
        )
        return replace(self, uses=tuple(uses), outputs=tuple(replace(each, certain=False) for each in self.outputs))

    def setting(self, *names: str) -> Optional[Setting]:
        return next((each for each in reversed(self.settings) if each.name in names), None)

    def number(self, *names: str) -> Optional[int]:
        """A setting that is a whole number."""
        found = self.setting(*names)
        return int(found.value) if found and re.fullmatch("-?[0-9]{1,9}", found.value) else None

    @property
    def asks_for_help(self) -> bool:
        return not {"-h", "--help", "--version"}.isdisjoint(self.arguments)

    def imports_any(self, packages: Tuple[str, ...], certainly: bool = False) -> bool:
        prefixes = tuple(package + "." for package in packages)
        return any((found.module + ".").startswith(prefixes) for found in self.imports if found.certain >= certainly)
