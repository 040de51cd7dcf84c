"""Runs one trial on this host: starts the probe, watches its ranks, and keeps the deadline."""

import contextlib
import json
import os
import signal
import time
from typing import Dict, List, Optional, Tuple

from launchcheck.model.codec import encode
from launchcheck.model.plan import in_place_of_probe
from launchcheck.model.trial import GROUP_STAGES, STAGES, Setting, Trial, TrialSpec
from launchcheck.node.files import read_text
from launchcheck.node.journals import JournalReader
from launchcheck.node.memory import oom_kills
from launchcheck.node.processes import Kept, ProcessError, read_tail

_PROBE = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "probe")
_GRACE_S = 3.0  # after one rank breaks, for the others to show whether they break too
_LAST_LOOK_S = 0.3
# Variables that would have the probe write to the job's logs.
_JOBS_LOGS = (
    "NCCL_TOPO_DUMP_FILE", "NCCL_GRAPH_DUMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE",
    "TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_PIPE_FILE", "TORCH_LOGS_OUT", "TORCH_TRACE",
    "TORCHELASTIC_ERROR_FILE", "HOROVOD_TIMELINE", "HOROVOD_AUTOTUNE_LOG", "UCX_LOG_FILE",
    "SLURM_STDOUTMODE", "SLURM_STDERRMODE", "SRUN_OUTPUT", "SRUN_ERROR",
)  # fmt: skip


class RunningTrial:
    def __init__(self, spec: TrialSpec, setting: Setting) -> None:
        self._spec = spec
        self._timeout_s = setting.timeout_s
        self._deadline = time.monotonic() + setting.timeout_s
        self._grace_began: Optional[float] = None
        self._oom_kills = oom_kills()
        self._kept = Kept()
        try:
            self._shared = JournalReader(self._kept.scratch, "shared")
            self._ranks = [JournalReader(self._kept.scratch, str(rank.rank)) for rank in spec.order.ranks]
            self._start(setting)
        except BaseException:
            self.close()
            raise

    def _start(self, setting: Setting) -> None:
        spec, scratch = self._spec, self._kept.scratch
        start = _copy_probe(scratch)
        inherited = {name: value for name, value in setting.env.items() if name.endswith(("_RANK", "ID"))}
        with open(os.path.join(scratch, "order.json"), "w", encoding="utf-8") as file:
            json.dump(dict(encode(spec.order), python_flags=spec.interpreter[1:], inherited=inherited), file)
        env = dict(setting.env, TMPDIR=scratch)  # whatever MPI and torch leave goes with the scratch
        env.update({name: os.path.join(scratch, name) for name in _JOBS_LOGS if name in env})
        if spec.launcher_argv:
            task = [spec.interpreter[0], "-S", start, "task"]
            argv = list(in_place_of_probe(spec.launcher_argv, task))
        else:
            argv = [*spec.wrappers, *spec.interpreter, start, "fork"]
            # What all ranks have in common must be there when torch is imported.
            env.update(set.intersection(*(set(rank.env.items()) for rank in spec.order.ranks)))
        self._kept.start(argv, env, setting.cwd, setting.limits)

    @property
    def stage(self) -> str:
        """The stage that the slowest rank is in."""
        return min((rank.stage or self._shared.stage or "start" for rank in self._ranks), key=STAGES.index)

    def poll(self, wait_s: float) -> Optional[Trial]:
        """The result once the trial is over, by which time nothing of it is left."""
        until = time.monotonic() + wait_s
        while time.monotonic() < until:
            exit_status = self._kept.exit_status(0.01)
            self._catch_up()
            over = exit_status is not None or self._settled()
            if over or time.monotonic() > self._deadline - _LAST_LOOK_S:
                timed_out = not over and self._grace_began is None
                try:
                    if timed_out:
                        self._look_at_the_stuck()
                    return self._result(timed_out, exit_status)
                finally:
                    self.close()
        return None

    def _catch_up(self) -> None:
        for journal in (self._shared, *self._ranks):
            journal.catch_up()

    def _settled(self) -> bool:
        if all(rank.ended for rank in self._ranks):
            return True
        broken = [rank for rank in self._ranks if rank.broke]
        all_measured = all(rank.stage == "teardown" for rank in self._ranks)  # a slow exit is not worth the deadline
        if not (broken or all_measured or self._grace_began):
            return False
        self._grace_began = self._grace_began or time.monotonic()
        # A rank that broke by itself will never join the group, so those who wait for it have no more to tell.
        never_joins = broken and all(rank.stage not in GROUP_STAGES for rank in broken)
        if never_joins and all(rank.ended or rank.stage in GROUP_STAGES for rank in self._ranks):
            return True
        return time.monotonic() > self._grace_began + _GRACE_S

    def _look_at_the_stuck(self) -> None:
        """Records what each live rank is doing, and has it write its Python stack."""
        started = [rank for rank in self._ranks if rank.pid]
        stuck = {rank.pid: rank for rank in started or [self._shared] if rank.pid and not rank.ended}
        before = {pid: _process_state(pid) for pid in stuck}
        time.sleep(_LAST_LOOK_S / 2)
        for pid, rank in stuck.items():
            state, ticks = _process_state(pid)
            working = state in "RD" or ticks > before[pid][1] + 1
            rank.fields["state"] = "stopped" if state in "Tt" else "working" if working else "waiting"
            rank.fields["silent_s"] = time.time() - rank.last_heard
        # Stopped ranks come last, or waking them would free the others before those have written their stacks.
        for pid, rank in sorted(stuck.items(), key=lambda item: item[1].fields["state"] == "stopped"):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGUSR2)
                if rank.fields["state"] == "stopped":
                    os.kill(pid, signal.SIGCONT)
        time.sleep(_LAST_LOOK_S / 2)

    def _result(self, timed_out: bool, exit_status: Optional[int]) -> Trial:
        journals: List[JournalReader] = self._ranks
        if not self._spec.launcher_argv and not any(rank.pid for rank in self._ranks):
            journals = [self._shared] * len(self._ranks)  # they were never forked, so its fate is theirs
            self._shared.fields.setdefault("stage", "start")
            if exit_status is not None:
                self._shared.fields["exit_status"] = exit_status
        results = tuple(journal.result(rank.rank, rank.host) for journal, rank in zip(journals, self._spec.order.ranks))
        finished = all(result.finished for result in results)
        return Trial(
            purpose=self._spec.purpose,
            stages=self._spec.order.stages,
            ranks=results,
            timeout_s=self._timeout_s,
            timed_out=timed_out,
            exit_status=exit_status,
            output="" if finished else read_tail(self._kept.output_path),
            oom_kills=oom_kills() - self._oom_kills,
        )

    def stop(self) -> None:
        """A rank of another agent's has broken."""
        self._grace_began = self._grace_began or time.monotonic() - _GRACE_S + 1

    def close(self) -> None:
        with contextlib.suppress(OSError, ProcessError):
            os.unlink(os.path.join(self._kept.scratch, "order.json"))  # the ranks' parents take this as the end
            if self._spec.launcher_argv or self._spec.wrappers:
                self._kept.exit_status(2.0)  # a launcher that ends by itself tidies up after itself
        self._kept.close()


def _copy_probe(scratch: str) -> str:
    """The job's interpreter gets the source, and nothing else of launchcheck's on its path."""
    folder = os.path.join(scratch, "launchcheck_probe")
    os.mkdir(folder)
    for name in os.listdir(_PROBE):
        if name.endswith(".py"):
            with open(os.path.join(_PROBE, name), "rb") as source, open(os.path.join(folder, name), "wb") as copy:
                copy.write(source.read())
    return os.path.join(folder, "start.py")


def _process_state(pid: int) -> Tuple[str, int]:
    """The state letter, and the CPU ticks used."""
    fields: Dict[int, str] = dict(enumerate(read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()))
    return fields.get(0, "X"), int(fields.get(11, 0)) + int(fields.get(12, 0))
