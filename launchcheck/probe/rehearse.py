"""Runs in every Python process of a rehearsed job: counts optimizer steps, and stops the process after the last."""

import contextlib
import functools
import importlib.util
import json
import os
import resource
import signal
import sys
import threading
import time
import traceback
from typing import Any, Callable, Dict, List, NoReturn, Optional

from .eyes import Eyes
from .journal import Journal, register_process, truncate
from .ranks import RANK_VARIABLES

_LIBRARIES = ("-packages", "launchcheck_probe", "<frozen", os.path.dirname(os.__file__) + os.sep)
_MOST_SIGHTINGS = 20


def program_line(frames: Any) -> str:
    """The innermost frame that is the program's, and not a package's."""
    own = [frame for frame in frames if not any(part in frame.filename for part in _LIBRARIES)] or list(frames)
    if not own:
        return ""
    return truncate(f"{os.path.basename(own[-1].filename)}:{own[-1].lineno}: {own[-1].line}", 300)


class Rehearsal:
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        with open(os.path.join(scratch, "config.json"), encoding="utf-8") as file:
            config = json.load(file)
        self._wanted_steps, self._inherited = config["steps"], config["inherited"]
        own = [name for name in ("RANK", *RANK_VARIABLES) if os.environ.get(name) != self._inherited.get(name)]
        self.is_a_rank = bool(own) or config["size"] == 1  # otherwise it is the launcher
        # A helper process inherits its parent's rank and local rank, and is recognised by that.
        numbers = f"{self._rank_by_variables()} {os.environ.get('LOCAL_RANK', 0)}"
        self._has_parents_numbers = os.environ.get("LAUNCHCHECK_PARENT") == numbers
        if self.is_a_rank:
            os.environ["LAUNCHCHECK_PARENT"] = numbers
        self._pid = 0
        self._step_ends: Dict[int, List[float]] = {}  # by optimizer
        self._sightings: List[Dict[str, Any]] = []
        self._depth = 0
        self._eyes: Optional[Eyes] = None
        self._watches_operators = False

    @property
    def _steps(self) -> int:
        return max(map(len, self._step_ends.values()), default=0)

    def _journal(self) -> Journal:
        """This process's journal, opened on first use. A forked child opens its own."""
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self._own = Journal(self._scratch, f"process-{os.urandom(6).hex()}")
            self._own.write("process", pid=self._pid)
        dist = self._distributed()
        self._own.measure("helper", self._has_parents_numbers and not dist and not self._steps)
        self._own.measure("rank", dist.get_rank() if dist else self._rank_by_variables())
        return self._own

    def _rank_by_variables(self) -> int:
        names = [name for name in ("RANK", *RANK_VARIABLES) if os.environ.get(name, "").isdecimal()]
        names = [name for name in names if os.environ[name] != self._inherited.get(name)] or names
        return int(os.environ[names[0]]) if names else 0

    @staticmethod
    def _distributed() -> Any:
        dist: Any = sys.modules.get("torch.distributed")
        return dist if hasattr(dist, "is_initialized") and dist.is_initialized() else None

    def report(self, kind: str, operator: str, text: str, error: Optional[BaseException] = None) -> None:
        """Records a problem, in place of an earlier one of its kind on the same line."""
        place = program_line(traceback.extract_stack())
        raised = truncate(f"{type(error).__name__}: {error}", 1000) if error else None
        sighting = {"kind": kind, "operator": operator, "text": text, "place": place, "raised": raised}
        others = [each for each in self._sightings if (each["kind"], each["place"]) != (kind, place)]
        self._sightings = [*others[-_MOST_SIGHTINGS:], dict(sighting, time=time.time(), steps=self._steps)]
        with contextlib.suppress(OSError):
            self._journal().measure("sightings", self._sightings)

    def on_uncaught(self, error: BaseException) -> None:
        with contextlib.suppress(OSError):
            self._journal().fail(error, place=program_line(traceback.extract_tb(error.__traceback__)))

    def attach(self, torch: Any) -> None:
        from . import operators

        self._watches_operators = operators.watch(torch, self.report)
        operators.watch_loaders(torch, self.report)
        if self.is_a_rank:
            self._open_eyes()
        create = torch.optim.Optimizer.__init__

        @functools.wraps(create)
        def create_and_count(optimizer: Any, *arguments: Any, **options: Any) -> None:
            create(optimizer, *arguments, **options)
            if not getattr(type(optimizer).step, "_is_counted", False):
                type(optimizer).step = self._counted(type(optimizer).step, torch)

        torch.optim.Optimizer.__init__ = create_and_count

    def _open_eyes(self) -> None:
        journal = self._journal()

        def note(beat: Dict[str, Any]) -> None:
            if self._steps < self._wanted_steps and "state" not in beat:
                journal.measure("beat", beat)

        self._eyes = Eyes(threading.main_thread().ident or 0, note)
        self._eyes.open()

    def _counted(self, step: Callable[..., Any], torch: Any) -> Callable[..., Any]:
        @functools.wraps(step)
        def counted(optimizer: Any, *arguments: Any, **options: Any) -> Any:
            self._depth += 1  # Horovod's optimizer, for one, calls another's step inside its own
            try:
                result = step(optimizer, *arguments, **options)
            finally:
                self._depth -= 1
            if not self._depth:
                self._after_step(optimizer, torch)
            return result

        counted._is_counted = True  # type: ignore[attr-defined]
        return counted

    def _after_step(self, optimizer: Any, torch: Any) -> None:
        ends = self._step_ends.setdefault(id(optimizer), [])
        ends.append(time.perf_counter())
        devices = [each.device for group in optimizer.param_groups for each in group["params"][:1]]
        journal, dist = self._journal(), self._distributed()
        seen = {
            "steps": self._steps,
            "step_s": (ends[-1] - ends[0]) / (len(ends) - 1) if len(ends) > 1 else None,
            "device": str(devices[0]) if devices else None,
            "host_peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            "world_size": dist.get_world_size() if dist else 1,
            "watched_operators": self._watches_operators,
        }
        if torch.cuda.is_initialized():
            from . import gpu_use

            identity, memory = gpu_use.after_a_step(devices[0] if devices and devices[0].type == "cuda" else None)
            journal.measure("device", identity)
            seen.update(memory, device=f"cuda:{identity['ordinal']}")
        journal.measure("rehearsed", seen)
        if self._eyes and self._steps == 1:  # what a rank does once, before its first step, does not make it slow
            self._eyes.start_counting()
        if self._steps >= self._wanted_steps:
            if self._eyes:
                journal.measure("beat", self._eyes.beat())
            journal.write("finish")
            while True:  # an exception would run the program's clean-up, which may save over a checkpoint
                self.end_with_the_rehearsal()

    def end_with_the_rehearsal(self) -> None:
        """Exits when config.json is removed, because on another host no supervisor can kill this process.

        It kills the launcher's task first. If that is a script, it would otherwise go on to its next line.
        """
        while os.path.exists(os.path.join(self._scratch, "config.json")):
            time.sleep(0.1)
        pid = os.getppid()
        with contextlib.suppress(OSError, ValueError):
            while pid > 1 and str(pid) != os.environ.get("LAUNCHCHECK_TASK"):
                with open(f"/proc/{pid}/stat", "rb") as status:
                    pid = int(status.read().rpartition(b")")[2].split()[1])
            if pid > 1:
                os.kill(pid, signal.SIGKILL)
        os._exit(0)


def _after_import(name: str, action: Callable[[Any], None]) -> None:
    class Finder:
        def find_spec(self, wanted: str, path: Any = None, target: Any = None) -> Any:
            if wanted != name or not asking.acquire(blocking=False):
                return None
            try:
                spec: Any = importlib.util.find_spec(name)
            finally:
                asking.release()
            if spec is not None and hasattr(spec.loader, "exec_module"):
                execute = spec.loader.exec_module

                def execute_then_act(module: Any) -> None:
                    execute(module)
                    action(module)

                spec.loader.exec_module = execute_then_act
            return spec

    asking = threading.Lock()
    sys.meta_path.insert(0, Finder())


def begin(scratch: str) -> None:
    # torch.compile would hide the operators, and take longer than the whole check may.
    os.environ.update(CUDA_LAUNCH_BLOCKING="1", TORCHDYNAMO_DISABLE="1", TORCH_COMPILE_DISABLE="1")
    rehearsal = Rehearsal(scratch)
    show = sys.excepthook

    def register() -> None:
        with contextlib.suppress(OSError):
            register_process(scratch, os.getpid())

    def record_and_show(kind: Any, error: BaseException, frames: Any) -> None:
        rehearsal.on_uncaught(error)
        show(kind, error, frames)

    def record_and_exit(status: Any = None) -> NoReturn:
        if status and rehearsal.is_a_rank:
            rehearsal.report("exit", "sys.exit", truncate(str(status), 300))
        raise SystemExit(status)

    register()
    os.register_at_fork(after_in_child=register)
    sys.excepthook, sys.exit = record_and_show, record_and_exit
    threading.Thread(target=rehearsal.end_with_the_rehearsal, daemon=True).start()
    _after_import("torch", rehearsal.attach)
