"""This host's part of one trial: starts the probe, and watches its ranks."""

import contextlib
import json
import os
import signal
import time
from typing import Dict, List, Optional, Tuple

from launchcheck.agent.bundle import sources
from launchcheck.agent.host.files import read_text
from launchcheck.agent.host.memory import oom_kills
from launchcheck.agent.host.process_limit import process_limit_in_reach
from launchcheck.agent.process.supervised import Supervised, read_tail
from launchcheck.agent.trial.journals import JournalReader
from launchcheck.model.codec import encode
from launchcheck.model.errors import ProcessError
from launchcheck.model.jobs_own import JOBS_HOOKS, JOBS_LOGS
from launchcheck.model.plan import in_place_of_probe
from launchcheck.model.trial import ProcessState, Progress, RankEnvironment, RankProgress, Trial, TrialSpec

PROBE_FOLDER = "launchcheck_probe"
LAST_LOOK_S = 0.3


class RunningTrial:
    def __init__(self, spec: TrialSpec, environment: RankEnvironment, scratch_name: Optional[str]) -> None:
        """`spec` holds this host's ranks alone. With a name, the folder is where a launcher on another host expects it."""
        self._spec, self._environment = spec, environment
        self._started = False
        self._oom_kills = oom_kills()
        self._process_limit: Optional[int] = None
        self._process = Supervised(scratch_name=scratch_name)
        try:
            scratch = self._process.scratch
            self._everywhere = os.path.join(os.path.dirname(scratch), scratch_name) if scratch_name else scratch
            self._shared = JournalReader(scratch, "shared")
            self._ranks = [JournalReader(scratch, str(rank.rank)) for rank in spec.config.ranks]
            copy_probe(scratch)
            inherited = {name: value for name, value in environment.env.items() if name.endswith(("RANK", "ID"))}
            with open(os.path.join(scratch, "config"), "w", encoding="utf-8") as file:
                more = {"python_flags": spec.interpreter[1:], "inherited": inherited, "jobs_logs": JOBS_LOGS}
                json.dump({**encode(spec.config), **more}, file)
            os.rename(file.name, file.name + ".json")  # whole, for tasks that are waiting for it
        except BaseException:
            self.close()
            raise

    def _task(self) -> List[str]:
        """What stands for the program in the launcher's command."""
        return [self._spec.interpreter[0], "-S", os.path.join(self._everywhere, PROBE_FOLDER, "start.py"), "task"]

    def start(self) -> None:
        spec, environment, scratch = self._spec, self._environment, self._everywhere
        start = os.path.join(scratch, PROBE_FOLDER, "start.py")
        env = {name: value for name, value in environment.env.items() if name not in JOBS_HOOKS}
        env["TMPDIR"] = scratch  # whatever MPI and torch leave goes with the scratch
        env.update({name: os.path.join(scratch, name) for name in JOBS_LOGS if name in env})
        if spec.launcher_argv:
            argv = list(in_place_of_probe(spec.launcher_argv, self._task()))
        else:
            argv = [*spec.wrappers, *spec.interpreter, start, "fork"]
            # What all ranks have in common must be there when torch is imported.
            env.update(set.intersection(*(set(rank.env.items()) for rank in spec.config.ranks)))
        # A launcher whose working directory is missing on a host starts in the home folder there.
        cwd = next(
            each for each in (environment.cwd, env.get("HOME", ""), "/") if each and os.access(each + "/.", os.X_OK)
        )
        self._process.start(argv, env, cwd, environment.limits)
        self._started = True

    def poll(self, wait_s: float) -> Progress:
        self._process_limit = self._process_limit or process_limit_in_reach()
        return self._progress(wait_s)

    def _progress(self, wait_s: float) -> Progress:
        until = time.monotonic() + wait_s
        while True:
            exit_status = self._process.exit_status(0.01)
            self._catch_up()
            if time.monotonic() > until or exit_status is not None or all(rank.ended for rank in self._ranks):
                break
        silent_s = time.time() - max(journal.last_heard for journal in (self._shared, *self._ranks))
        return Progress(
            ranks=tuple(RankProgress(rank.stage or self._shared.stage, rank.ended, rank.broke) for rank in self._ranks),
            silent_s=silent_s,
            exit_status=exit_status,
            starting_nccl=silent_s > 1 and any(rank.is_starting_nccl() for rank in self._ranks),
            misplaced=self._misplaced() is not None,
        )

    def _misplaced(self) -> Optional[str]:
        return read_text(os.path.join(self._process.scratch, "misplaced")).partition("\n")[0] or None

    def _catch_up(self) -> None:
        for journal in (self._shared, *self._ranks):
            journal.catch_up()

    def _look_at_the_stuck(self) -> None:
        """Records what each live rank is doing, and has it write its Python stack."""
        started = [rank for rank in self._ranks if rank.pid]
        stuck = {rank.pid: rank for rank in started or [self._shared] if rank.pid and not rank.ended}
        before = {pid: _process_state(pid) for pid in stuck}
        time.sleep(LAST_LOOK_S / 2)
        for pid, rank in stuck.items():
            state, ticks = _process_state(pid)
            working = state in "RD" or ticks > before[pid][1] + 1
            if state in "Tt":
                rank.fields["state"] = ProcessState.STOPPED.value
            else:
                rank.fields["state"] = (ProcessState.WORKING if working else ProcessState.WAITING).value
            rank.fields["silent_s"] = time.time() - rank.last_heard
        # Stopped ranks come last, or waking them would free the others before those have written their stacks.
        for pid, rank in sorted(stuck.items(), key=lambda item: item[1].fields["state"] == ProcessState.STOPPED):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGUSR2)
                if rank.fields["state"] == ProcessState.STOPPED:
                    os.kill(pid, signal.SIGCONT)
        time.sleep(LAST_LOOK_S / 2)

    def result(self, timed_out: bool) -> Trial:
        exit_status = self._process.exit_status(0)
        self._catch_up()
        if timed_out:
            self._look_at_the_stuck()
        journals: List[JournalReader] = self._ranks
        if not self._spec.launcher_argv and not any(rank.pid for rank in self._ranks):
            journals = [self._shared] * len(self._ranks)  # they were never forked, so its fate is theirs
            self._shared.fields.setdefault("stage", "start")
            if exit_status is not None:
                self._shared.fields["exit_status"] = exit_status
        results = tuple(
            journal.result(rank.rank, rank.host) for journal, rank in zip(journals, self._spec.config.ranks)
        )
        return Trial(
            purpose=self._spec.purpose,
            stages=self._spec.config.stages,
            ranks=results,
            timed_out=timed_out,
            exit_status=exit_status,
            output=read_tail(self._process.output_path),
            oom_kills=oom_kills() - self._oom_kills,
            process_limit=self._process_limit,
            misplaced=self._misplaced(),
        )

    def close(self) -> None:
        """Returns when nothing of the trial is left."""
        with contextlib.suppress(OSError, ProcessError):
            os.unlink(os.path.join(self._process.scratch, "config.json"))  # the ranks' parents take this as the end
            if self._started and (self._spec.launcher_argv or self._spec.wrappers):
                self._process.exit_status(2.0)  # a launcher that ends by itself tidies up after itself
            until = time.monotonic() + 2.0
            while not self._started and time.monotonic() < until and any(map(_is_alive, self._ranks)):
                time.sleep(0.01)
        self._process.close()


def _is_alive(rank: JournalReader) -> bool:
    return rank.pid is not None and _process_state(rank.pid)[0] not in "XZ"


def copy_probe(scratch: str) -> None:
    """The job's interpreter gets the source, and nothing else of launchcheck's on its path."""
    for name, source in sources("probe").items():
        path = os.path.join(scratch, PROBE_FOLDER, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as copy:
            copy.write(source)


def _process_state(pid: int) -> Tuple[str, int]:
    """The state letter, and the CPU ticks used."""
    fields: Dict[int, str] = dict(enumerate(read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()))
    return fields.get(0, "X"), int(fields.get(11, 0)) + int(fields.get(12, 0))
