"""A healthy or faulty job on very many hosts, as generated evidence."""

import gc
import random
import time
from dataclasses import replace

from launchcheck.model.measurements import DeviceSeen
from launchcheck.report.formats import as_json
from launchcheck.report.text import render
from launchcheck.rules.judge import judge
from launchcheck.strategy.specs import job_trial
from tests.support.evidence import plan_of
from tests.support.faulty_cluster import isolated, many_hosts, played


def large_job(hosts):
    """Eight GPUs a host, each with a UUID of its own, and a job trial that passed."""
    start = many_hosts(hosts, ranks_each=8, gpus=8)
    nodes = [
        replace(
            node, gpus=tuple(replace(gpu, uuid=f"GPU-{place:08x}-0000-4000-8000-{gpu.index:012x}") for gpu in node.gpus)
        )
        for place, node in enumerate(start.nodes)
    ]
    trial = played(job_trial(start), lambda *_: 100.0)
    gpus = [gpu for node in nodes for gpu in node.gpus]
    ranks = [
        replace(rank, device=DeviceSeen(gpu.index, gpu.name, gpu.uuid, gpu.pci, 80))
        for rank, gpu in zip(trial.ranks, gpus, strict=True)
    ]
    return replace(start, nodes=tuple(nodes), trials=(replace(trial, ranks=tuple(ranks)),))


def plan_rules_and_report_s(evidence):
    gc.set_threshold(100_000)  # as the command does
    gc.collect()
    began = time.perf_counter()
    plan = plan_of(" ".join(evidence.plan.argv), host=evidence.nodes[0])
    report = judge(replace(evidence, plan=replace(plan, program=evidence.plan.program)))
    text, document = render(report), as_json(report)
    taken = time.perf_counter() - began
    assert report.verdict == "pass" and text.count("\n") < 30 and document, text
    return taken


def simulate(hosts, faults, seed):
    """The rounds needed, the faulty hosts that were missed, and the healthy ones that were blamed."""
    bad = {f"node{number}" for number in random.Random(seed).sample(range(1, hosts + 1), faults)}
    report, rounds = isolated(many_hosts(hosts), lambda names, _: None if names & bad else 1.0)
    blamed = {host for found in report.findings for host in found.hosts}
    return rounds, len(bad - blamed), len(blamed - bad)
