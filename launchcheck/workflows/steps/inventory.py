"""Hardware that is not here: loads --inventory, and finds each of a plan's hosts in it."""

import socket
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.inventory.nvidia_smi import read_xml
from launchcheck.inventory.snapshot import read_snapshot
from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import Plan
from launchcheck.store.files import read_user_file
from launchcheck.store.saved import parse_document

_LARGEST_FILE_BYTES = 64 * 2**20


def load_inventory(path: str) -> list[NodeFacts]:
    text = read_user_file(path, _LARGEST_FILE_BYTES)
    if text.lstrip().startswith(("{", "[")):
        return read_snapshot(parse_document(text, path, "snapshot"), path)
    return [read_xml(text, path, socket.gethostname())]


def nodes_for(plan: Plan, inventory: Sequence[NodeFacts]) -> tuple[NodeFacts, ...]:
    """A one-host file stands for every host. A host that the command does not name, such as `(node 1)`, takes any."""
    by_name = {name: node for node in reversed(inventory) for name in (node.host.lower(), *node.names)}
    nodes, unnamed = [], set(plan.unnamed_hosts)
    for position, host in enumerate(plan.hosts):
        any_will_do = len(inventory) == 1 or host in unnamed
        node = inventory[position % len(inventory)] if any_will_do else by_name.get(host.lower())
        nodes += [replace(node, host=host)] if node else []
    return tuple(nodes or inventory[:1])
