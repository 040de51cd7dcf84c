"""`launchcheck prolog`: one line for the log, and status 69 only when the node is at fault."""

import os
import signal
import sys

from launchcheck.cli.arguments import Invocation
from launchcheck.cli.streams import say, write
from launchcheck.model.errors import InputError
from launchcheck.model.node import NodeFacts
from launchcheck.model.records import replace
from launchcheck.model.report import Finding
from launchcheck.model.settings import Settings
from launchcheck.model.words import count
from launchcheck.run.options import read_options
from launchcheck.run.prolog import allocated_gpus, check_node

_NODE_AT_FAULT = 69
_DEFAULT_TIMEOUT_S = 20.0
_NVML_SHARE = 0.6  # of the time; the rest is for giving up on it


def run(invocation: Invocation) -> int:
    wants_json = invocation.take("json")
    if invocation.words:
        raise InputError(f"prolog takes no {invocation.words[0]}; it checks the node, not a command")
    settings = read_options(invocation.options, os.environ, "/", site_only=os.geteuid() == 0)
    settings = replace(settings, output=settings.output if "output" in invocation.options else None)
    timeout_s = settings.timeout or _DEFAULT_TIMEOUT_S
    subject = os.environ.get("SLURMD_NODENAME") or os.uname().nodename
    subject += f", job {os.environ['SLURM_JOB_ID']}" if "SLURM_JOB_ID" in os.environ else ""

    def give_up(*_: object) -> None:
        say(f"{subject}: not checked: launchcheck took more than {timeout_s:g} s")
        os._exit(0)

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, timeout_s)
    try:
        return _check(subject, settings, timeout_s, wants_json)
    except Exception as error:
        from launchcheck.cli.bugs import describe_bug

        say(f"{subject}: {describe_bug(error)}")
        return 0


def _check(subject: str, settings: Settings, timeout_s: float, wants_json: bool) -> int:
    allocated = allocated_gpus(os.environ)
    node, found = (
        (NodeFacts(os.uname().nodename), [])
        if allocated == []
        else check_node(os.environ, settings.ignore, timeout_s * _NVML_SHARE)
    )
    faults = [each for each in found if each.severity == "error"]
    if found:
        more = f" (and {count(len(found) - 1, 'more fault')})" if found[1:] else ""
        excuse = " Ignored." if not faults else " Not draining: --warn-only." if settings.warn_only else ""
        first = (faults or found)[0]
        say(f"{subject}: {first.code}: {first.message}{more}. Fix: {first.fix}.{excuse}")
    else:
        say(f"{subject}: {_all_clear(node, allocated)}")
    if wants_json or settings.output:
        _give_report(node, found, bool(found) or _all_clear(node, allocated).startswith("ok"), wants_json, settings)
    return _NODE_AT_FAULT if faults and not settings.warn_only else 0


def _all_clear(node: NodeFacts, allocated: list[str] | None) -> str:
    if allocated == []:
        return "ok: the job has no GPUs"
    if node.nvml_error in ("no-library", "driver-not-loaded") and not node.driver:
        return "ok: the node has no NVIDIA GPUs"
    if node.nvml_error:
        return f"not checked: launchcheck could not ask NVML ({node.nvml_error})"
    return f"ok: {count(len(allocated or node.gpus), 'GPU')}, driver {node.driver}"


def _give_report(node: NodeFacts, found: list[Finding], checked: bool, wants_json: bool, settings: Settings) -> None:
    from launchcheck.cli.output import save
    from launchcheck.report.formats import as_json
    from launchcheck.run.outside import report_without_plan

    failed = any(each.severity == "error" for each in found)
    report = report_without_plan("fail" if failed else "pass" if checked else "inconclusive", found, [node])
    write(sys.stdout, as_json(report) if wants_json else "")
    save(report, settings)
