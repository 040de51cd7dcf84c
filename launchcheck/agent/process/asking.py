"""Puts questions to the job's own Python."""

import json
import os
from contextlib import closing

from launchcheck.agent.host.files import read_text
from launchcheck.agent.process.supervised import Supervised
from launchcheck.agent.trial.running import PROBE_FOLDER, copy_probe
from launchcheck.model.codec import decode, encode
from launchcheck.model.errors import InputError, ProcessError
from launchcheck.model.messages import AskPython
from launchcheck.model.questions import Answers

# No GPU is touched, and no hub is called.
_QUIET = {
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
}


def ask_python(message: AskPython) -> Answers:
    """What it has answered when the time is up."""
    try:
        with closing(Supervised()) as process:
            copy_probe(process.scratch)
            with open(os.path.join(process.scratch, "questions.json"), "w", encoding="utf-8") as file:
                json.dump(encode(message.questions), file)
            argv = [*message.interpreter, os.path.join(process.scratch, PROBE_FOLDER, "start.py"), "ask"]
            process.start(argv, dict(message.env, TMPDIR=process.scratch, **_QUIET), message.cwd, {})
            status = process.exit_status(message.timeout_s)
            answers = {"why_not_parsed": "the time ran out" if status is None else "the job's Python did not answer"}
            for line in read_text(os.path.join(process.scratch, "answers")).splitlines():
                answers.update(json.loads(line))
            return decode(Answers, answers)
    except (ProcessError, InputError, OSError, ValueError) as error:
        return Answers(why_not_parsed=f"the job's Python could not be asked: {error}")
