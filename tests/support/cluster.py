"""Runs commands on the hosts of cluster.sh."""

import contextlib
import os
import subprocess

from tests.support.needs import ROOT, need, need_program
from tests.support.traces import descendants


class Cluster:
    def __init__(self, pid):
        self._pid = pid

    def on(self, host, job):
        """The words that run a command there, in the job's folder."""
        job.env["SLURM_CONF"] = "/run/cluster/slurm.conf"
        enter = ["nsenter", f"--target={self._pid}", "--mount", "--pid"]
        return [
            *enter,
            "nsenter",
            f"--net=/run/cluster/{host}.net",
            f"--uts=/run/cluster/{host}.uts",
            f"--wd={job.folder}",
        ]

    def shell(self, job, text, host="node1"):
        return subprocess.run(
            [*self.on(host, job), "bash", "-c", text],
            env=job.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=200,
        )


@contextlib.contextmanager
def running_cluster():
    need(os.geteuid() == 0, "root, to make namespaces")
    for program in ("slurmd", "munged", "sshd", "ip"):
        need_program(program)
    unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with subprocess.Popen(
        [*unshare, "bash", ROOT / "tests/support/cluster.sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout.readline() == "ready\n"
        yield Cluster(next(iter(descendants(process.pid))))
