"""`launchcheck report`: judges saved evidence again."""

from dataclasses import replace

from launchcheck.cli.arguments import Invocation
from launchcheck.cli.output import present, settings_for_a_file
from launchcheck.model.errors import InputError
from launchcheck.rules.judge import judge
from launchcheck.store.saved import load_evidence


def run(invocation: Invocation) -> int:
    wants_json = invocation.take("json")
    if len(invocation.words) != 1:
        raise InputError("report needs one file, as in: launchcheck report report.json")
    settings = settings_for_a_file(invocation)
    evidence = load_evidence(invocation.words[0])
    saved = evidence.request
    request = replace(
        saved,
        ignore=tuple(dict.fromkeys(saved.ignore + settings.ignore)),
        stop_on=tuple(dict.fromkeys(saved.stop_on + settings.stop_on)),
        min_busbw_gbps=saved.min_busbw_gbps if settings.min_busbw is None else settings.min_busbw,
        host_memory_bytes=saved.host_memory_bytes if settings.host_memory is None else settings.host_memory,
    )
    return present(judge(replace(evidence, request=request)), settings, wants_json)
