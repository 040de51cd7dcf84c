"""The relay to a job's own Ray. It runs in the job's Python, so that it connects as the job will: with its Ray and token.

If it cannot, the last line that it prints is the reason.
"""

import contextlib
import json
import os
import sys
from typing import Any

from launchcheck.agent.bundle import in_python
from launchcheck.agent.channel import Channel, ChannelClosed
from launchcheck.agent.process.undo import register_undo
from launchcheck.agent.ray.joining import join
from launchcheck.agent.ray.submitted import SubmittedDriver
from launchcheck.agent.rounds import receive_request, send_by_agent
from launchcheck.model.codec import decode, encode
from launchcheck.model.messages import DRIVER, Done, JoinCluster, LeaveCluster, holds, pack, unpack
from launchcheck.model.ray_job import RayJob

_JOB = "LAUNCHCHECK_RAY_JOB"  # not an argument, since it may hold a token


def main() -> None:
    channel = Channel.standard_streams()
    with contextlib.suppress(ChannelClosed):
        channel.send("")
        request: JoinCluster = unpack(receive_request(channel).messages[DRIVER])
        try:
            _serve(channel, request)
        except ChannelClosed:
            raise
        except Exception as error:  # Ray has many kinds, and their last lines say least
            sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())}")


def _serve(channel: Channel, request: JoinCluster) -> None:
    job, undo_path = request.job, None
    driver: Any
    if job.is_submitted:
        name = "launchcheck-" + os.urandom(6).hex()
        driver = SubmittedDriver(job, name)
        undo = [*in_python([sys.executable], __name__, "remove"), name]
        undo_path = register_undo(undo, dict(os.environ, **{_JOB: json.dumps(encode(job))}), "/")
        driver.start(request.sources)
    else:
        join(job.address or os.environ.get("RAY_ADDRESS", ""))
        from launchcheck.agent.ray.driver import Driver

        driver = Driver(request.sources)
    send_by_agent(channel, {DRIVER: pack(Done())})
    while True:
        asked = receive_request(channel)
        replies = driver.deliver(asked)
        if undo_path and DRIVER in asked.messages and holds(asked.messages[DRIVER], LeaveCluster):
            driver.remove()
            os.unlink(undo_path)
        send_by_agent(channel, replies)


def remove() -> None:
    """After launchcheck has been killed."""
    SubmittedDriver(decode(RayJob, json.loads(os.environ[_JOB])), sys.argv[1]).remove()
