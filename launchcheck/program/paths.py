"""Which of the program's calls read a path, and which paths are not its input at all."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from launchcheck.model.plan import UNKNOWN
from launchcheck.program.values import Known, Outside

# read: it must exist. list: a folder. load: it must not be empty either. search: finding nothing is no error.
_READERS = {
    "torch.load": "load", "numpy.load": "load", "numpy.loadtxt": "read", "numpy.genfromtxt": "read", "numpy.fromfile": "read",
    "os.listdir": "list", "os.scandir": "list", "os.walk": "search", "PIL.Image.open": "load", "scipy.io.loadmat": "search",
    "torchvision.datasets.ImageFolder": "load", "torchvision.datasets.DatasetFolder": "load", "datasets.load_from_disk": "load",
    "omegaconf.OmegaConf.load": "read", "safetensors.torch.load_file": "load", "joblib.load": "load",
    **{f"pandas.read_{kind}": "load" for kind in ("csv", "table", "parquet", "pickle", "excel", "feather", "hdf")},
}  # fmt: skip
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
INPUT = re.compile(
    r"data|config|cfg|corpus|annotation|manifest|vocab|images?|input|(train|val|valid|validation|eval|test|list)[-_](file|dir|path|root)",
    re.IGNORECASE,
)


def as_path(value: Any) -> str | None:
    """None for a URL, a pattern, and what is no text."""
    text = str(value.value) if isinstance(value, Known) and isinstance(value.value, str | PurePosixPath) else ""
    return None if not text or re.search(rf"://|[*?\[{{$~\0\n{UNKNOWN}]|^/(dev|proc|sys)/|^-$", text) else text


def is_output(flag: str, path: str) -> bool:
    """By the argument's name; by the path's own only where that has none."""
    return bool(_NOT_INPUT.search(flag or os.path.basename(path.rstrip("/"))))


def looks_like_input(flag: str, text: str) -> bool:
    """`org/name` and a bare word may be a hub's id or a data set's name."""
    shaped = (
        text.startswith(("/", "./", "../"))
        or text.endswith("/")
        or re.search(r"\.(json|jsonl|ya?ml|toml|csv|tsv|txt|parquet|np[yz]|h5|pkl)$", text)
    )
    return bool(
        shaped
        and "," not in text
        and " " not in text
        and not _NOT_INPUT.search(flag)
        and INPUT.search(flag if flag.startswith("-") else flag + text)
    )


def read_by(
    callee: Any, method: str, owner: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[str, Any] | None:
    """How the call reads a path, and the path."""
    name = callee.name if isinstance(callee, Outside) else ""
    on_path = isinstance(owner, Known) and isinstance(owner.value, PurePosixPath)
    path, *rest = (
        [owner, *arguments]
        if on_path
        else arguments or [next((keywords[each] for each in _PATH_KEYWORDS if each in keywords), None)]
    )
    if name in _OPENERS or (on_path and method == "open"):
        mode = rest[0] if rest else keywords.get("mode", Known("r"))
        return (
            ("read", path)
            if isinstance(mode, Known) and str(mode.value).startswith("r") and "**" not in keywords
            else None
        )
    if name in ("glob.glob", "glob.iglob") and isinstance(path, Known) and isinstance(path.value, str):
        folder = os.path.dirname(re.split(r"[*?\[]", path.value)[0])
        return ("search", Known(folder, False, path.origin, path.flag)) if path.flag and folder else None
    kind = _PATH_METHODS.get(method) if on_path else _READERS.get(name)
    return (kind, path) if kind else None


def may_make_files(name: str, keywords: Mapping[str, Any]) -> bool:
    return bool(_MAKES_FILES.search(name)) or "download" in keywords
