"""Opens a saved JSON report."""

import json
from dataclasses import replace
from typing import Any

from launchcheck.model.codec import decode
from launchcheck.model.enums import Purpose
from launchcheck.model.errors import InputError
from launchcheck.model.evidence import Evidence
from launchcheck.model.plan import Rank
from launchcheck.model.report import SCHEMA
from launchcheck.store.files import read_user_file
from launchcheck.store.migrations import migrated

_LARGEST_FILE_BYTES = 256 * 2**20


def parse_document(text: str, path: str, what: str) -> dict[str, Any]:
    """A JSON object of a schema that this release can read. `what` is "report" or "snapshot"."""
    try:
        document = json.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not a JSON {what}: {error}") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply") from error
    schema = document.get("schema") if isinstance(document, dict) else None
    if type(schema) is not int or schema < 1:
        raise InputError(f"{path} is not a launchcheck {what}: it has no schema number")
    if schema > SCHEMA:
        raise InputError(f"{path} has schema {schema}, and this launchcheck reads up to {SCHEMA}: upgrade it")
    return dict(document)


def load_evidence(path: str) -> Evidence:
    document = parse_document(read_user_file(path, _LARGEST_FILE_BYTES), path, "report")
    if document.get("plan", True) is None:
        raise InputError(f"{path} is about a node or a log, and holds no launch to judge again")
    if "evidence" not in document:
        raise InputError(f"{path} holds no evidence, so it is not a whole report")
    try:
        evidence, public = decode(Evidence, document["evidence"], "evidence"), document.get("plan")
        if not evidence.nodes or any(
            not trial.ranks and trial.purpose != Purpose.REHEARSAL for trial in evidence.trials
        ):
            raise InputError("it lists no host, or a trial with no rank")
        evidence = migrated(evidence, document["evidence"])
        if evidence.plan.ranks or not isinstance(public, dict):
            return evidence
        ranks = decode(tuple[Rank, ...], public.get("ranks", []), "plan.ranks")  # a large report has them only once
        return replace(evidence, plan=replace(evidence.plan, ranks=ranks))
    except InputError as error:
        raise InputError(f"{path} is damaged: {error}") from error
