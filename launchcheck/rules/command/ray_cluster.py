"""The Ray cluster that the job names: whether it can be joined, and has the GPUs that the job asks for."""

import re
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.analysis.gpu_expectation import has_nvidia
from launchcheck.model.enums import CheckStatus, Device, Level
from launchcheck.model.ray_job import GpuDemand, RayCluster, RayJob, RayNode
from launchcheck.model.report import Check
from launchcheck.model.words import count, host_ranges
from launchcheck.rules.diagnosis import INFERRED, OBSERVED, Diagnosis, Impact, diagnosis, fact, incomplete

_ADDRESS = "correct the address, or start the cluster"
# What Ray says, what that means, the fix, and why the job might get past it.
_REFUSALS = (
    (r"Version mismatch", "the job's Ray or Python is another version than the cluster's", "install the cluster's versions in the job's environment", None),
    (r"AuthenticationError|Authentication (required|failed)|Unauthorized|Forbidden|(invalid|missing|no)( or missing)? auth\w* token", "the Ray cluster refuses the job's token, or the lack of one", "export RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN_PATH with the cluster's token", None),
    (r"Could not find any running Ray instance", "no Ray cluster is running on this host", "start one with ray start, or set RAY_ADDRESS", None),
    (r"Failed to connect to Ray at address", "no Ray job server answers at the job's address", "correct the address: it is the dashboard's, by default port 8265", None),
    (r"no Ray answers at", "no Ray answers at the job's address", _ADDRESS, "Ray would try again for a while, and the cluster may yet come up"),
    (r"is not a node of the Ray", "this host is not a node of the job's Ray cluster", "use ray job submit, or the address ray://HOST:10001", "launchcheck did not try to connect"),
)  # fmt: skip


def checks(case: Case) -> Iterator[Check]:
    cluster = case.evidence.cluster
    if case.plan.ray is None:
        return
    if cluster is None or cluster.failure:
        reason = "it could not be joined" if cluster else case.why_no_ranks or "it was not contacted"
        is_due = case.request.level != Level.PLAN and not case.request.inventory and not case.request.passed_before
        yield Check("cluster", CheckStatus.SKIPPED, reason, unfinished=is_due and (bool(cluster) or case.starts_ranks))
        return
    gpus, free = sum(node.gpus for node in cluster.nodes), sum(node.free_gpus for node in cluster.nodes)
    detail = f"Ray {cluster.version} on {count(len(cluster.nodes), 'host')}"
    yield Check("cluster", CheckStatus.PASS, f"{detail}; {free:g} of {gpus:g} GPUs free" if gpus else detail)


def findings(case: Case) -> Iterator[Diagnosis]:
    job, cluster, program = case.plan.ray, case.evidence.cluster, case.plan.program
    if job and cluster and cluster.failure:
        yield _not_joined(case, job, cluster.failure)
    elif job and cluster:
        yield from _too_few_gpus(job.demand, cluster.nodes, "the cluster may yet grow")
        yield from _held(job, cluster)
        yield from _not_given(job, cluster)
        yield from _only_on_paper(case, cluster)
    elif program and program.ray and not job and case.device == Device.CUDA:  # it starts a Ray of its own
        gpus = {host: len(each[0].visible.gpus) for host, each in case.assignments.items()}
        nodes = [RayNode(host, number, number) for host, number in gpus.items()]
        yield from _too_few_gpus(program.ray.demand if nodes else None, nodes, "the job may find a cluster to join")


def _not_joined(case: Case, job: RayJob, failure: str) -> Diagnosis:
    for pattern, meaning, fix, doubt in _REFUSALS:
        if re.search(pattern, failure, re.IGNORECASE):
            doubt = doubt or job.doubt or case.plan.left_out
            return diagnosis("ray-failed", "cluster", OBSERVED, [meaning, "| " + failure], fix, doubt=doubt)
    return incomplete(
        "cluster",
        ["the job's Ray cluster could not be checked", "| " + failure],
        "raise --timeout, or see that `ray status` answers",
    )


def _too_few_gpus(demand: GpuDemand | None, nodes: Sequence[RayNode], doubt: str) -> Iterator[Diagnosis]:
    if demand is None:
        return
    gpus = sum(node.gpus for node in nodes)
    groups = sum(int(node.gpus // demand.on_one_host) for node in nodes) if demand.on_one_host else 1
    if demand.gpus > gpus:
        lines = [f"{demand.origin} asks for {demand.gpus:g} GPUs, and Ray has {gpus:g}"]
    elif groups < (demand.hosts or 1):
        lines = [f"{demand.origin} asks for {demand.on_one_host} GPUs on one host, and Ray has that {groups} times"]
    else:
        return
    lines.append("Ray does not refuse that: the job waits, or gives up.")
    most = max((node.gpus for node in nodes), default=0)
    fix = f"ask for at most {gpus:g} GPUs, {most:g} of them on a host" if gpus else "start Ray on hosts with GPUs"
    yield diagnosis("not-enough-slots", "cluster", INFERRED, lines, fix, doubt=doubt)


def _held(job: RayJob, cluster: RayCluster) -> Iterator[Diagnosis]:
    gpus, free = sum(node.gpus for node in cluster.nodes), sum(int(node.free_gpus) for node in cluster.nodes)
    if not job.uses_gpus or free >= gpus:
        return
    lines = [f"other jobs hold {gpus - free:g} of the cluster's {gpus:g} GPUs, which were not checked"]
    if not free:
        yield incomplete("cluster", lines, "run the check when some are free")
    must_wait = job.demand is not None and gpus >= job.demand.gpus > free
    if must_wait or free:
        lines += ["The job will wait for some of them."] * must_wait
        yield diagnosis(
            "gpu-busy",
            "cluster",
            OBSERVED,
            lines,
            "wait for those jobs",
            impact=Impact.HARMS if must_wait else Impact.NONE,
        )


def _not_given(job: RayJob, cluster: RayCluster) -> Iterator[Diagnosis]:
    """Another job may have been quicker, or Ray may be unable to start workers there."""

    def is_left_out(node: RayNode) -> bool:
        return job.uses_gpus and int(node.free_gpus) > (len(node.reserved) if node.has_agent else 0)

    hosts = [node.host for node in cluster.nodes if is_left_out(node)]
    if hosts or not any(node.has_agent or (job.uses_gpus and node.gpus) for node in cluster.nodes):
        where = host_ranges(hosts) if hosts else "any host"
        lines = [f"Ray did not start all of the check's workers on {where} in time"]
        yield incomplete("cluster", lines, "raise --timeout, or see what `ray status` says", hosts=hosts)


def _only_on_paper(case: Case, cluster: RayCluster) -> Iterator[Diagnosis]:
    """`ray start --num-gpus` is taken at its word."""
    for each in cluster.nodes:
        node = case.evidence.node(each.host)
        if each.reserved and node and not (has_nvidia(node) or node.other_gpus) and case.request.device == Device.AUTO:
            lines = [fact("Ray offers GPUs on {hosts}, where there is no NVIDIA GPU or driver")]
            fix = "start Ray there without --num-gpus\nlaunchcheck --device cpu, if they are only there to be counted"
            yield diagnosis("no-visible-gpu", "cluster", INFERRED, lines, fix, hosts=[each.host])


def doubt_about_the_cluster(case: Case) -> str | None:
    """Why the job's workers might not meet what the probe's have met."""
    job, cluster = case.plan.ray, case.evidence.cluster
    if job is None or cluster is None or cluster.failure:
        return None
    if job.left_out:
        return f"the check did not make {job.left_out}"
    gpus = sum(node.gpus for node in cluster.nodes)
    takes_all = job.demand is not None and job.demand.gpus >= gpus > 0
    return None if takes_all else "Ray may put the job's workers elsewhere"
