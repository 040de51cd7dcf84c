"""`launchcheck prolog`: one line for the log, and status 69 only when the node is at fault."""

import os
import signal
import sys
from dataclasses import replace

from launchcheck.cli.arguments import Invocation
from launchcheck.cli.streams import say, write
from launchcheck.model.enums import Verdict
from launchcheck.model.errors import InputError
from launchcheck.model.report import Report
from launchcheck.model.settings import Settings
from launchcheck.model.words import count
from launchcheck.workflows.prolog import allocated_gpus, check_node, has_no_nvidia_gpus
from launchcheck.workflows.steps.options import read_options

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
    report = check_node(os.environ, settings.ignore, timeout_s * _NVML_SHARE)
    say(f"{subject}: {_faults(report, settings) if report.findings else _all_clear(report)}")
    if wants_json or settings.output:
        _give_report(report, wants_json, settings)
    return _NODE_AT_FAULT if report.verdict == Verdict.FAIL and not settings.warn_only else 0


def _faults(report: Report, settings: Settings) -> str:
    first, *others = report.findings
    more = f" (and {count(len(others), 'more fault')})" if others else ""
    line = f"{first.code}: {first.message}{more}. Fix: {first.fix}."
    if report.verdict != Verdict.FAIL:
        return line + " Ignored."
    return line + " Not draining: --warn-only." if settings.warn_only else line


def _all_clear(report: Report) -> str:
    [node], allocated = report.evidence.nodes, allocated_gpus(os.environ)
    if report.verdict == Verdict.INCONCLUSIVE:
        return f"not checked: launchcheck could not ask NVML ({node.nvml_error})"
    if allocated == []:
        return "ok: the job has no GPUs"
    if has_no_nvidia_gpus(node):
        return "ok: the node has no NVIDIA GPUs"
    return f"ok: {count(len(allocated or node.gpus), 'GPU')}, driver {node.driver}"


def _give_report(report: Report, wants_json: bool, settings: Settings) -> None:
    from launchcheck.cli.output import save
    from launchcheck.report.formats import as_json

    if wants_json:
        write(sys.stdout, as_json(report))
    save(report, settings)
