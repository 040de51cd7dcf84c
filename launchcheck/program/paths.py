"""Which of the program's calls read a path, and which paths are not its input at all."""

import os
import re
import stat
from pathlib import PurePosixPath
from typing import Any

from launchcheck.model.files import Files
from launchcheck.model.plan import UNKNOWN
from launchcheck.model.program import UseKind
from launchcheck.model.storage import Output
from launchcheck.program.calls import Call, RecordUse
from launchcheck.program.certainty import Certainty
from launchcheck.program.file_access import Read, read_by, surely_writes, written_by
from launchcheck.program.harmless import Effect
from launchcheck.program.values import Known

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
_PATH_SHAPE = re.compile(r"^\.{0,2}/|/$|\.(json|jsonl|ya?ml|toml|csv|tsv|txt|parquet|np[yz]|h5|pkl)$")
_TESTS_OR_WRITES = re.compile(
    r"exists|is_?(file|dir)|access|mkdir|makedirs|open|save|write|to_\w+|touch|dump|FileHandler|trace_handler"
)


class Paths:
    def __init__(self, walk: Certainty, record: RecordUse, cwd: str, files: Files) -> None:
        self._walk, self._record, self._files = walk, record, files
        self.cwd: Known | None = Known(cwd)
        self._may_be_missing: set[str] = set()  # paths that the program writes, makes or tests for
        self._optional: set[str] = set()  # paths that it reads if it can
        self._their_folders: set[str] = set()
        self._may_have_made_input = False
        self._may_move_at_any_time = False  # a callback changes the folder
        self.outputs: list[Output] = []

    @property
    def may_write(self) -> bool:
        """Whether anything that has been walked so far may make a file."""
        return bool(self._may_be_missing or self._walk.files_gap)

    def change_folder(self, value: Any) -> None:
        folder, walk = self.absolute(value), self._walk
        self._may_move_at_any_time |= walk.out_of_order
        is_followed = folder and value.certain and walk.always_runs and not self._may_move_at_any_time
        self.cwd = Known(self._files.realpath(folder or "")) if is_followed else None
        walk.doubt_imports("os.chdir")

    def absolute(self, value: Any) -> str | None:
        """None for a URL, a pattern, and what is no text."""
        text = str(value.value) if isinstance(value, Known) and isinstance(value.value, str | PurePosixPath) else ""
        if not text or re.search(rf"://|^file:|[*?\[{{$~\0\n\ud800-\udfff{UNKNOWN}]|^/(dev|proc|sys)/|^-$", text):
            return None
        if os.path.isabs(text):
            return text
        if self.cwd is None or UNKNOWN in self.cwd.value:
            return None
        folder: str = self.cwd.value
        while text.startswith("../"):  # the folder has no link in it, and the job's script may have yet to make it
            folder, text = os.path.dirname(folder), text[3:].lstrip("/")
        return os.path.join(folder, text)

    def see(self, call: Call) -> bool:
        """Whether all that the call does to files has been accounted for."""
        read = self._read_by(call)
        if read is None:
            return self._see_write(call)
        self._read(read)
        return not self._may_block(read.path)

    def _may_block(self, value: Any) -> bool:
        """To read a descriptor, a device or a FIFO is to wait for another process."""
        path = self.absolute(value)
        is_a_fifo = path is not None and stat.S_ISFIFO(self._files.info(path).mode)
        return is_a_fifo or bool(re.fullmatch(r"[0-9]+|/dev/.*", str(getattr(value, "value", ""))))

    def _read_by(self, call: Call) -> Read | None:
        if call.node is self._walk.asserted and re.fullmatch("exists|is_?(file|dir)", call.last_word):
            return Read(UseKind.EXISTS, call.first() if call.name else call.owner)
        read = read_by(call)
        if read and call.method == "iterdir" and call.node not in self._walk.iterated:
            # Before Python 3.13 it is a generator, which reads nothing until it is looped over.
            return read._replace(must_exist=False)
        return read

    def _see_write(self, call: Call) -> bool:
        """Whether every path that the call may write is known."""
        walk, name, written = self._walk, call.name or call.method, written_by(call)
        makes_input = bool(_MAKES_FILES.search(name)) or "download" in call.keywords
        self._may_have_made_input |= makes_input
        if makes_input or written or _TESTS_OR_WRITES.search(name):
            self._allow_missing_arguments(call)
        if "download" in call.keywords:
            walk.record_effect(Effect.FILES, name)
        if written is None:
            return False
        if not written:
            return True
        self._note_outputs(call, written)
        if walk.out_of_order:  # the next round may write another path
            return False
        walk.doubt_imports(name)  # the file may be a module
        return all(self.absolute(each) and each.certain for each in written)

    def _note_outputs(self, call: Call, written: list[Any]) -> None:
        walk = self._walk
        for each in written if surely_writes(call) and not walk.speculating else ():
            # Behind a condition, a path of the program's own may be one of several that it tries.
            if (path := self.absolute(each)) and (each.flag or walk.is_expected):
                is_certain = each.certain and walk.always_runs and not walk.files_gap
                tidy = (
                    self._files.realpath(path) if "/../" in path else os.path.normpath(path)
                )  # `..` may follow a link
                self.outputs.append(Output(tidy, each.origin or walk.place(), certain=is_certain))

    def _allow_missing_arguments(self, call: Call) -> None:
        for path in filter(None, map(self.absolute, (call.owner, *call.values))):
            self.allow_missing(self._files.realpath(path))
            self._their_folders.add(self._files.realpath(path.partition("/../")[0]))  # makedirs makes it on its way

    def allow_missing(self, path: str) -> None:
        """This path need not exist before the job starts."""
        self._may_be_missing |= {path, re.sub(r"\.(gz|bz2|xz|lzma)$", "", path)}  # NumPy finds a compressed copy
        self._their_folders.update(map(str, PurePosixPath(path).parents))

    def _is_allowed_missing(self, path: str) -> bool:
        real = PurePosixPath(self._files.realpath(path))
        related = [str(real), str(real.parent / real.stem), *map(str, real.parents)]
        return str(real) in self._their_folders or not self._may_be_missing.isdisjoint(related)

    def _read(self, read: Read) -> None:
        path = self.absolute(read.path)
        if path is None or _NOT_INPUT.search(read.path.flag or os.path.basename(os.path.normpath(path))):
            return
        if self._walk.expects_missing_files and not read.path.is_typed:  # a path in the command is meant to be there
            self._optional.add(path)
        elif not self._is_allowed_missing(path):
            may_pass_a_new_folder = "/../" in path and self._may_be_missing
            is_sure = read.must_exist and not may_pass_a_new_folder
            self._record(read.kind, path, read.path, is_sure, on_some_ranks=self._walk.is_on_some_ranks)

    def named_by(self, argument: Known) -> str | None:
        """An argument that looks like input. `org/name` and a bare word may be a hub's id or a data set's name."""
        flag, text, path = argument.flag, str(argument.value), self.absolute(argument)
        if path is None or self._may_have_made_input or self._files.realpath(path) in self._may_be_missing:
            return None
        if path in self._optional:
            return None
        looks_like_a_path = _PATH_SHAPE.search(text) and not re.search("[, ]", text)
        named_as_input = not _NOT_INPUT.search(flag) and _INPUT.search(flag if flag.startswith("-") else flag + text)
        return path if looks_like_a_path and named_as_input else None
