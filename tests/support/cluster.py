"""Runs commands on the hosts of cluster.sh, and breaks them."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from tests.support.needs import ENVS, ROOT, need, need_program
from tests.support.traces import descendants

_SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# A link that is not shaped is as fast as the CPU is free. Tests of bandwidth shape theirs, and pass WEIGH_SPEED.
_ANY_SPEED = {"LAUNCHCHECK_MIN_BUSBW": "0.000001", "LAUNCHCHECK_IGNORE": "slow-host,low-bandwidth"}
WEIGH_SPEED = dict.fromkeys(_ANY_SPEED, "")


class Cluster:
    def __init__(self, pid):
        self.pid = pid

    def on(self, host, job):
        """The words that run a command there, in the job's folder."""
        job.env |= {"SLURM_CONF": "/run/cluster/slurm.conf"} | _ANY_SPEED
        return ["nsenter", f"--target={self.pid}", "--mount", "--pid", f"--wd={job.folder}", "/run/cluster/on", host]

    def shell(self, job, text, host="node1"):
        return subprocess.run(
            [*self.on(host, job), "bash", "-c", text],
            env=job.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=400,
        )

    def of(self, job):
        return JobOnCluster(self.pid, job)


class JobOnCluster(Cluster):
    def __init__(self, pid, job):
        super().__init__(pid)
        self._job = job
        self._processes = set(descendants(pid))

    def run(self, words, **env):
        return self._job.run(words, before=self.on("node1", self._job), **env)

    def check(self, command, options="", **env):
        return self.run(f"check --json {self._job.engine_option} {options} -- {command}", **env)

    def start(self, words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*self.on("node1", self._job), *self._job.command(words)], env=self._job.env, **pipes)

    def do(self, host, text):
        done = self.shell(self._job, f"PATH={_SYSTEM_PATH}; set -e; {text}", host)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def cut(self, one, other):
        """Drops every packet between two hosts."""
        for here, there in ((one, other), (other, one)):
            self.do(here, f"ip neigh replace 10.88.0.{there[4:]} lladdr 02:00:00:00:00:99 dev eth0 nud permanent")

    def throttle(self, host, rate):
        self.do(host, f"tc qdisc replace dev eth0 root tbf rate {rate} burst 64kb latency 200ms")

    def add_bridge(self, host, name, address):
        self.do(host, f"ip link add {name} type bridge; ip address add {address}/16 dev {name}; ip link set {name} up")

    def left(self):
        """The processes and files that have appeared on any host, but for what sshd keeps of a dropped connection."""
        processes = [line for pid, line in descendants(self.pid).items() if pid not in self._processes]
        hosts = [path.stem for path in Path(f"/proc/{self.pid}/root/run/cluster").glob("node*.pid")]
        files = [
            name for host in hosts for name in self.do(host, "ls -A /dev/shm; ls /tmp | grep ^lc- || true").split()
        ]
        return [line for line in processes if not line.startswith("sshd:")] + files


@contextlib.contextmanager
def running_cluster(hosts, slurm_conf=None, link_megabits=None):
    """With `slurm_conf`, lines to add to slurm.conf, it runs Slurm too. With `link_megabits`, all links have that speed."""
    need(os.geteuid() == 0, "root, to make namespaces")
    for program in ("sshd", "ip", *(() if slurm_conf is None else ("slurmd", "munged"))):
        need_program(program)
    unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    script = ["bash", ROOT / "tests/support/cluster.sh", str(hosts), *(() if slurm_conf is None else (slurm_conf,))]
    shared = {"pytest-of-root", *(path.parts[2] for path in (ROOT, ENVS) if path.is_relative_to("/tmp"))}
    env = os.environ | {"SHARED_TMP": " ".join(name for name in shared if Path("/tmp", name).is_dir())}
    if link_megabits:
        need(os.path.exists("/dev/net/tun"), "/dev/net/tun, to make links of a given speed")
        env |= {"LINK_MEGABITS": str(link_megabits), "PYTHON": sys.executable}
    with subprocess.Popen(
        [*unshare, *script], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout.readline() == "ready\n"
        yield Cluster(next(iter(descendants(process.pid))))
