"""A rank's record, written as it goes, so that it outlives a crash or a hang."""

import contextlib
import faulthandler
import importlib
import json
import os
import signal
import sys
import time
import traceback
from typing import Any, Sequence

SHARED = "shared"  # the journal of the process that imports torch and forks the ranks
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND


class WrongValues(Exception):
    """A value check failed."""

    def __init__(self, message: str, suspects: Sequence[int] = (), out_of_order: bool = False) -> None:
        super().__init__(message)
        self.suspects = list(suspects)
        self.out_of_order = out_of_order


class ImportFailed(Exception):
    """Raised from the error of a package that the job needs."""


class Skip(Exception):
    """The stage cannot be tried here, and the job is not at fault."""


def truncate(text: str, most: int) -> str:
    """Cuts between words, because redaction would not recognise half a secret."""
    if len(text) <= most:
        return text
    end = max(0, text.rfind(" ", 0, most + 1))
    return text[:end] + " \N{HORIZONTAL ELLIPSIS}"


def register_process(scratch: str, pid: int) -> None:
    """Lets the supervisor clean up after a process that it may never see: no descendant of its own, or soon gone."""
    with open(os.path.join(scratch, "pids"), "a") as file:
        file.write(f"{pid}\n")


def import_package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise ImportFailed(f"import {name}: {type(error).__name__}: {error}") from error


class Journal:
    def __init__(self, scratch: str, name: str) -> None:
        self._base = os.path.join(scratch, name)
        self._file = os.open(self._base + ".journal", _APPEND, 0o600)

    def own_file(self, name: str) -> str:
        return f"{self._base}.{name}"

    def write(self, event: str, **fields: Any) -> None:
        os.write(self._file, json.dumps(dict(fields, event=event, time=time.time())).encode() + b"\n")

    def measure(self, name: str, value: Any) -> None:
        self.write("measure", name=name, value=value)

    def step(self) -> None:
        """Called before each collective: a rank that is a step behind is the one that the others wait for."""
        self.write("step")

    def fail(self, error: BaseException, **more: Any) -> None:
        kind = {WrongValues: "value", ImportFailed: "import"}.get(type(error), "exception")
        cause = error.__cause__ if kind == "import" and error.__cause__ else error
        self.write(
            "failure",
            kind=kind,
            type=f"{type(cause).__module__}.{type(cause).__name__}".replace("builtins.", ""),
            message=truncate(str(error), 4000),
            suspects=getattr(error, "suspects", []),
            out_of_order=getattr(error, "out_of_order", False),
            stack="".join(traceback.format_tb(cause.__traceback__)),
            **more,
        )

    def adopt_process(self) -> None:
        """Sends this process's output to the scratch folder, and its Python stack too on a fatal signal or SIGUSR2."""
        output = os.open(self._base + ".output", _APPEND, 0o600)
        for stream in (1, 2):
            os.dup2(output, stream)
        os.close(output)
        # NCCL's log names the transport that it chose.
        os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT", NCCL_DEBUG_FILE=self._base + ".nccl")
        self.write("process", pid=os.getpid())
        self._stack_file = os.open(self._base + ".stack", _APPEND, 0o600)
        self.install_signal_handlers()

    def install_signal_handlers(self) -> None:
        """Repeated at each stage, because MPI and torch install signal handlers of their own."""
        faulthandler.disable()
        faulthandler.enable(self._stack_file, all_threads=True)
        faulthandler.unregister(signal.SIGUSR2)
        faulthandler.register(signal.SIGUSR2, self._stack_file, all_threads=True)
        with contextlib.suppress(ImportError):  # a Python built without ctypes
            from . import trap

            trap.install(self.measure)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (OSError, ValueError, AttributeError):
            continue
