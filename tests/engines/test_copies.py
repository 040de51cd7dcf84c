"""How the copies of launchcheck inside a job meet, with a thread for each."""

import contextlib
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from launchcheck.engines.engine import Job
from launchcheck.engines.in_job.copy import CopyAgent, follow
from launchcheck.engines.in_job.engine import Copy, InJob
from launchcheck.engines.in_job.peers import Peers, find_peers
from launchcheck.engines.in_job.rendezvous import hear_from, lead_or_call, leading, let_in
from launchcheck.model import messages
from launchcheck.model.enums import Device, Purpose, Verdict
from launchcheck.model.messages import Conclusion, Failed, FindFreePort, Hello, pack
from launchcheck.model.stages import Stage
from launchcheck.model.trial import RankEnvironment
from launchcheck.strategy.specs import job_trial
from tests.support.evidence import evidence, plan_of

OWN = evidence("python train.py")
ENVIRONMENT = RankEnvironment({}, "/", {})
STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NODELIST": "node[3-4]"}


def a_job():
    return Job(OWN.plan, "node1", ENVIRONMENT, soon(), lambda _: None)


def soon(seconds=60):
    return time.monotonic() + seconds


def peers_of(command, env):
    return find_peers(plan_of(command, env), env)


def in_step(task, **changes):
    return peers_of("python train.py", STEP | {"SLURM_PROCID": str(task), "SLURM_LOCALID": str(task % 2)} | changes)


def test_the_tasks_of_one_step_find_the_same_place_and_another_steps_do_not():
    first, last = in_step(0), in_step(3)
    assert (first.leads, last.leads, last.size, last.addresses) == (True, False, 4, ("node3",))
    assert first.ports == last.ports != in_step(0, SLURM_STEP_ID="1").ports


@pytest.mark.parametrize("command", ["python train.py", "torchrun --nproc-per-node 2 train.py"])
def test_a_lone_copy_has_no_peers(command):
    assert peers_of(command, {}) is None


@pytest.fixture
def peers():
    """The leader's view of three copies on this host."""
    return Peers("srun", os.urandom(8).hex(), 3, 0, leads=True, addresses=("127.0.0.1",), one_host=True)


@pytest.fixture
def join(peers, tmp_path):
    """Starts a follower, whose result is the verdict that it is told."""

    def follower(index):
        own = replace(peers, index=index, leads=False)
        leader = lead_or_call(own, {"HOME": str(tmp_path)}, soon(), print)
        with contextlib.closing(CopyAgent(OWN, a_job())) as agent:
            conclusion = follow(leader, Hello(index, OWN), agent, soon())
            return conclusion and conclusion.verdict

    with ThreadPoolExecutor() as threads:
        yield lambda index: threads.submit(follower, index)


def lead(peers, seconds=60):
    return hear_from(let_in(lead_or_call(peers, {}, soon(), print), peers, seconds, soon(), print), soon())


def engine_over(followers):
    copies = [Copy("node1", [0], None), *(Copy("node1", [each.hello.index], each.channel) for each in followers)]
    return InJob(a_job(), copies, CopyAgent(OWN, a_job()))


def conclude(followers, verdict):
    for follower in followers:
        follower.channel.send(pack(Conclusion(verdict)))
        follower.channel.close()


def test_they_meet_answer_the_leader_and_learn_its_verdict(peers, join):
    verdicts = [join(2), join(1)]
    followers = lead(peers)
    engine = engine_over(followers)
    agents = [engine.agent_for("node1", rank) for rank in range(3)]
    ports = engine.ask(dict.fromkeys(agents, FindFreePort()), 30)
    conclude(followers, Verdict.FAIL)
    assert len(ports) == 3 and all(port.number for port in ports.values())
    assert [verdict.result() for verdict in verdicts] == [Verdict.FAIL] * 2


def test_a_caller_from_another_job_is_turned_away(peers, join):
    two = replace(peers, size=2)
    with ThreadPoolExecutor() as threads:
        server = lead_or_call(two, {}, soon(), print)
        followers = threads.submit(lambda: hear_from(let_in(server, two, 60, soon(), print), soon()))
        with socket.create_connection(("127.0.0.1", server.getsockname()[1])) as caller, caller.makefile() as said:
            caller.sendall(b'"guess"\n')
            assert len(said.readlines()) == 1  # the greeting, and then the leader hangs up
        verdict = join(1)
        conclude(followers.result(), Verdict.PASS)
    assert ([each.hello.index for each in followers.result()], verdict.result()) == ([1], Verdict.PASS)


def test_a_port_that_a_stranger_holds_is_passed_over_and_is_sent_nothing(peers, join):
    with socket.create_server(("127.0.0.1", peers.ports[0])) as stranger:
        verdict = join(1)
        conclude(lead(replace(peers, size=2)), Verdict.PASS)
        with stranger.accept()[0] as caller:
            assert (caller.recv(1), verdict.result()) == (b"", Verdict.PASS)


def test_nobody_waits_past_the_deadline(peers):
    assert lead_or_call(replace(peers, leads=False), {}, soon(0.1), print) is None
    assert lead(peers, 0.1) == []


def test_followers_have_no_verdict_when_the_leader_goes(peers, join):
    verdict = join(1)
    lead(replace(peers, size=2))[0].channel.close()
    assert verdict.result() is None


def test_a_copy_that_goes_is_named_by_its_rank(peers, join):
    verdict = join(1)
    followers = lead(replace(peers, size=2))
    followers[0].channel.send(pack(Conclusion(Verdict.PASS)))
    verdict.result()
    after = engine_over(followers).reach_other_hosts(OWN)
    followers[0].channel.close()
    assert after.absent == "the copy with rank 1 went away during the check"


def test_the_leaders_note_lasts_only_while_it_leads(peers, tmp_path):
    far, env = replace(peers, one_host=False), {"HOME": str(tmp_path)}
    with leading(lead_or_call(peers, env, soon(), print), far, ["node1", "10.0.0.1"], env):
        assert [path.read_text() for path in tmp_path.iterdir()] == ["node1 10.0.0.1"]
    assert not list(tmp_path.iterdir())


SHARE = messages.PrepareShare(Purpose.JOB, (Stage.START,), Device.CPU, False, 2, (0,), (1,), (0,), {}, None, False)


@pytest.mark.parametrize(
    "message",
    [
        messages.Greet(),  # its answer holds the whole environment
        messages.StartHelper(("true",), {}),
        messages.Prepare(job_trial(OWN), ENVIRONMENT),
        messages.ReadFacts({"LD_LIBRARY_PATH": "/elsewhere"}, 1),
        replace(SHARE, purpose=Purpose.REHEARSAL),
        replace(SHARE, positions=(1,)),
    ],
    ids=lambda message: type(message).__name__,
)
def test_a_copy_runs_nothing_that_another_sends(message):
    assert isinstance(CopyAgent(OWN, a_job()).handle(message), Failed)


def test_a_copy_reads_no_file_for_another():
    assert CopyAgent(OWN, a_job()).handle(messages.LookUp({__file__: True}, "")).paths == {}


def test_the_leader_gives_up_when_nobody_more_comes(peers, join):
    verdict = join(1)
    followers = lead(peers, 2)
    conclude(followers, Verdict.INCONCLUSIVE)
    assert (len(followers), verdict.result()) == (1, Verdict.INCONCLUSIVE)


OPEN_MPI_5 = {
    "PMIX_NAMESPACE": "prterun-gpu-a-1-4711@1",
    "OMPI_COMM_WORLD_SIZE": "4",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "2",
}


def test_open_mpi_5_names_the_host_of_mpirun_in_its_namespace():
    peers = peers_of("python train.py", OPEN_MPI_5 | {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_LOCAL_RANK": "1"})
    assert (peers.addresses, peers.leads) == (("gpu-a-1",), False)


def test_the_copy_beside_mpirun_leads_whatever_its_rank():
    here = {"PMIX_NAMESPACE": f"prterun-{socket.gethostname().partition('.')[0]}-4711@1"}
    beside = peers_of(
        "python t.py", OPEN_MPI_5 | here | {"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_LOCAL_RANK": "0"}
    )
    first = peers_of("python t.py", OPEN_MPI_5 | {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_LOCAL_RANK": "0"})
    assert beside.leads and not beside.yields_s and first.yields_s > 0
