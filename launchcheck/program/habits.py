"""What a program does, anywhere in its source, that would undo what the walk has concluded."""

import ast
import re
from collections.abc import Collection, Sequence

from launchcheck.model.plan import VISIBLE
from launchcheck.program.device_choice import sets_visible_devices
from launchcheck.program.sources import Source

_IMPORT_MACHINERY = {("sys", "path"), ("sys", "modules"), ("sys", "meta_path"), ("site", "addsitedir")}


def _name(node: ast.AST) -> str:
    """The last word of `a` or `a.b.c`."""
    return getattr(node, "attr", getattr(node, "id", ""))


class Habits:
    def __init__(self, files: Sequence[Source]) -> None:
        self._nodes = [node for source in files for node in ast.walk(source.tree)]
        self._attributes = {(_name(node.value), node.attr) for node in self._nodes if isinstance(node, ast.Attribute)}
        self._texts = [
            node.value for node in self._nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)
        ]

    def sets_visible_devices_beyond(self, followed: Collection[ast.AST]) -> bool:
        in_a_mapping = ("environ", "update") in self._attributes and self._texts.count(VISIBLE) > len(followed)
        return in_a_mapping or any(sets_visible_devices(node) and node not in followed for node in self._nodes)

    def picks_a_device_beyond(self, followed: Collection[ast.AST]) -> bool:
        calls = (node for node in self._nodes if isinstance(node, ast.Call) and node not in followed)
        return any(_name(call.func) in ("set_device", "set_device_index", "set_default_device") for call in calls)

    @property
    def changes_its_arguments(self) -> bool:
        written = (
            node
            for node in self._nodes
            if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load)
        )
        return any(owner == "argv" for owner, _ in self._attributes) or any(
            "argv" in (_name(node), _name(node.value)) for node in written
        )

    @property
    def changes_its_folder(self) -> bool:
        return any(attribute == "chdir" for _, attribute in self._attributes)

    @property
    def changes_its_import_path(self) -> bool:
        return (
            not self._attributes.isdisjoint(_IMPORT_MACHINERY)
            or any(isinstance(node, ast.ImportFrom) and node.module in ("sys", "site") for node in self._nodes)
            or any(re.search(r"^pip3?$|pip3? install", text) for text in self._texts)
        )
