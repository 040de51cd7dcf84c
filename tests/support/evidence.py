"""Evidence in a few lines, for tests of plans and rules."""

import os
import shlex
import time
from dataclasses import replace

from launchcheck.engines.engine import Job
from launchcheck.model.enums import Level, Purpose
from launchcheck.model.evidence import Evidence, Request
from launchcheck.model.node import Gpu, HostMemory, NodeFacts
from launchcheck.model.program import Import, TorchGroup
from launchcheck.model.stages import Stage
from launchcheck.model.trial import RankEnvironment, RankResult, Trial
from launchcheck.plan.command import make_plan
from launchcheck.plan.context import Context
from launchcheck.rules.judge import judge
from tests.support.gpus import uuid

GIB = 2**30


def gpu(index, **changes):
    return replace(
        Gpu(index, uuid(index), "NVIDIA A100-SXM4-40GB", f"0000:{0x1A + index:02x}:00.0", 80, 40960, 40500), **changes
    )


def node(gpus=0, **changes):
    cards = tuple(map(gpu, range(gpus))) if isinstance(gpus, int) else tuple(gpus)
    facts = NodeFacts(
        "node1",
        ("10.0.0.1",),
        "550.54.15" if cards else None,
        gpus=cards,
        cpus=16,
        cores=8,
        memory=HostMemory(256 * GIB, 200 * GIB, 0),
    )
    return replace(facts, **changes)


def plan_of(command, env=None, cwd="/nowhere", host=None):
    """The plan as it would be if every program existed."""
    host = host or node()
    plan = make_plan(
        shlex.split(command), Context({"PATH": "", **(env or {})}, str(cwd), host, lambda _: len(host.gpus))
    )
    return replace(plan, mistakes=tuple(mistake for mistake in plan.mistakes if mistake.code != "program-not-found"))


def evidence(command, host=None, env=None, imports=("torch", "torch.distributed"), choice=None, trials=(), **request):
    host = host or node()
    plan = plan_of(command, env, host=host)
    if plan.program:
        found = tuple(Import(name, certain=True) for name in imports)
        plan = replace(
            plan,
            program=replace(
                plan.program,
                interpreter=("python",),
                imports=found,
                source_read=True,
                device_choice=choice,
                needs_a_gpu_a_rank="torch" in imports and (choice is None or choice.by_local_rank),
                group=TorchGroup("default", "train.py:2") if "torch.distributed" in imports else None,
            ),
        )
    level = Level(request.pop("level", "quick" if trials else "static"))
    return Evidence(plan, (host,), Request(level, **request), tuple(trials))


def job_for(known=None):
    """What an engine is told of it."""
    plan = (known or evidence("torchrun --nproc-per-node 2 train.py")).plan
    return Job(plan, "node1", RankEnvironment(dict(os.environ), "/", {}), time.monotonic() + 60, lambda _: None)


def judged(*args, **kwargs):
    return judge(evidence(*args, **kwargs))


def found(report):
    return [(finding.code, finding.severity, list(finding.ranks)) for finding in report.findings]


def rank_at(number, stage=None, **fields):
    """A rank that is in `stage`, or has finished."""
    stage = stage and Stage(stage)
    passed = tuple(each for each in Stage if stage is None or each.position < stage.position)
    return RankResult(number, "node1", stage or Stage.TEARDOWN, passed=passed, finished=not stage, **fields)


def trial(*ranks, **fields):
    stages = tuple(stage for stage in Stage if stage not in ("packages", "bandwidth", "horovod", "mpi"))
    return Trial(**{"purpose": Purpose.JOB, "stages": stages, "ranks": ranks, "timeout_s": 60.0, **fields})
