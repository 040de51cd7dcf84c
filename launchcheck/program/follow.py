"""Notes what the program does with devices, paths and its arguments, as the walk comes to each call."""

import ast
import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from launchcheck.model.plan import UNKNOWN, VISIBLE
from launchcheck.model.program import Program, Use
from launchcheck.model.records import replace
from launchcheck.program.arguments import Parser, with_rank
from launchcheck.program.calls import Call, pure_value
from launchcheck.program.devices import Devices, index_named_by
from launchcheck.program.expressions import HAS_GPUS
from launchcheck.program.habits import Habits
from launchcheck.program.paths import Paths
from launchcheck.program.sources import Source
from launchcheck.program.values import Known, Outside, Own, Scope, computed, escape
from launchcheck.program.walk import TooLong, Walk

_BY_RANK = re.compile("RANK|LOCALID|PROCID|NODEID|VISIBLE")
_NO_VALUE = Known(None)
_MOST_USES = 200


class _Follower:
    def __init__(self, program: Program, walk: Walk, env: Mapping[str, str], cwd: str) -> None:
        self._program, self._walk, self._cwd = program, walk, cwd
        self._env: dict[str, Any] = {
            name: None if UNKNOWN in value or _BY_RANK.search(name) else Known(value, origin=f"${name}")
            for name, value in env.items()
        }
        self._visible: str | None = None
        self._guarded = False
        self._namespaces: list[Scope] = []
        self._parsed: list[Known] = []
        self._paths = Paths(self._note, cwd)
        self.devices = Devices(self._note)
        self.uses: list[Use] = []
        self.set_visible: set[ast.AST] = set()

    def _note(self, kind: str, value: str, node: ast.AST, known: Known = _NO_VALUE, certain: bool = True) -> None:
        certain = certain and known.certain and self._walk.certain
        spelled_out = any(each.flag == known.flag and str(each.value).startswith("cuda") for each in self._parsed)
        place = self._walk.place(node)
        self.uses.append(
            Use(kind, value, place, certain, known.origin, known.flag, self._visible, self._guarded, spelled_out)
        )

    def item(self, owner: Outside, key: Any) -> Any:
        if owner.name == "os.environ" and isinstance(key, Known):
            return self._env.get(str(key.value))
        if owner.name == "sys.argv" and not self._program.rank_flags:
            found = computed(lambda index: [self._program.name, *self._program.arguments][index], [key])
            return (
                replace(found, origin=f"the argument {found.value}")
                if found and UNKNOWN not in str(found.value)
                else None
            )
        return None

    def store(self, node: ast.AST, owner: Outside, key: Any, value: Any) -> None:
        if owner.name != "os.environ" or not isinstance(key, Known):
            return
        self._env[str(key.value)] = value if self._walk.certain else None
        if key.value == VISIBLE:
            self.set_visible.add(node)
            too_late = any(use.kind.endswith("device") for use in self.uses)
            counts = isinstance(value, Known) and isinstance(value.value, str) and not too_late
            self._visible = value.value if counts and value.certain and self._walk.certain else UNKNOWN
            if counts:
                self._note("visible", value.value, node, value)

    def call(self, node: ast.Call, callee: Any, owner: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        name, method = callee.name if isinstance(callee, Outside) else "", getattr(node.func, "attr", "")
        call = Call(node, name, method, owner, arguments, keywords)
        if isinstance(owner, Parser):
            is_parse = method in ("parse_args", "parse_known_args")
            return self._parse(call) if is_parse else owner.method(method, arguments, keywords, self._walk.place(node))
        if name == "argparse.ArgumentParser":
            return Parser(keywords, self._walk.place(node))
        if name == "torch.cuda.is_available":
            self._guarded = True
            return HAS_GPUS
        if name in ("os.getenv", "os.environ.get"):
            return self._variable(call)
        if (value := pure_value(call, self._cwd)) is not NotImplemented:
            return value
        self.devices.see(call)
        self._paths.see(call)
        if name.endswith(".spawn") and isinstance(call.first("fn"), Own):
            self._spawn(call)
        elif not call.only_looks:
            escape(*arguments, *keywords.values(), owner if owner in self._namespaces else None)
        return call.first() if name.endswith("add_config_arguments") else None  # deepspeed's adds nothing that matters

    def _variable(self, call: Call) -> Any:
        """A default is never certain: the launcher or a package may set the variable."""
        name, default = call.first("key"), (call.arguments[1:] or [None])[0]
        if not isinstance(name, Known) or _BY_RANK.search(str(name.value)):
            return self.item(Outside("os.environ"), name)
        if str(name.value) in self._env or not isinstance(default, Known):
            return self._env.get(str(name.value))
        return replace(default, certain=False, origin=f"the default of ${name.value}")

    def _spawn(self, call: Call) -> None:
        given = call.keywords.get("args", (call.arguments[1:] or [()])[0])
        is_followed = isinstance(given, tuple)
        self._walk.call_own(
            call.first("fn"), [None, *(given if is_followed else ())], {} if is_followed else {"**": None}
        )

    def _parse(self, call: Call) -> Any:
        if any(each != _NO_VALUE for each in (*call.arguments, *call.keywords.values())):
            return None
        program, parser, strict = self._program, call.owner, call.method == "parse_args"
        if parser.whole and UNKNOWN not in "".join(program.arguments) and not {"-h", "--help"} & set(program.arguments):
            tries = [with_rank(flag, program.arguments) for flag in program.rank_flags] or [list(program.arguments)]
            complaints = [parser.complaint(words, strict) for words in tries]
            if complaint := next(filter(None, complaints), None):
                self._note("refuses", complaint, call.node, certain=all(complaints))
        namespace = parser.parse(program.arguments, program.rank_flags)
        if namespace:
            self._namespaces.append(namespace)
            self._parsed += filter(None, namespace.names.values())
        return namespace if strict else (namespace, None)

    def named_by_arguments(self) -> Iterator[Use]:
        """What the arguments say by their names alone, where the program was not seen to use them."""
        words = [
            part
            for word in self._program.arguments
            for part in (word.split("=", 1) if word.startswith("--") else [word])
        ]
        given = {
            flag: Known(text, False, f"{flag} {text}", flag)
            for flag, text in zip(words, words[1:], strict=False)
            if flag.startswith("--")
        }
        given |= {each.flag: each for each in self._parsed if each.origin.startswith("the argument")}
        seen, place = {use.flag for use in self.uses}, os.path.basename(self._program.name)
        may_pick = self._visible is None and (self.devices.lost_one or not self._namespaces)
        for value in (value for flag, value in given.items() if flag not in seen):
            if may_pick and (index := index_named_by(value.flag, str(value.value))):
                yield Use(
                    "device", index, place, False, value.origin, value.flag, spelled_out=index != str(value.value)
                )
            elif path := self._paths.named_by(value):
                yield Use("named-path", path, place, False, value.origin, value.flag)


def follow(
    program: Program, files: Sequence[Source], folders: Sequence[str], env: Mapping[str, str], cwd: str
) -> Program:
    walk, habits = Walk(files, folders), Habits(files)
    walk.observer = follower = _Follower(program, walk, env, cwd)
    finished = False
    with contextlib.suppress(TooLong, RecursionError):
        scope = walk.module(files[0])
        reached = len(follower.uses)
        walk.unreached(scope)
        follower.uses[reached:] = [use for use in follower.uses[reached:] if use.kind.endswith("device")]
        finished = True
    uses = [*follower.uses, *follower.named_by_arguments()]
    if habits.sets_visible_devices_beyond(follower.set_visible):
        uses = [replace(use, visible=UNKNOWN) for use in uses]
    if habits.changes_its_arguments:
        uses = [replace(use, certain=False) if use.flag else use for use in uses if use.kind != "refuses"]
    if habits.changes_its_folder:
        uses = [replace(use, certain=False) if use.kind in ("read", "list", "load") else use for use in uses]
    return replace(
        program,
        uses=tuple(dict.fromkeys(uses))[:_MOST_USES],
        follows_devices=finished and not follower.devices.lost_one and not habits.picks_a_device_beyond(walk.calls),
        changes_import_path=habits.changes_its_import_path,
    )
