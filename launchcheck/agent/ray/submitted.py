"""The driver as a job of the cluster's job server, for a host that can reach nothing else of it.

That server has no channel to a running job. So each request is uploaded as a package, which the driver finds in Ray's
key-value store, and each reply is a line of the driver's log.
"""

import contextlib
import json
import os
import shlex
import sys
import time
from typing import Any, Dict, Optional

from launchcheck.agent.bundle import UNPACK
from launchcheck.agent.rounds import Request
from launchcheck.model.messages import DRIVER, LeaveCluster, Packed, holds
from launchcheck.model.ray_job import RayJob

_LOOK_S = 0.02
# The server's monitor takes up to three rounds of a second to see that a job has ended. One that is deleted sooner
# comes back, as failed. Source: ray/dashboard/modules/job/job_manager.py of 2.61.
_MONITOR_S = 3.2
_IDLE_S = 45.0  # after this long without a request, the driver takes launchcheck to be gone
_ENTRY_POINT = f"""
import ray, sys
from ray.experimental.internal_kv import _internal_kv_get
ray.init(log_to_driver=False)
bundle = _internal_kv_get("gcs://%s-0.zip" % sys.argv[1]).decode()
{UNPACK}
from launchcheck.agent.ray.submitted import serve
serve(sys.argv[1], bundle)
"""


def client_of(job: RayJob) -> Any:
    """As `ray job submit` makes it, so that Ray itself finds the address and the token."""
    from ray.job_submission import JobSubmissionClient

    headers = job.client_options.get("headers") or os.environ.get("RAY_JOB_HEADERS")
    given = job.client_options.get("verify", "true")
    verify = {"true": True, "1": True, "false": False, "0": False}.get(given.lower(), given)
    return JobSubmissionClient(job.address or None, headers=json.loads(headers) if headers else None, verify=verify)


class SubmittedDriver:
    def __init__(self, job: RayJob, name: str) -> None:
        self._job, self._name, self._client, self._requests = job, name, client_of(job), 0

    def start(self, sources: str) -> None:
        self._upload(sources)
        arguments = f"-c {shlex.quote(_ENTRY_POINT)} {self._name}"
        self._client.submit_job(
            entrypoint=f'exec "$(command -v python || command -v python3)" {arguments}',
            submission_id=self._name,
            runtime_env={"env_vars": self._job.variables} if self._job.variables else None,
        )

    def _upload(self, text: str) -> None:
        path = f"/api/packages/gcs/{self._name}-{self._requests}.zip"
        self._client._do_request("PUT", path, data=text.encode()).raise_for_status()

    def deliver(self, request: Request) -> Dict[str, Packed]:
        self._requests += 1
        self._upload(json.dumps(request))
        mark, looks = f"{self._name} {self._requests} ", 0
        while True:
            log = self._client.get_job_logs(self._name)
            line, end, _ = log.partition(mark)[2].partition("\n")
            if end:
                return dict(json.loads(line))
            looks += 1
            if looks % 20 == 0 and self._client.get_job_status(self._name).is_terminal():
                sys.exit(f"the check's job on the cluster ended: {''.join(log.strip().splitlines()[-1:])}")
            time.sleep(_LOOK_S)

    def remove(self) -> None:
        """Ends the job, and takes it off the cluster's list."""
        self._client.stop_job(self._name)
        while not self._client.get_job_status(self._name).is_terminal():
            time.sleep(_LOOK_S)
        time.sleep(_MONITOR_S)
        self._client.delete_job(self._name)


def serve(name: str, sources: str) -> None:
    """The job's own main loop, on the cluster."""
    from launchcheck.agent.ray.driver import Driver

    driver, number = Driver(sources), 0
    _take(name, number)
    while True:
        number += 1
        text = _take(name, number)
        if text is None:
            return
        request = Request(*json.loads(text))
        replies = driver.deliver(request)
        with contextlib.suppress(OSError):
            os.ftruncate(1, 0)  # the server sends the whole log each time
        print(f"\n{name} {number} {json.dumps(replies)}", flush=True)
        if DRIVER in request.messages and holds(request.messages[DRIVER], LeaveCluster):
            return


def _take(name: str, number: int) -> Optional[bytes]:
    from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get

    key, give_up = f"gcs://{name}-{number}.zip", time.monotonic() + _IDLE_S
    while time.monotonic() < give_up:
        request: Optional[bytes] = _internal_kv_get(key)
        if request is not None:
            _internal_kv_del(key)
            return request
        time.sleep(_LOOK_S)
    return None
