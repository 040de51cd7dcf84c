"""A thread in a rank of the real job, which looks at where the main thread stands and how many collectives it has begun.

It adds no code to a step, imports nothing of the job's, and keeps no frame or tensor alive.
"""

import _thread
import atexit
import collections
import contextlib
import functools
import itertools
import json
import os
import signal
import sys
import time
from typing import Any, Callable, Deque, Dict, Iterator, Optional, Tuple

from .journal import truncate
from .spots import Frame, spot_of

_RANK_AND_SIZE = (
    ("RANK", "WORLD_SIZE"), ("HOROVOD_RANK", "HOROVOD_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"), ("PMIX_RANK", ""), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)  # fmt: skip
_LAUNCHERS = ("/distributed/run.py", "/distributed/launch.py", "/horovod/runner/", "/accelerate/commands/", "/deepspeed/launcher/")  # fmt: skip
_PAUSES_S = (0.07, 0.13, 0.11, 0.08, 0.12, 0.09)  # uneven, so that they do not fall in with the job's steps
_JOINS = ("join", "_wait_for_tstate_lock", "_shutdown")
_DEEPEST, _MOST_GROUPS = 200, 32

Stack = Tuple[Frame, ...]
_spot = functools.lru_cache(maxsize=128)(spot_of)


class Eyes:
    """`tell` is called in the thread with the fields of the model's `Beat`, and once more as Python exits."""

    def __init__(self, main_thread: int, tell: Callable[[Dict[str, Any]], None]) -> None:
        self._main_thread, self._tell, self._pid = main_thread, tell, os.getpid()
        self._in_torch = _thread.allocate_lock()
        self._stack: Stack = ()
        self._moved_at = self._counted_at = time.monotonic()
        self._group: Dict[str, Any] = {}
        self._horovods_waits: Optional[int] = None
        self._is_launcher = False
        self.start_counting()

    def start_counting(self) -> None:
        self._samples = self._waiting_samples = 0
        self._busy: Deque[Stack] = collections.deque(maxlen=60)

    def open(self) -> None:
        """The threading module is not told, since a program may join every thread that it lists."""
        atexit.register(self._close)
        _thread.start_new_thread(self._run, ())

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() if hasattr(signal, "valid_signals") else range(1, 32))  # fmt: skip
        told_at = 0.0
        for pause_s in itertools.cycle(_PAUSES_S):
            time.sleep(pause_s)
            with contextlib.suppress(Exception):  # whatever goes wrong here must not show in the job
                self._sample()
                if not self._group:  # the watcher learns of the group at once, since a job may fail in its first step
                    self._read_torch()
                    told_at = 0.0 if self._group else told_at
                # The watcher hears at most about a thousand beats a second.
                if time.monotonic() - told_at > max(0.9, self._group.get("size", 0) / 1000):
                    told_at = time.monotonic()
                    self._read_torch()
                    self._tell(self.beat())

    def _sample(self) -> None:
        stack = self._stack_at_work()
        if _spot(stack).get("stack") != _spot(self._stack).get("stack"):
            self._moved_at = time.monotonic()
        self._stack = stack
        self._samples += 1
        if _spot(stack).get("call"):
            self._waiting_samples += 1
        else:
            self._busy.append(stack)
        if self._horovods_waits is None and "horovod.torch.mpi_ops" in sys.modules:
            self._share_horovods_wait(sys.modules["horovod.torch.mpi_ops"].mpi_lib)

    def _stack_at_work(self) -> Stack:
        """The main thread's, unless that has left the work to another and joins it."""
        threads = sys._current_frames()
        main = tuple(_frames(threads.pop(self._main_thread, None)))
        if not (main and main[0][0].endswith("/threading.py") and main[0][2] in _JOINS):
            return main
        others = [tuple(_frames(frame)) for thread, frame in threads.items() if thread != _thread.get_ident()]
        at_work = [each for each in others if not each[0][0].endswith(("/threading.py", "/selectors.py"))]
        return max(at_work, key=lambda each: bool(_spot(each).get("call")), default=main)

    def _share_horovods_wait(self, library: Any) -> None:
        """Horovod polls in C++ and keeps the interpreter's lock, so this thread would never run. The same loop in Python lets it."""
        poll, wait = library.horovod_torch_poll, library.horovod_torch_wait_and_clear

        def poll_then_wait(handle: int) -> Any:
            self._horovods_waits = (self._horovods_waits or 0) + 1
            while not poll(handle):
                os.sched_yield()
            return wait(handle)

        library.horovod_torch_wait_and_clear, self._horovods_waits = poll_then_wait, 0

    def _read_torch(self) -> None:
        with self._in_torch, contextlib.suppress(Exception):  # the group may be half made, or half gone
            c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
            if not (c10d and c10d.is_initialized()):
                return
            counts = _sequence_numbers(c10d)
            if counts != self._group.get("collectives"):
                self._counted_at = time.monotonic()
            is_pending = time.monotonic() - self._counted_at > 2 and _nccl_is_pending()
            group = {"rank": c10d.get_rank(), "size": c10d.get_world_size(), "has_group": True}
            self._group = dict(group, collectives=counts, is_pending=is_pending)

    def beat(self) -> Dict[str, Any]:
        self._is_launcher |= any(part in file for file, _, _ in self._stack[-8:] for part in _LAUNCHERS)
        beat: Dict[str, Any] = dict({} if self._is_launcher else _rank_by_variables(), **self._group)
        if self._horovods_waits:
            beat.update(has_group=True, collectives=dict(beat.get("collectives", {}), horovod=self._horovods_waits))
        lines = collections.Counter(tuple(_spot(stack).get("stack", ())) for stack in list(self._busy))
        busiest = max(list(self._busy), key=lambda stack: lines[tuple(_spot(stack).get("stack", ()))], default=())
        return dict(
            beat,
            host=os.uname().nodename,
            pid=self._pid,
            spot=_spot(self._stack),
            still_s=time.monotonic() - self._moved_at,
            samples=self._samples,
            waiting_samples=self._waiting_samples,
            busiest=_spot(busiest),
            written_bytes=_written_bytes(),
        )

    def _close(self) -> None:
        """A thread that is inside torch as Python exits aborts the process, so the lock is taken for good."""
        if os.getpid() != self._pid:
            return
        with contextlib.suppress(Exception):
            if self._in_torch.acquire(timeout=2):
                self._in_torch.release()
                self._read_torch()
                self._in_torch.acquire(timeout=2)
            self._tell(dict(self.beat(), state="ended", **_uncaught()))


def _frames(frame: Any) -> Iterator[Frame]:
    for _ in range(_DEEPEST):
        if frame is None:
            return
        yield frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name
        frame = frame.f_back


def _rank_by_variables() -> Dict[str, int]:
    for rank, size in _RANK_AND_SIZE:
        if os.environ.get(rank, "").isdecimal():
            return {"rank": int(os.environ[rank]), "size": int(os.environ[size]) if os.environ.get(size, "").isdecimal() else 0}  # fmt: skip
    return {}


def _sequence_numbers(c10d: Any) -> Dict[str, int]:
    """Private to torch. Empty where it is missing, as with the MPI back end."""
    counts = {}
    with contextlib.suppress(AttributeError):
        names = c10d._world.pg_names if hasattr(c10d, "_world") else c10d._pg_names
        for group, name in list(names.items())[:_MOST_GROUPS]:
            with contextlib.suppress(Exception):
                counts[str(name)] = group._get_sequence_number_for_group()
    return counts


def _nccl_is_pending() -> bool:
    """NCCL's calls return once they are queued, so the stack does not show that a rank waits."""
    dump = getattr(sys.modules["torch"]._C._distributed_c10d, "_dump_nccl_trace_json", None)
    with contextlib.suppress(Exception):
        groups = json.loads(dump(False, False))["pg_status"].values() if dump else ()
        return any(int(each["last_enqueued_collective"]) > int(each["last_completed_collective"]) for each in groups)
    return False


def _written_bytes() -> int:
    with contextlib.suppress(OSError), open("/proc/self/io", "rb") as file:
        return int(file.read().split()[3])
    return 0


def _uncaught() -> Dict[str, Any]:
    error = getattr(sys, "last_value", None)
    if error is None:
        return {}
    frames, link = [], error.__traceback__
    while link:
        frames.append((link.tb_frame.f_code.co_filename, link.tb_lineno or 0, link.tb_frame.f_code.co_name))
        link = link.tb_next
    return {"error": truncate(f"{type(error).__name__}: {error}", 6000), "spot": spot_of(frames[::-1])}
