"""Which of the program's calls read a path, and which paths are not its input at all."""

import os
import re
from pathlib import PurePosixPath
from typing import Any

from launchcheck.model.plan import UNKNOWN
from launchcheck.program.calls import Call, Note
from launchcheck.program.values import Known

# read: it must exist. list: a folder. load: it must not be empty either. search: finding nothing is no error.
_READERS = {
    "torch.load": "load", "numpy.load": "load", "numpy.loadtxt": "read", "numpy.genfromtxt": "read", "numpy.fromfile": "read",
    "os.listdir": "list", "os.scandir": "list", "os.walk": "search", "PIL.Image.open": "load", "scipy.io.loadmat": "search",
    "torchvision.datasets.ImageFolder": "load", "torchvision.datasets.DatasetFolder": "load", "datasets.load_from_disk": "load",
    "omegaconf.OmegaConf.load": "read", "safetensors.torch.load_file": "load", "joblib.load": "load",
    **{f"pandas.read_{kind}": "load" for kind in ("csv", "table", "parquet", "pickle", "excel", "feather", "hdf")},
}  # fmt: skip
_READY_DATA_SET = re.compile(r"torchvision\.datasets\.(\w*MNIST|CIFAR100?|SVHN|STL10|ImageNet)")
_OPENERS = ("open", "io.open", "gzip.open", "bz2.open", "codecs.open", "h5py.File", "zipfile.ZipFile", "tarfile.open")
_PATH_METHODS = {"read_text": "read", "read_bytes": "read", "iterdir": "list", "glob": "search", "rglob": "search"}
_PATH_KEYWORDS = ("file", "f", "root", "path", "name", "fname", "filepath_or_buffer", "dataset_path")
_MAKES_FILES = re.compile(
    r"download|urlretrieve|extract|unpack|prepare|preprocess|fetch|copy(file|tree|2)|symlink|subprocess|os\.system|wget"
)
_NOT_INPUT = re.compile(
    r"resume|ckpt|checkpoint|restore|out(put)?s?\b|out(put)?[-_d]|save|\blog|[-_]log|cache|result|dump|export|te?mp\b|te?mp[-_]|work[-_]?dir|dest|exp[-_]|run[-_]|snapshot|tensorboard",
    re.IGNORECASE,
)
_INPUT = re.compile(
    r"data|config|cfg|corpus|annotation|manifest|vocab|images?|input|(train|val|valid|validation|eval|test|list)[-_](file|dir|path|root)",
    re.IGNORECASE,
)


_COPES = re.compile(r"exists|is_?(file|dir)|mkdir|makedirs|open|save|write|to_\w+|touch|dump")
_WRITES = re.compile(r"(^|\.)(open|save\w*|write_\w+)$")


def _is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder + "/")


def _read_by(call: Call) -> tuple[str | None, Any]:
    """How the call reads a path, and the path."""
    on_path = isinstance(call.owner, Known) and isinstance(call.owner.value, PurePosixPath)
    path, *rest = [call.owner, *call.arguments] if on_path else call.arguments or [call.first(*_PATH_KEYWORDS)]
    if call.name in _OPENERS or (on_path and call.method == "open"):
        mode = rest[0] if rest else call.keywords.get("mode", Known("r"))
        reads = isinstance(mode, Known) and str(mode.value).startswith("r") and "**" not in call.keywords
        return "read" if reads else None, path
    if _READY_DATA_SET.fullmatch(call.name) and not rest and "**" not in call.keywords:
        download = call.keywords.get("download", Known(False))
        return "load" if isinstance(download, Known) and download.certain and not download.value else None, path
    if call.name in ("glob.glob", "glob.iglob") and isinstance(path, Known) and path.flag:
        return "search", Known(os.path.dirname(re.split(r"[*?\[]", str(path.value))[0]), False, path.origin, path.flag)
    return _PATH_METHODS.get(call.method) if on_path else _READERS.get(call.name), path


class Paths:
    def __init__(self, note: Note, cwd: str) -> None:
        self._note, self._cwd = note, cwd
        self._coped_with: set[str] = set()  # written, made or tested for
        self._handed_on: set[str] = set()  # to code that is not followed
        self._may_have_made_files = self._moved = False

    def _absolute(self, value: Any) -> str | None:
        """None for a URL, a pattern, and what is no text."""
        text = str(value.value) if isinstance(value, Known) and isinstance(value.value, str | PurePosixPath) else ""
        if not text or re.search(rf"://|[*?\[{{$~\0\n{UNKNOWN}]|^/(dev|proc|sys)/|^-$", text):
            return None
        return None if self._moved and not os.path.isabs(text) else os.path.join(self._cwd, text)

    def see(self, call: Call) -> None:
        kind, value = _read_by(call)
        if kind and (path := self._absolute(value)):
            plain = os.path.normpath(path)
            is_output = _NOT_INPUT.search(value.flag or os.path.basename(plain))
            if not is_output and not any(
                _is_within(plain, each) or _is_within(each, plain) or plain.startswith(each + ".")
                for each in self._coped_with
            ):
                may_exist_by_then = self._may_have_made_files or any(plain.startswith(each) for each in self._handed_on)
                self._note(
                    "list" if kind == "search" else kind,
                    path,
                    call.node,
                    value,
                    kind != "search" and not may_exist_by_then,
                )
        elif not kind and not call.only_looks:
            name = call.name or call.method
            given = {
                os.path.normpath(each)
                for each in map(self._absolute, (call.owner, *call.arguments, *call.keywords.values()))
                if each
            }
            makes_files = bool(_MAKES_FILES.search(name)) or "download" in call.keywords
            (self._coped_with if makes_files or _COPES.search(name) else self._handed_on).update(given)
            self._may_have_made_files |= makes_files or bool(_WRITES.search(name) and not given)
            self._moved |= name == "os.chdir"

    def named_by(self, argument: Known) -> str | None:
        """An argument that looks like input. `org/name` and a bare word may be a hub's id or a data set's name."""
        flag, text, path = argument.flag, str(argument.value), self._absolute(argument)
        shaped = re.search(
            r"^\.{0,2}/|/$|\.(json|jsonl|ya?ml|toml|csv|tsv|txt|parquet|np[yz]|h5|pkl)$", text
        ) and not re.search("[, ]", text)
        named = not _NOT_INPUT.search(flag) and _INPUT.search(flag if flag.startswith("-") else flag + text)
        return (
            path
            if path
            and shaped
            and named
            and os.path.normpath(path) not in self._coped_with
            and not self._may_have_made_files
            else None
        )
