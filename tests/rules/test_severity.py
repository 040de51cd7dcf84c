import itertools
import json
from dataclasses import replace

import pytest

from launchcheck.model.enums import Basis
from launchcheck.model.node import HostMemory
from launchcheck.rules import wording
from launchcheck.rules.diagnosis import Impact, diagnosis, fact, incomplete
from launchcheck.rules.judge import judge
from launchcheck.rules.severity import severity
from launchcheck.rules.verdict import conclude_for_node
from tests.support.evidence import GIB, evidence, node
from tests.support.needs import ROOT


def made(basis, impact=Impact.STOPS, code="gpu-busy", **more):
    return diagnosis(code, "memory", basis, ["headline"], impact=impact, **more)


@pytest.mark.parametrize(("basis", "impact"), list(itertools.product(Basis, Impact)))
def test_only_what_is_seen_or_certain_to_stop_the_job_is_an_error(basis, impact):
    errors = [(Basis.OBSERVED, Impact.STOPS), (Basis.CERTAIN, Impact.STOPS)]
    expected = "note" if impact is Impact.NONE else "error" if (basis, impact) in errors else "warning"
    assert severity(made(basis, impact)) == expected


def as_findings(found, **options):
    return conclude_for_node(node(), found, finished=True, **options).findings


def test_a_doubt_takes_the_certainty_and_is_told():
    (found,) = as_findings([made(Basis.OBSERVED, doubt="it may be idle by then")])
    assert (found.severity, found.basis) == ("warning", "inferred")
    assert found.message == "headline\nOnly a warning: it may be idle by then."


@pytest.mark.parametrize(
    ("ignore", "stop_on", "expected"),
    [
        ((), ("warning",), "error"),
        ((), ("gpu-busy",), "error"),
        ((), ("shm-too-small",), "warning"),
        (("gpu-busy",), ("warning", "gpu-busy"), "note"),
    ],
)
def test_stop_on_and_ignore(ignore, stop_on, expected):
    assert severity(made(Basis.INFERRED), ignore, stop_on) == expected


def test_stop_on_warning_leaves_notes_and_our_own_misses():
    assert severity(made(Basis.CERTAIN, Impact.NONE), stop_on=["warning"]) == "note"
    assert severity(incomplete("ranks", ["time ran out"]), stop_on=["warning"]) == "warning"


def test_what_stops_the_job_stays_ahead_of_a_raised_warning():
    found = as_findings([made(Basis.INFERRED), made(Basis.CERTAIN, code="port-in-use")], stop_on=["warning"])
    assert [(each.code, each.severity) for each in found] == [("port-in-use", "error"), ("gpu-busy", "error")]


def test_braces_in_a_users_text_stay_text():
    lines = ["{ranks} as typed", fact("{path} on {hosts}", path="{hosts}/{0}")]
    (found,) = as_findings([diagnosis("data-path-missing", "program", Basis.CERTAIN, lines, hosts=["{a}"])])
    assert found.message == "{ranks} as typed\n{hosts}/{0} on {a}"


@pytest.mark.parametrize("names", [("node1", "node2", "node3"), ("a", "b", "c"), ("shm", "dev", "1")])
def test_one_fault_on_three_hosts_is_one_finding_whatever_they_are_called(names):
    small = HostMemory(256 * GIB, 200 * GIB, 0, shm_bytes=64 * 2**20)
    hosts = tuple(node(host=name, names=(), memory=small) for name in names)
    start = evidence("mpirun -np 3 -H x,y,z python train.py", hosts[0])
    ranks = tuple(replace(rank, host=name) for rank, name in zip(start.plan.ranks, names, strict=True))
    report = judge(replace(start, nodes=hosts, plan=replace(start.plan, ranks=ranks)))
    assert [(each.code, each.hosts) for each in report.findings] == [("shm-too-small", names)]


def test_no_rule_reads_words():
    """Only the last step may know of messages, so rewording one cannot change a verdict or a root cause."""
    rules = ROOT / "launchcheck/rules"
    makers = {path.name for path in rules.glob("*.py") if wording.__name__ in path.read_text()}
    assert makers == {"judge.py", "verdict.py"}
    assert not hasattr(made(Basis.CERTAIN), "message")


@pytest.mark.parametrize(
    ("option", "env"),
    [("--stop-on warning", {}), ("--stop-on=GPU_BUSY", {}), ("", {"LAUNCHCHECK_STOP_ON": "gpu-busy"})],
)
def test_stop_on_from_the_command_line(job, option, env):
    job.using("torch").with_gpus([{"held_mib": 30000}])
    job.write("train.py", "import torch\ntorch.zeros(1).cuda()\n")
    assert job.plan("python train.py").only("gpu-busy", "warning")["basis"] in ("certain", "inferred")
    result = job.plan("python train.py", option, **env)
    assert (result.status, result.only("gpu-busy")["severity"]) == (1, "error")
    job.write("saved.json", json.dumps(result.report))
    assert job.run("report saved.json").status == 1


def test_stop_on_names_what_it_takes(job):
    result = job.run("check --stop-on warnings -- true")
    assert result.status == 2 and "did you mean warning?" in result.stderr
