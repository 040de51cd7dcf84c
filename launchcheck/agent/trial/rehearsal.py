"""This host's part of a rehearsal: the real command, with a hook in each of its Python processes."""

import glob
import os
import shlex
import time
from typing import Dict, List, Optional

from launchcheck.agent.process.supervised import read_tail
from launchcheck.agent.trial.journals import JournalReader
from launchcheck.agent.trial.running import PROBE_FOLDER, RunningTrial
from launchcheck.model.enums import Purpose
from launchcheck.model.trial import Progress, RankEnvironment, RankProgress, Trial, TrialSpec

# It stands just in front of the program, so that no wrapper or launcher before it can drop the variables.
_HOOKED = """\
export PYTHONPATH={folder}${{PYTHONPATH:+:$PYTHONPATH}} CUDA_LAUNCH_BLOCKING=1 LAUNCHCHECK_TASK=$$ LAUNCHCHECK_DISABLE=1
exec "$@"
"""


class RunningRehearsal(RunningTrial):
    def __init__(self, spec: TrialSpec, environment: RankEnvironment, scratch_name: Optional[str]) -> None:
        super().__init__(spec, environment, scratch_name)
        self._processes: Dict[str, JournalReader] = {}
        folder = os.path.join(self._process.scratch, "hook")
        os.mkdir(folder)
        os.link(os.path.join(self._process.scratch, PROBE_FOLDER, "hook.py"), os.path.join(folder, "sitecustomize.py"))
        with open(os.path.join(self._process.scratch, "hooked"), "w", errors="surrogateescape") as script:
            script.write(_HOOKED.format(folder=shlex.quote(os.path.join(self._everywhere, "hook"))))

    def _task(self) -> List[str]:
        return ["/bin/sh", os.path.join(self._everywhere, "hooked")]

    def _catch_up(self) -> None:
        for path in glob.glob(os.path.join(glob.escape(self._process.scratch), "process-*.journal")):
            name = os.path.basename(path).partition(".")[0]
            self._processes.setdefault(name, JournalReader(self._process.scratch, name)).catch_up()
        self._ranks = list(self._processes.values())

    def _progress(self, wait_s: float) -> Progress:
        exit_status = self._process.exit_status(wait_s)
        self._catch_up()
        done = {each.fields.get("rank") for each in self._ranks if each.ended}
        return Progress(
            ranks=tuple(
                RankProgress(broke="failure" in each.fields and not each.fields["helper"]) for each in self._ranks
            ),
            ranks_done=len(done),
            silent_s=time.time() - max(each.last_heard for each in (self._shared, *self._ranks)),
            exit_status=exit_status,
            world_size=max((each.fields.get("rehearsed", {}).get("world_size", 0) for each in self._ranks), default=0),
        )

    def result(self, timed_out: bool) -> Trial:
        exit_status = self._process.exit_status(0)
        self._catch_up()
        results = tuple(each.result(each.fields["rank"], "") for each in self._ranks if "rank" in each.fields)
        return Trial(
            Purpose.REHEARSAL,
            (),
            results,
            timed_out=timed_out,
            exit_status=exit_status,
            output=read_tail(self._process.output_path),
            process_limit=self._process_limit,
        )
