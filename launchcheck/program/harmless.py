"""What installed code is known to leave alone. Whatever is missing here may have any effect, and ends certainty.

No entry needs to allow for the program's own functions and objects that a call is handed: the walk accounts for those.
"""

import builtins
import functools
import re
import sys
from enum import Enum


class Effect(Enum):
    NOTHING = "nothing"
    FILES = "files"  # it may write some, or wait for them
    ANYTHING = "anything"  # also variables, the import path, the working folder, and whether the program goes on


# Their calls only compute, but for those whose name says that they write.
_COMPUTE = """
    abc array base64 bisect collections contextlib copy dataclasses datetime decimal enum fnmatch fractions functools gc
    getpass glob hashlib heapq itertools json math numbers operator pickle platform pprint random re shlex statistics
    string struct textwrap time traceback types typing typing_extensions uuid warnings weakref queue csv faulthandler
    logging argparse resource locale unicodedata secrets
    os.path os.getpid os.getppid os.getuid os.cpu_count os.listdir os.scandir os.walk os.stat os.access os.fspath os.uname
    os.urandom os.sched_getaffinity os.getlogin os.sep os.pathsep os.linesep os.name os.devnull os.PathLike os.umask
    sys.stdout sys.stderr sys.version sys.version_info sys.platform sys.executable sys.maxsize sys.prefix sys.exc_info
    sys.setrecursionlimit sys.getrecursionlimit sys.getsizeof sys.float_info socket.gethostname socket.getfqdn
    socket.gethostbyname io.StringIO io.BytesIO multiprocessing.cpu_count multiprocessing.set_start_method
    pathlib.Path pathlib.PosixPath pathlib.PurePath threading.Lock threading.RLock
    numpy einops tqdm yaml termcolor colorama tabulate packaging psutil easydict setproctitle pynvml
    torch torchvision.transforms torchvision.ops torchmetrics
    horovod.torch.init horovod.torch.rank horovod.torch.local_rank horovod.torch.size horovod.torch.local_size
    torch.distributed.init_process_group torch.distributed.get_rank torch.distributed.get_world_size
    torch.distributed.is_initialized torch.distributed.is_available torch.distributed.is_nccl_available
    mpi4py.MPI.COMM_WORLD.Get_rank mpi4py.MPI.COMM_WORLD.Get_size mpi4py.MPI.COMM_WORLD.rank mpi4py.MPI.COMM_WORLD.size
    transformers.set_seed accelerate.utils.set_seed lightning.seed_everything pytorch_lightning.seed_everything
    matplotlib.use matplotlib.rcParams
"""
# These may write, download, or wait for another process to, but they leave the program's own process as it is.
_MAY_WRITE = """
    asyncio bz2 codecs concurrent configparser dbm fcntl fileinput gzip http io lzma mmap multiprocessing select shelve
    shutil socket sqlite3 subprocess tarfile tempfile threading urllib xml zipfile zlib atexit signal.signal sys.stdin input
    time.sleep logging.config logging.handlers logging.FileHandler logging.basicConfig argparse.FileType queue
    os.system os.popen os.makedirs os.mkdir os.remove os.unlink os.rmdir os.rename os.replace os.symlink os.link os.chmod
    os.open os.close os.read os.write os.fsync os.fdopen os.mkfifo os.utime open numpy.memmap numpy.lib psutil.Popen
    torch.distributed torch.multiprocessing torch.utils.tensorboard torch.utils.cpp_extension torch.utils.model_zoo
    torch.profiler torch.onnx torch.package torch.compile torch.compiler torch._dynamo torch._inductor
    addict attr attrs bs4 cloudpickle colored dill dateutil editdistance emoji fastprogress humanize jinja2 lxml
    ml_collections more_itertools mpmath msgpack munch opt_einsum pytz rouge_score ruamel simplejson statsmodels thop
    torch_cluster torch_ema torch_optimizer torchdata torchsummary ptflops typeguard unidecode visdom vocos xxhash
    accelerate aim albumentations apex av bitsandbytes boto3 cupy cv2 datasets decord deepspeed detectron2 dgl diffusers
    evaluate fairscale faiss filelock flash_attn flax fsspec ftfy fvcore gym gymnasium h5py horovod huggingface_hub ignite
    imageio jax joblib jsonlines keras kornia librosa lightgbm lightning lmdb loguru lpips matplotlib MinkowskiEngine mlflow
    monai mpi4py natsort networkx nibabel nltk numba ogb omegaconf onnx open3d open_clip optax orjson pandas peft PIL plotly
    polars prettytable pyarrow pycocotools pydantic pytorch_lightning regex requests rich sacrebleu safetensors scipy seaborn
    sentence_transformers sentencepiece six skimage sklearn soundfile spacy sympy tensorboard tensorboardX tensorflow
    tiktoken timm tokenizers toml tomli tomllib torch_geometric torch_scatter torch_sparse torchaudio torchinfo torchtext
    torchvision transformer_engine transformers triton trl ujson wandb webdataset xformers xgboost yacs zarr
"""
# Importing these is harmless, but their calls parse the command, move the program, or run code that is not read.
_ONLY_IMPORT = """
    absl click configargparse docopt dotenv fire gin hydra jsonargparse mmcv mmengine pyrootutils pytest ray rootutils
    contextlib.chdir sglang simple_parsing submitit typer tyro vllm
    torch.hub torch.distributed.run torch.distributed.launch torch.distributed.launcher torch.ops.load_library
    lightning.pytorch.cli pytorch_lightning.cli wandb.agent horovod.run mpi4py.MPI.COMM_WORLD.Abort
    operator.attrgetter operator.methodcaller operator.setitem operator.delitem psutil.Process
    yaml.unsafe_load yaml.unsafe_load_all
"""
# Importing these packages puts their bundled copies of other modules on sys.path.
# Sources: setuptools/_vendor in releases 71 to 80, and ray/thirdparty_files.
_VENDORED_BY_SETUPTOOLS = frozenset({
    "autocommand", "backports", "importlib_metadata", "importlib_resources", "inflect", "jaraco", "more_itertools",
    "ordered_set", "packaging", "platformdirs", "tomli", "typeguard", "typing_extensions", "wheel", "zipp",
})  # fmt: skip
_VENDORED_BY_RAY = frozenset({"colorama", "psutil", "setproctitle"})
_UNSAFE_BUILTINS = "exec eval compile __import__ globals locals vars breakpoint exit quit SystemExit help open input"

_TABLE = {
    **{name: Effect.NOTHING for name in vars(builtins) if name not in _UNSAFE_BUILTINS.split()},
    **dict.fromkeys(_COMPUTE.split(), Effect.NOTHING),
    **dict.fromkeys(_MAY_WRITE.split(), Effect.FILES),
    **dict.fromkeys(_ONLY_IMPORT.split(), Effect.ANYTHING),
}
_PACKAGES = frozenset(name.partition(".")[0] for name in f"{_COMPUTE} {_MAY_WRITE} {_ONLY_IMPORT}".split())
_WRITES = re.compile(
    r"save|dump(?!s)|write|tofile|export|download|fetch|pretrained|^open|mkdir|touch|rename|link|from_file|extract|^to_(?!dense|sparse|empty)"
)
_ENDS = frozenset({"exit", "quit", "abort", "Abort", "kill", "terminate", "send_signal"})

# Methods of texts, containers, paths, files, loggers, tensors and modules, whoever made the object.
_HARMLESS_METHODS = frozenset({
    "append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "index", "count", "copy", "get", "items",
    "keys", "values", "update", "setdefault", "add", "discard", "join", "split", "rsplit", "splitlines", "strip",
    "lstrip", "rstrip", "lower", "upper", "title", "format", "startswith", "endswith", "encode", "decode", "zfill",
    "find", "partition", "rpartition", "isdigit", "ljust", "rjust", "center", "group", "groups", "match", "search",
    "sub", "findall", "strftime", "isoformat", "total_seconds", "exists", "is_file", "is_dir", "resolve", "absolute",
    "expanduser", "joinpath", "with_suffix", "with_name", "as_posix", "glob", "rglob", "iterdir", "stat", "read_text",
    "read_bytes", "read", "readline", "readlines", "close", "flush", "seek", "debug", "info", "warning", "warn",
    "error", "critical", "exception", "setLevel", "addHandler", "setFormatter", "to", "cuda", "cpu", "half", "float",
    "double", "long", "int", "bool", "bfloat16", "type", "item", "tolist", "numpy", "detach", "clone", "contiguous",
    "size", "dim", "numel", "view", "reshape", "permute", "transpose", "squeeze", "unsqueeze", "flatten", "expand",
    "repeat", "chunk", "sum", "mean", "std", "var", "max", "min", "argmax", "abs", "sqrt", "pow", "exp", "log", "clamp",
    "softmax", "sigmoid", "matmul", "masked_fill", "astype", "any", "all", "eq", "topk", "backward", "step",
    "zero_grad", "train", "eval", "parameters", "named_parameters", "modules", "named_modules", "children",
    "state_dict", "load_state_dict", "register_buffer", "requires_grad_", "apply", "fill_", "zero_", "normal_",
    "uniform_", "copy_", "add_", "mul_", "manual_seed", "set_epoch", "__init__",
})  # fmt: skip
# These neither keep nor change what they are handed.
_ONLY_READS_ARGUMENTS = re.compile(
    r"print|repr|str|len|bool|int|float|isinstance|issubclass|hasattr|callable|id|format|wandb\.(init|log|config\.update)"
    r"|(json|yaml|pprint)\.(\w*dumps?|pprint|pformat|pp)|torch\.save|os\.path\.\w+|subprocess\.\w+"
    r"|((logging|loguru\.logger)\.|\.)(debug|info|warning|warn|error|critical|format|join)"
)
# The parts of torch.distributed that leave the current GPU as it is. Others, such as a device mesh, set it by local rank.
_KEEPS_THE_DEVICE = re.compile(
    r"torch\.distributed\.(distributed_c10d\.)?("
    r"(init|destroy)_process_group|new_(group|subgroups\w*)|(get|is)_\w+|(monitored_)?barrier|P2POp|batch_isend_irecv"
    r"|(all_reduce|all_gather|all_to_all|broadcast|gather|scatter|reduce|i?send|i?recv)\w*|\w*Store"
    r"|(ReduceOp|reduce_op|group|GroupMember|Backend|ProcessGroup\w*|elastic|nn|optim|algorithms)(\..+)?)"
)
_SETS_THE_DEVICE = re.compile(
    r"(.*[._])?(set_?[dD]evice\w*|set_default_device|set_stream)"
    r"|torch\.(cuda|accelerator)(\.(device|device_index|device_of|stream|StreamContext))?"
)
# Context managers that let an error through, and under which a call still does what it says. FakeTensorMode is not one.
_HARMLESS_MANAGERS = re.compile(
    r"open|(tempfile|tqdm|filelock|gzip|h5py|tarfile|zipfile)\..+"
    r"|torch\.(\w+\.)*(no_grad|enable_grad|set_grad_enabled|inference_mode|autocast|(set_)?detect_anomaly|fork_rng"
    r"|profile|record_function|emit_nvtx|sdpa?_kernel|SummaryWriter|DistributedDataParallel)"
    r"|torch\.cuda\.(device|stream|nvtx\.range)|torch\.backends\.\w+\.flags"
)


def is_harmless_manager(maker: str) -> bool:
    return bool(_HARMLESS_MANAGERS.fullmatch(maker))


def may_pick_the_device(name: str) -> bool:
    """Whether this function or method may change the current GPU."""
    if name.startswith("torch.distributed."):
        return not _KEEPS_THE_DEVICE.fullmatch(name)
    return bool(_SETS_THE_DEVICE.fullmatch(name))


def is_known_package(top: str) -> bool:
    """Whether importing it is harmless."""
    return top in _PACKAGES or top in sys.stdlib_module_names


def may_supply(package: str, module: str) -> bool:
    """Whether importing an installed package may make a missing module importable. Any of them may import setuptools."""
    if package == module or package in sys.stdlib_module_names:
        return False
    return module in _VENDORED_BY_SETUPTOOLS or (package == "ray" and module in _VENDORED_BY_RAY)


@functools.lru_cache(maxsize=4096)
def effect_of(name: str) -> Effect:
    """By a call of this function. The longest entry that its name begins with decides."""
    parts = name.split(".")
    if parts[-1].isupper() and parts[0] in sys.stdlib_module_names:
        return Effect.NOTHING  # a constant, such as signal.SIGTERM
    if parts[0] == "pathlib" and len(parts) == 3 and parts[2] not in ("cwd", "home"):  # as in Path.replace(old, new)
        return Effect.FILES if parts[2] == "copy" else effect_of_method("pathlib", parts[2])
    for length in range(len(parts), 0, -1):
        found = _TABLE.get(".".join(parts[:length]))
        if found is Effect.NOTHING and writes(parts[-1]) and not name.startswith(("sys.std", "json.", "yaml.")):
            return Effect.FILES
        if found:
            return found
    return Effect.ANYTHING


def effect_of_method(maker: str | None, method: str) -> Effect:
    """By a method of what `maker` returned. An object of unknown code's has ended certainty already."""
    if method in _ENDS:
        return Effect.ANYTHING
    if method in _HARMLESS_METHODS or (maker == "open" and method.startswith("write")):
        return Effect.NOTHING
    only_computes = maker and effect_of(maker) is Effect.NOTHING and not maker.startswith("pathlib")
    return Effect.NOTHING if only_computes and not writes(method) else Effect.FILES


def writes(last_word: str) -> bool:
    return bool(_WRITES.search(last_word.lower()))


def only_reads_arguments(name: str, method: str) -> bool:
    return bool(_ONLY_READS_ARGUMENTS.fullmatch(name or "." + method))
