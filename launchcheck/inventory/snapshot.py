"""The snapshot format: the hosts' facts as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from launchcheck.model.codec import decode, encode
from launchcheck.model.errors import InputError
from launchcheck.model.node import NodeFacts
from launchcheck.model.report import SCHEMA


def write_snapshot(nodes: Sequence[NodeFacts]) -> str:
    return json.dumps({"schema": SCHEMA, "nodes": encode(list(nodes))}, indent=1) + "\n"


def read_snapshot(document: Mapping[str, Any], path: str) -> list[NodeFacts]:
    """A saved report serves as well."""
    evidence = document.get("evidence")
    nodes = (evidence if isinstance(evidence, dict) else document).get("nodes")
    if not isinstance(nodes, list) or not nodes:
        raise InputError(f"{path} lists no hosts")
    try:
        return [replace(node, busy_ports=()) for node in decode(tuple[NodeFacts, ...], nodes, "nodes")]
    except InputError as error:
        raise InputError(f"{path} is damaged: {error}") from error
