"""Sites chain. The real ssh and srun are tried in tests/e2e."""

import contextlib
import os
import subprocess
import sys

from launchcheck.engines.direct.boot import pipe_to
from launchcheck.engines.direct.engine import Direct
from launchcheck.engines.sites.srun import Srun, devices_by_node
from launchcheck.engines.sites.ssh import Ssh
from launchcheck.model.messages import Greeting, Lost
from launchcheck.model.trial import RankEnvironment
from tests.support.evidence import job_for

ODD_WORDS = ["a b", "it's", "$(touch ran)", "", "*"]


def remote_shell(job):
    """Does what sshd does with a command, and notes the hosts on the way."""
    return [str(job.write("rsh", '#!/bin/sh\nWAY="$WAY/$1" exec /bin/sh -c "$2"\n', executable=True))]


def test_words_stay_words_through_two_logins(job):
    site = Ssh(remote_shell(job), "inner", 5, via=Ssh(remote_shell(job), "outer", 5))
    show = [sys.executable, "-c", "import os, sys; print(os.environ['WAY'], sys.argv[1:])", *ODD_WORDS]
    done = subprocess.run(site.command(show), capture_output=True, text=True, cwd=job.folder)
    assert done.stdout == f"/outer/inner {ODD_WORDS}\n"


def test_an_agent_starts_at_the_end_of_a_chain_and_a_broken_chain_gives_its_last_words(job):
    outer, environment = Ssh(remote_shell(job), "outer", 5), RankEnvironment(dict(os.environ), "/", {})
    sites = {"far": Ssh(remote_shell(job), "far", 5, via=outer), "cut": Ssh(["/no/rsh"], "cut", 5, via=outer)}
    with contextlib.closing(Direct(job_for())) as engine:
        replies = engine.deliver({host: pipe_to(site, (), environment) for host, site in sites.items()}, 60)
    assert isinstance(replies["far"], Greeting) and replies["far"].env["WAY"] == "/outer/far"
    assert isinstance(replies["cut"], Lost) and "/no/rsh" in replies["cut"].reason


def test_an_agents_step_takes_no_shape_from_the_jobs_variables():
    site = Ssh(["ssh"], "inner", 5, via=Srun(["srun"], "node2"))
    assert site.environment({"SLURM_NTASKS": "8", "SLURM_JOB_ID": "7"}) == {"SLURM_JOB_ID": "7"}
    words = site.command(["/bin/sh"])
    assert (words[0], words[words.index("ssh") - 1], words[-2:]) == ("srun", "--nodelist=node2", ["inner", "/bin/sh"])


DETAILS = """JobId=8 ArrayJobId=7 ArrayTaskId=0 JobName=train
     Nodes=node[1-4] CPU_IDs=0-7 Mem=0 GRES=gpu:8(IDX:0-7)

JobId=7 ArrayJobId=7 ArrayTaskId=1 JobName=train
   JOB_GRES=gpu:7
     Nodes=node[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:a100:2(IDX:0,3)
     Nodes=node3 CPU_IDs=0 Mem=0 GRES=gpu:a100:1(IDX:0),gpu:3g.20gb:2(IDX:1-2),nic:1(IDX:0),tmp:9(CNT:9)
     Nodes=node4 CPU_IDs=0 Mem=0 GRES=
"""


def test_the_devices_that_a_job_has_on_each_node():
    assert devices_by_node(DETAILS, "7") == {"node1": "gpu:2", "node2": "gpu:2", "node3": "gpu:3,nic:1"}


def test_an_agents_step_asks_for_all_of_the_jobs_gpus_and_memory_on_its_node(job):
    scontrol = job.write("scontrol", f"#!/bin/sh\necho '{DETAILS}'\n", executable=True)
    env = {"SLURM_JOB_ID": "7", "SLURM_TRES_PER_TASK": "gres/gpu=1", "SLURM_MEM_PER_GPU": "1024"}
    site = Srun([str(scontrol.with_name("srun"))], "node2")
    assert site.environment(env) == {"SLURM_JOB_ID": "7", "SLURM_GRES": "gpu:2"}
