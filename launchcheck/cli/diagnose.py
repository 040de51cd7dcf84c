"""`launchcheck diagnose`: the rank that holds up a job that is running now."""

import os
import re
import sys

from launchcheck.cli.arguments import Invocation
from launchcheck.cli.output import exit_status, save, settings_for_a_file
from launchcheck.cli.streams import wants_colour, write
from launchcheck.model.errors import InputError
from launchcheck.report.formats import as_json
from launchcheck.report.text import render_findings
from launchcheck.workflows.diagnose import diagnose_process, diagnose_slurm_job


def run(invocation: Invocation) -> int:
    wants_json, job = invocation.take("json"), invocation.options.pop("slurm_job", None)
    settings = settings_for_a_file(invocation)
    if job is not None and not invocation.words:
        report = diagnose_slurm_job(str(job), settings, os.environ)
    elif job is None and re.fullmatch("[0-9]{1,9}", " ".join(invocation.words)):
        report = diagnose_process(int(invocation.words[0]), settings, os.environ)
    else:
        raise InputError("diagnose needs the process id of a launcher or a rank, or --slurm-job ID")
    text = render_findings(report.findings, wants_colour(sys.stdout)) or "No rank was seen to hold the others up.\n"
    write(sys.stdout, as_json(report) if wants_json else text)
    return exit_status(report.verdict, settings) if save(report, settings) else 2
