"""The hosts that `cluster` is given, the lists that it ends with, and a whole check of simulated hosts."""

import json
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import validate
from playwright.sync_api import sync_playwright

from launchcheck.model.enums import Purpose
from launchcheck.plan.cluster import hosts_in_file, hosts_in_list
from launchcheck.report.formats import as_json, format_for
from launchcheck.report.hosts import host_list
from launchcheck.rules.judge import judge
from launchcheck.workflows.steps.survey import steps_to_peers
from tests.bench import simulated
from tests.support.needs import ROOT, need_program

NAMES = st.from_regex(r"(node|a-|r[12]n)0?[0-9]{1,3}|login|10\.0\.0\.[0-9]{1,2}", fullmatch=True)


@pytest.mark.parametrize(
    "text",
    [
        "a\nb1\nb2\n",
        "a slots=8 max_slots=8 # the head\n\n  b1 slots = 8\n# c\nb2:8",
        "a,b[1-2]",
        "a b1 b2",
        "a 8 all.q@a UNDEFINED\nb1 8 all.q@b1 <NULL>\nb2 8 gpu@b2 0,0:0,1",
    ],
)
def test_host_files_as_each_launcher_has_them(text):
    assert hosts_in_file(text, "hosts") == ["a", "b1", "b2"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--hosts node[1-", "is not a host list"),
        ("--hosts a]b[", "is not a host list"),
        ("--hosts node[4-1]", "is not a host list"),
        ("--hosts node[a-c]", "is not a host list"),
        ("--hosts 'a;reboot'", "'a;reboot' is not a host name"),
        ("--hosts=-oProxyCommand=x", "is not a host name"),
        ("--hosts n[1-999999999999]", "more than 65,536 hosts"),
        ("--hosts ''", "--hosts names no host"),
        ("--hostfile nowhere", "cannot read nowhere"),
        ("--hostfile train.py", "train.py, line 1: "),
        ("--hosts a --hostfile b", "not both"),
        ("node1", "name the hosts with --hosts"),
        ("--burn soon", "--burn must be a number"),
        ("--inventory host.json", "neither --inventory"),
        ("--ray-address 127.0.0.1:9", "no Ray answers at 127.0.0.1:9"),
    ],
)
def test_bad_input(job, words, said):
    job.write("train.py", "print('hello')")
    result = job.run(f"cluster {words}")
    assert (result.status, result.stderr.count("\n")) == (2, 1) and said in result.stderr


@given(st.lists(NAMES, min_size=1, max_size=60, unique=True).map(sorted))
def test_a_list_reads_back_as_the_same_hosts(hosts):
    assert sorted(hosts_in_list(host_list(hosts), "--hosts")) == hosts


def test_slurm_reads_a_list(tmp_path):
    hosts = [
        *(f"node{number}" for number in range(1, 120) if number % 50),
        *(f"gpu{number:03}" for number in range(98, 103)),
        "login",
    ]
    (tmp_path / "slurm.conf").write_text("ClusterName=a\nSlurmctldHost=localhost\n")
    argv = [need_program("scontrol"), "show", "hostnames", host_list(hosts)]
    assert subprocess.check_output(argv, env={"SLURM_CONF": tmp_path / "slurm.conf"}, text=True).split() == hosts
    assert host_list(hosts) == "node[1-49,51-99,101-119],gpu[098-102],login"


@pytest.mark.parametrize("hosts", [2, 65, 66, 67, 100, 2048, 65_536])
def test_each_host_calls_at_most_64_others_and_those_call_it(hosts):
    steps = steps_to_peers(hosts)
    assert len(set(steps)) == len(steps) == min(64, hosts - 1) and 1 in steps
    assert {hosts - step for step in steps} == set(steps) <= set(range(1, hosts))


@pytest.fixture(scope="module")
def faulty():
    faults = simulated.faults_of(130, seed=3)
    return faults, simulated.check(130, faults)[0]


def test_ten_faults_are_named_in_one_run_and_no_healthy_host(faulty):
    faults, report = faulty
    assert {faults[host]: found.code for found in report.findings for host in found.hosts} == {
        "down": "ssh-failed",
        "cut off": "rendezvous-timeout",
        "wrong kernel": "kernel-wrong",
        "slow GPU": "slow-gpu",
        "slow link": "slow-host",
        "broken link": "rank-crashed",
        "lost": "host-lost",
        "missing GPU": "hosts-differ",
        "crash": "rank-crashed",
        "lost GPU": "gpu-hardware-fault",
    }
    assert (set(report.hosts.bad), len(report.hosts.good), len(report.findings)) == (set(faults), 120, 10)
    assert sum(trial.purpose == Purpose.HOST_PAIR for trial in report.evidence.trials) < 3 * 130
    validate(json.loads(as_json(report)), json.loads((ROOT / "launchcheck/report/schema.json").read_text()))


def test_sixteen_hosts_are_tried_in_every_pair():
    report = simulated.check(16, {})[0]
    assert (report.verdict, len(report.pairs), len(report.hosts.good)) == ("pass", 120, 16)


def test_a_fault_that_only_the_whole_group_shows_leaves_the_others_good():
    report = simulated.check(4, {"node3": "wrong all-to-all"})[0]
    assert [(found.code, found.ranks, found.hosts) for found in report.findings] == [
        ("allreduce-wrong", (16,), ("node3",))
    ]
    assert (report.hosts.good, report.hosts.bad) == (("node1", "node2", "node4"), ("node3",))


@pytest.mark.parametrize(
    ("hosts", "faults", "bad", "undecided"),
    [
        (4, {2: "slow link", 3: "slow link"}, [2, 3], []),
        (8, dict.fromkeys((2, 4, 6, 8), "slow link"), [2, 4, 6, 8], []),
        (4, {2: "lost", 3: "broken link"}, [2, 3], []),
        (3, {1: "cut off", 2: "down"}, [2], [1, 3]),
    ],
)
def test_faults_that_could_hide_each_other(hosts, faults, bad, undecided):
    lists = simulated.check(hosts, {f"node{number}": fault for number, fault in faults.items()})[0].hosts
    assert [[int(host[4:]) for host in each] for each in (lists.bad, lists.undecided)] == [bad, undecided]


def test_stop_on_changes_the_verdict_and_not_the_lists():
    report = simulated.check(4, dict.fromkeys(("node2", "node3", "node4"), "missing GPU"))[0]
    stricter = judge(replace(report.evidence, request=replace(report.evidence.request, stop_on=("warning",))))
    assert (report.verdict, stricter.verdict, stricter.hosts) == ("warn", "fail", report.hosts)


def test_the_page_has_its_date_and_a_tile_for_each_host(job, faulty):
    faults, report = faulty
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=need_program("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1100, "height": 800})
        page.goto(job.write("report.html", format_for("x.html")(report)).as_uri())
        assert page.locator("time").inner_text() == "2026-01-01 12:00:00 +0000"
        marked = {tile.get_attribute("title").partition(":")[0] for tile in page.locator("#hosts .bad").all()}
        assert (page.locator("#hosts td").count(), marked) == (130, set(faults))
        assert page.locator("#hosts").bounding_box()["width"] <= page.locator("body").bounding_box()["width"]
        browser.close()
