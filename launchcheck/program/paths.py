"""Which of the program's calls read a path, and which paths are not its input at all."""

import os
import re
from pathlib import PurePosixPath
from typing import Any

from launchcheck.model.plan import UNKNOWN
from launchcheck.model.program import UseKind
from launchcheck.program.calls import Call, Note
from launchcheck.program.certainty import Certainty
from launchcheck.program.harmless import Touches
from launchcheck.program.values import Known, Made

# read: it must exist. list: a folder. load: it must not be empty either. search: finding nothing is no error.
_READERS = {
    "torch.load": "load", "numpy.load": "load", "numpy.loadtxt": "read-or-unpack", "numpy.genfromtxt": "read-or-unpack", "numpy.fromfile": "read",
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
_COPES = re.compile(r"exists|is_?(file|dir)|access|mkdir|makedirs|open|save|write|to_\w+|touch|dump")
# These write to the path that they are given, and to no other. The number is its place among the arguments.
_WRITERS = {
    **dict.fromkeys(_OPENERS, 0), "os.makedirs": 0, "os.mkdir": 0, "torch.save": 1, "numpy.save": 0, "numpy.savez": 0,
    "numpy.savetxt": 0, "logging.FileHandler": 0, "torch.utils.tensorboard.SummaryWriter": 0, "tensorboardX.SummaryWriter": 0,
}  # fmt: skip
_WRITING_METHODS = ("mkdir", "open", "write_text", "write_bytes", "touch")


def _read_by(call: Call) -> tuple[str | None, Any]:
    """How the call reads a path, and the path."""
    on_path = isinstance(call.owner, Known) and isinstance(call.owner.value, PurePosixPath)
    path, *rest = [call.owner, *call.arguments] if on_path else call.arguments or [call.first(*_PATH_KEYWORDS)]
    if call.name in _OPENERS or (on_path and call.method == "open"):
        mode = rest[0] if rest else call.keywords.get("mode", Known("r"))
        reads = (
            isinstance(mode, Known)
            and str(mode.value).startswith("r")
            and not {"**", "opener", "fileobj", "driver"} & call.keywords.keys()
        )
        return "read" if reads else None, path
    if _READY_DATA_SET.fullmatch(call.name) and not rest and "**" not in call.keywords:
        download = call.keywords.get("download", Known(False))
        return "load" if isinstance(download, Known) and download.certain and not download.value else None, path
    if call.name in ("glob.glob", "glob.iglob") and isinstance(path, Known) and path.flag:
        return "search", Known(os.path.dirname(re.split(r"[*?\[]", str(path.value))[0]), False, path.origin, path.flag)
    return _PATH_METHODS.get(call.method) if on_path else _READERS.get(call.name), path


def _written_by(call: Call) -> list[Any] | None:
    """None unless it is known to write to these alone."""
    if call.name == "logging.basicConfig":
        return [call.keywords["filename"]] if "filename" in call.keywords else None if "**" in call.keywords else []
    if call.method in _WRITING_METHODS and isinstance(getattr(call.owner, "value", None), PurePosixPath):
        return [call.owner]
    if call.name not in _WRITERS or "opener" in call.keywords:
        return None
    target = call.given("log_dir", _WRITERS[call.name])
    return [] if target == Made("open") else [target]


class Paths:
    def __init__(self, walk: Certainty, note: Note, cwd: str) -> None:
        self._walk, self._note = walk, note
        self.cwd: Known | None = Known(cwd)
        self._coped_with: set[str] = set()  # written, made or tested for
        self._their_folders: set[str] = set()
        self._may_have_made_input = False

    def change_folder(self, value: Any) -> None:
        folder, walk = self.absolute(value), self._walk
        is_followed = folder and value.certain and walk.on_main_way
        self.cwd = Known(os.path.realpath(folder or "")) if is_followed else None
        walk.import_gap = walk.import_gap or f"os.chdir ({walk.place()})"

    def absolute(self, value: Any) -> str | None:
        """None for a URL, a pattern, and what is no text."""
        text = str(value.value) if isinstance(value, Known) and isinstance(value.value, str | PurePosixPath) else ""
        if not text or re.search(rf"://|[*?\[{{$~\0\n\ud800-\udfff{UNKNOWN}]|^/(dev|proc|sys)/|^-$", text):
            return None
        if os.path.isabs(text):
            return text
        return os.path.join(self.cwd.value, text) if self.cwd else None

    def see(self, call: Call) -> bool:
        """Whether all that the call does to files has been accounted for."""
        kind, value = _read_by(call)
        if call.node is self._walk.asserted and re.fullmatch("exists|is_?(file|dir)", call.last_word):
            kind, value = "read", call.first() if call.name else call.owner
        if kind and call.method == "iterdir" and call.node not in self._walk.iterated:
            kind = "search"  # before Python 3.13 it is a generator, which reads nothing until it is looped over
        if kind:
            self._read(kind, value)
            return not re.fullmatch(r"[0-9]+|/dev/.*", str(getattr(value, "value", "")))  # there it may wait
        name, written = call.name or call.method, _written_by(call)
        makes_input = bool(_MAKES_FILES.search(name)) or "download" in call.keywords
        self._may_have_made_input |= makes_input
        if makes_input or written or _COPES.search(name):
            for path in filter(None, map(self.absolute, (call.owner, *call.values))):
                self.cope_with(os.path.realpath(path))
        if "download" in call.keywords:
            self._walk.touch(Touches.FILES, name)
        if written is None or (written and self._walk.out_of_order):
            return False
        if written:
            self._walk.import_gap = self._walk.import_gap or f"{name} ({self._walk.place()})"
        return all(self.absolute(each) and each.certain for each in written)

    def cope_with(self, path: str) -> None:
        self._coped_with |= {path, re.sub(r"\.(gz|bz2|xz)$", "", path)}  # NumPy finds a compressed copy
        self._their_folders.update(map(str, PurePosixPath(path).parents))

    def _is_coped_with(self, path: str) -> bool:
        real = PurePosixPath(os.path.realpath(path))
        related = [str(real), str(real.parent / real.stem), *map(str, real.parents)]
        return str(real) in self._their_folders or not self._coped_with.isdisjoint(related)

    def _read(self, kind: str, value: Any) -> None:
        path = self.absolute(value)
        if path is None or _NOT_INPUT.search(value.flag or os.path.basename(os.path.normpath(path))):
            return
        if not self._is_coped_with(path):
            passes_a_new_folder = "/../" in path and self._coped_with
            self._note(
                UseKind.LIST if kind == "search" else UseKind(kind),
                path,
                value,
                kind != "search" and not passes_a_new_folder,
            )

    def named_by(self, argument: Known) -> str | None:
        """An argument that looks like input. `org/name` and a bare word may be a hub's id or a data set's name."""
        flag, text, path = argument.flag, str(argument.value), self.absolute(argument)
        shaped = re.search(
            r"^\.{0,2}/|/$|\.(json|jsonl|ya?ml|toml|csv|tsv|txt|parquet|np[yz]|h5|pkl)$", text
        ) and not re.search("[, ]", text)
        named = not _NOT_INPUT.search(flag) and _INPUT.search(flag if flag.startswith("-") else flag + text)
        is_input = path and shaped and named and not self._may_have_made_input
        return path if is_input and os.path.realpath(path or "") not in self._coped_with else None
