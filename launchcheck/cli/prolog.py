"""`launchcheck prolog`: one line for the log, and status 69 only when the node is at fault."""

import os
import signal
import sys
from dataclasses import replace

from launchcheck.cli.arguments import Invocation
from launchcheck.cli.streams import say, write
from launchcheck.model.enums import Verdict
from launchcheck.model.errors import InputError
from launchcheck.model.node import NvmlError
from launchcheck.model.report import Report
from launchcheck.model.settings import OPTIONS, Settings, flag_of
from launchcheck.model.words import count, listed, numbered
from launchcheck.rules.devices.drain import faulty_gpus
from launchcheck.workflows.prolog import EXCLUSION, allocated_gpus, check_node, has_no_nvidia_gpus, node_name
from launchcheck.workflows.steps.options import read_options

_NODE_AT_FAULT = 69
_DEFAULT_TIMEOUT_S = 44.0  # NVML gets 35 s of it. Slurm kills a health check after 60 s
_OWN_OPTIONS = ("timeout", "inventory", "exclude_gpu", "ignore", "warn_only", "output")


def run(invocation: Invocation) -> int:
    wants_json = invocation.take("json")
    if invocation.words:
        raise InputError(f"prolog takes no {invocation.words[0]}; it checks the node, not a command")
    settings = read_options(invocation.options, os.environ, "/", site_only=os.geteuid() == 0)
    remark = _idle_options(invocation, settings)
    if unread := [entry for entry in settings.exclude_gpu if not EXCLUSION.fullmatch(entry)]:
        remark += f" (--exclude-gpu {unread[0]}: no effect, as it is no GPU's number, UUID, address or device file)"
    settings = replace(settings, output=settings.output if "output" in invocation.options else None)
    timeout_s = settings.timeout or _DEFAULT_TIMEOUT_S
    subject = node_name(os.environ)
    subject += f", job {os.environ['SLURM_JOB_ID']}" if "SLURM_JOB_ID" in os.environ else ""

    def give_up(*_: object) -> None:
        say(f"{subject}: not checked: launchcheck took more than {timeout_s:g} s")
        os._exit(0)

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, timeout_s)
    try:
        return _check(subject, settings, timeout_s, wants_json, remark)
    except InputError:
        raise
    except Exception as error:
        from launchcheck.cli.bugs import describe_bug

        say(f"{subject}: {describe_bug(error)}")
        return 0


def _idle_options(invocation: Invocation, settings: Settings) -> str:
    """Names the flags and the keys of --config that mean nothing here. The site's own file is meant for jobs too."""
    site = read_options({}, os.environ, "/", site_only=os.geteuid() == 0)
    given = [name for name in OPTIONS if name in invocation.options or getattr(settings, name) != getattr(site, name)]
    idle = [flag_of(name) for name in given if name not in _OWN_OPTIONS]
    return f" ({listed(idle)}: no effect on prolog)" if idle else ""


def _time_for_nvml_s(timeout_s: float) -> float:
    """The rest is for giving up on a process that is stuck in the driver."""
    return max(timeout_s * 0.6, (timeout_s - 2) / 1.2)


def _check(subject: str, settings: Settings, timeout_s: float, wants_json: bool, remark: str) -> int:
    report = check_node(os.environ, settings, _time_for_nvml_s(timeout_s))
    say(f"{subject}: {_faults(report, settings) if report.findings else _all_clear(report)}{remark}")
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
    if report.verdict == Verdict.INCONCLUSIVE and node.nvml_error in (None, NvmlError.TIMEOUT):
        return (
            "not checked: the driver did not answer in time. It may only be slow; a second silence in a row is a fault"
        )
    if report.verdict == Verdict.INCONCLUSIVE:
        return f"not checked: launchcheck could not ask NVML ({node.nvml_error})"
    if allocated == []:
        return "ok: the job has no GPUs"
    if has_no_nvidia_gpus(node):
        return "ok: the node has no NVIDIA GPUs"
    faulty = faulty_gpus(node)
    good = len(allocated) if allocated else len(node.gpus) - len(faulty)
    aside = f"; not counted: a fault of {numbered('GPU', faulty)}" if faulty else ""
    return f"ok: {count(good, 'GPU')}, driver {node.driver}{aside}"


def _give_report(report: Report, wants_json: bool, settings: Settings) -> None:
    from launchcheck.cli.output import save
    from launchcheck.report.formats import as_json

    if wants_json:
        write(sys.stdout, as_json(report))
    save(report, settings)
