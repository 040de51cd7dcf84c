"""Finds and parses the program's own files."""

import ast
import os
import re
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from launchcheck.model.files import Files

MOST_FILES = 200
_LARGEST_FILE_BYTES = 2**20
_MOST_BYTES = 3 * 2**19  # of all files together, but for these:
_MAY_DEFINE_ARGUMENTS = re.compile("arg|opt(ion)?s|param")


class OutOfTime(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Source:
    path: str
    tree: ast.Module
    imports: list[ast.Import | ast.ImportFrom]  # wherever they stand

    def place(self, line: int) -> str:
        return f"{os.path.basename(self.path)}:{line}"


class Sources:
    def __init__(self, deadline: float, files: Files) -> None:
        self.disk = files
        self._deadline = deadline
        self._parsed: dict[str, Source | None] = {}
        self._bytes_parsed = 0
        self._listings: dict[str, dict[str, list[str]]] = {}
        # What is written anywhere in the files that have been read.
        self.function_names: set[str] = set()
        self.words: set[str] = set()  # short texts, attributes and keywords

    @property
    def files(self) -> list[Source]:
        return list(filter(None, self._parsed.values()))

    def check_deadline(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime

    def of_text(self, name: str, text: str | bytes) -> Source | None:
        self._bytes_parsed += len(text)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._parsed[name] = self._indexed(name, ast.parse(text))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            self._parsed[name] = None  # the job's Python may be newer than ours
        return self._parsed[name]

    def _indexed(self, path: str, tree: ast.Module) -> Source:
        imports = []
        for node in ast.walk(tree):
            match node:
                case ast.Constant(value=str(word)) | ast.Attribute(attr=word) | ast.keyword(arg=str(word)):
                    self.words.add(word[:100])
                case ast.Import() | ast.ImportFrom():
                    imports.append(node)
                case ast.FunctionDef():
                    self.function_names.add(node.name)
        return Source(path, tree, imports)

    def of_file(self, path: str) -> Source | None:
        """None for what is no regular file, is past a limit, or cannot be parsed."""
        is_too_much = self._bytes_parsed > _MOST_BYTES and not _MAY_DEFINE_ARGUMENTS.search(os.path.basename(path))
        if path in self._parsed or len(self._parsed) >= MOST_FILES or is_too_much:
            return self._parsed.get(path)
        self.check_deadline()
        try:
            if not self.disk.isfile(path) or self.disk.info(path).size_bytes > _LARGEST_FILE_BYTES:
                return None
            return self.of_text(path, self.disk.read(path, _LARGEST_FILE_BYTES))
        except OSError:
            return None

    def entries(self, folder: str, name: str) -> list[str]:
        """The folder's `name` and `name.*`."""
        if folder not in self._listings:
            listing = self._listings.setdefault(folder, {})
            for entry in self.disk.names_in(folder):
                listing.setdefault(entry.partition(".")[0], []).append(os.path.join(folder, entry))
        return self._listings[folder].get(name, [])

    def holds_python(self, folder: str) -> bool:
        self.entries(folder, "")
        return any(path.endswith(".py") for paths in self._listings[folder].values() for path in paths)

    def locate(self, name: str, folders: Sequence[str]) -> tuple[str | None, tuple[str, ...]]:
        """A module's file, and a package's folders. A namespace package has folders and no file."""
        portions = []
        for folder in folders:
            base, entries = os.path.join(folder, name), self.entries(folder, name)
            if base in entries and self.disk.isfile(start := os.path.join(base, "__init__.py")):
                return start, (base,)
            for path in [each for each in entries if each.endswith(".so")] + [base + ".py"]:
                if path in entries and self.disk.isfile(path):
                    return path, ()
            if base in entries and self.disk.isdir(base):
                portions.append(base)
        return None, tuple(portions)
