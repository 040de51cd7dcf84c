"""Which path a call of a known function reads or writes."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from launchcheck.model.program import UseKind
from launchcheck.program.calls import MORE_ARGUMENTS, Call
from launchcheck.program.values import ExternalObject, Known

_LOADERS = (
    "torch.load", "numpy.load", "PIL.Image.open", "torchvision.datasets.ImageFolder", "torchvision.datasets.DatasetFolder",
    "datasets.load_from_disk", "safetensors.torch.load_file", "joblib.load",
    *(f"pandas.read_{kind}" for kind in ("pickle", "excel", "feather", "hdf")),
)  # fmt: skip
_READERS = {
    **dict.fromkeys(_LOADERS, UseKind.LOAD),
    **dict.fromkeys(("numpy.fromfile", "omegaconf.OmegaConf.load"), UseKind.READ),
    # These can make an empty table of an empty file or folder.
    **dict.fromkeys(("pandas.read_csv", "pandas.read_table", "pandas.read_parquet"), UseKind.READ),
    **dict.fromkeys(("numpy.loadtxt", "numpy.genfromtxt"), UseKind.READ_OR_UNPACK),
    **dict.fromkeys(("os.listdir", "os.scandir"), UseKind.LIST),
}
_SEARCHERS = ("os.walk", "scipy.io.loadmat")  # these need not fail when the path is missing
_READY_DATA_SET = re.compile(r"torchvision\.datasets\.(\w*MNIST|CIFAR100?|SVHN|STL10|ImageNet)")
_OPENERS = ("open", "io.open", "gzip.open", "bz2.open", "codecs.open", "h5py.File", "zipfile.ZipFile", "tarfile.open")
_PATH_METHODS = {"read_text": UseKind.READ, "read_bytes": UseKind.READ, "iterdir": UseKind.LIST}
_PATH_KEYWORDS = ("file", "f", "root", "path", "name", "fname", "filepath_or_buffer", "dataset_path")
_OPEN_SOMETHING_ELSE = frozenset({"opener", "fileobj", "driver", MORE_ARGUMENTS})
# These write to the path that they are given, and to no other. The number is its place among the arguments.
_WRITERS = {
    **dict.fromkeys(_OPENERS, 0), "os.makedirs": 0, "os.mkdir": 0, "torch.save": 1, "numpy.save": 0, "numpy.savez": 0,
    "numpy.savetxt": 0, "logging.FileHandler": 0, "torch.utils.tensorboard.SummaryWriter": 0, "tensorboardX.SummaryWriter": 0,
}  # fmt: skip
_WRITING_METHODS = ("mkdir", "open", "write_text", "write_bytes", "touch")


class Read(NamedTuple):
    kind: UseKind
    path: Any
    must_exist: bool = True


def read_by(call: Call) -> Read | None:
    if _is_a_path(call.owner):
        return _read_by_path_method(call)
    path, rest = call.first(*_PATH_KEYWORDS), call.arguments[1:]
    if call.name in _OPENERS:
        return Read(UseKind.READ, path) if _opens_to_read(call, rest) else None
    if _READY_DATA_SET.fullmatch(call.name):
        return None if rest or _may_download(call) else Read(UseKind.LOAD, path)
    if call.name in ("glob.glob", "glob.iglob") and isinstance(path, Known) and path.flag:
        folder = os.path.dirname(re.split(r"[*?\[]", str(path.value))[0])
        return Read(UseKind.LIST, Known(folder, False, path.origin, path.flag), must_exist=False)
    if call.name in _SEARCHERS:
        return Read(UseKind.LIST, path, must_exist=False)
    return Read(_READERS[call.name], path) if call.name in _READERS else None


def _is_a_path(value: Any) -> bool:
    return isinstance(value, Known) and isinstance(value.value, PurePosixPath)


def _read_by_path_method(call: Call) -> Read | None:
    if call.method == "open":
        return Read(UseKind.READ, call.owner) if _opens_to_read(call, call.arguments) else None
    if call.method in ("glob", "rglob"):
        return Read(UseKind.LIST, call.owner, must_exist=False)
    return Read(_PATH_METHODS[call.method], call.owner) if call.method in _PATH_METHODS else None


def _opens_to_read(call: Call, after_the_path: Sequence[Any]) -> bool:
    mode = after_the_path[0] if after_the_path else call.keywords.get("mode", Known("r"))
    is_read_mode = isinstance(mode, Known) and str(mode.value).startswith("r")
    return is_read_mode and _OPEN_SOMETHING_ELSE.isdisjoint(call.keywords)


def _may_download(call: Call) -> bool:
    download = call.keywords.get("download", Known(False))
    is_off = isinstance(download, Known) and download.certain and not download.value
    return call.has_unknown_arguments or not is_off


def surely_writes(call: Call) -> bool:
    """Of the calls that `written_by` knows: those that fail where they cannot write."""
    if call.name == "open":
        return bool(re.match("[wax]", str(getattr(call.given("mode", 1), "value", ""))))
    return call.name in ("os.makedirs", "os.mkdir", "torch.save") or call.method in ("mkdir", "write_text")


def written_by(call: Call) -> list[Any] | None:
    """All the paths that a call writes. None if it is not known to write to those alone."""
    if call.name == "logging.basicConfig":
        if "filename" in call.keywords:
            return [call.keywords["filename"]]
        return None if call.has_unknown_arguments else []
    if call.name in ("numpy.memmap", "numpy.lib.format.open_memmap") and call.first("filename"):
        return [call.first("filename")]
    if call.method in _WRITING_METHODS and _is_a_path(call.owner):
        return [call.owner]
    if call.name not in _WRITERS or "opener" in call.keywords:
        return None
    target = call.given("log_dir", _WRITERS[call.name])
    return [] if target == ExternalObject("open") else [target]  # an open file was accounted for when it was opened
