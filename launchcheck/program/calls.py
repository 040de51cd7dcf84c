"""A call of something that is not the program's own, and the value of one that only computes."""

import ast
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple, Protocol

from launchcheck.program.values import PURE_FUNCTIONS, PURE_METHODS, Known, Outside, computed

_ONLY_LOOKS = re.compile(
    r"(print|repr|str|isinstance|hasattr|getattr|(.*\.)?(info|debug|warning|pprint|dumps|format|add_config_arguments))"
)


class Call(NamedTuple):
    node: ast.Call
    name: str  # dotted, for a function of an installed package's
    method: str  # the last word of `x.method(…)`
    owner: Any  # that x
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]

    def first(self, *keywords: str) -> Any:
        return (
            self.arguments[0]
            if self.arguments
            else next((self.keywords[each] for each in keywords if each in self.keywords), None)
        )

    @property
    def only_looks(self) -> bool:
        return bool(_ONLY_LOOKS.fullmatch(self.name or self.method))


class Note(Protocol):
    def __call__(self, kind: str, value: str, node: ast.AST, known: Known = ..., certain: bool = ...) -> None: ...


def _device(kind: Any, index: Any = None) -> Any:
    return f"cuda:{kind}" if isinstance(kind, int) else kind if index is None else f"{kind}:{index}"


def pure_value(call: Call, cwd: str) -> Any:
    """NotImplemented for a call that does more than compute a value."""
    name, owner, arguments = call.name, call.owner, call.arguments
    method = call.method if isinstance(owner, Known) and isinstance(owner.value, str | PurePosixPath) else ""
    if name == "torch.device":
        return computed(_device, [*arguments, *call.keywords.values()])
    if name in ("os.path.abspath", "os.path.realpath") or method in ("resolve", "absolute"):
        return computed(lambda path: type(path)(os.path.join(cwd, path)), arguments[:1] or [owner])
    if name == "os.path.expanduser" or method == "expanduser":
        return computed(lambda path: type(path)(os.path.expanduser(path)), arguments[:1] or [owner])
    if name == "map" and len(arguments) == 2 and arguments[0] == Outside("int"):
        return computed(lambda texts: [int(text) for text in texts], arguments[1:])
    if name in PURE_FUNCTIONS:
        return None if call.keywords else computed(PURE_FUNCTIONS[name], arguments)
    if method == "format":
        is_plain = not call.keywords and not re.search(r"\{[^}]*[^}\d][^}]*\}", str(owner.value))
        return computed(str.format, [owner, *arguments]) if is_plain else None
    if method in PURE_METHODS:
        return (
            None if call.keywords else computed(lambda whole, *rest: getattr(whole, method)(*rest), [owner, *arguments])
        )
    return NotImplemented
