"""Notes what the program does with devices, paths and its arguments, as the walk comes to each call."""

import ast
import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from launchcheck.model.plan import UNKNOWN, VISIBLE, Program, Use
from launchcheck.model.records import replace
from launchcheck.program import paths
from launchcheck.program.arguments import Parser, with_rank
from launchcheck.program.device_choice import sets_visible_devices
from launchcheck.program.sources import Source
from launchcheck.program.values import PURE_FUNCTIONS, PURE_METHODS, Known, Outside, Own, Scope, computed
from launchcheck.program.walk import HAS_GPUS, TooLong, Walk

_TAKES_AN_INDEX = re.compile(
    r"torch\.(cuda|accelerator)\.(set_device(_index)?|device|get_device_(name|properties|capability)|synchronize|mem_get_info)"
)
_DEVICE_KEYWORDS = ("device", "map_location", "device_id", "device_ids")
_DEVICE_FLAG = re.compile(r"--(gpu|cuda|device)([-_](id|idx|index|device))?")
_TRAINER = re.compile(r"(pytorch_lightning|lightning)(\.\w+)*\.(Trainer|Fabric)")
_ONLY_LOOKS = re.compile(
    r"print|repr|str|isinstance|hasattr|getattr|.*\.(info|debug|warning|pprint|dumps?|format|add_config_arguments)"
)
_LOCAL_RANK = re.compile(r"[\w.]*local_rank(\(\))?|int\(os\.environ\['LOCAL_RANK'\]\)")
_MOST_USES = 200


class _Follower:
    def __init__(self, program: Program, walk: Walk, env: Mapping[str, str], cwd: str) -> None:
        self._program, self._walk, self._cwd = program, walk, cwd
        self._env: dict[str, Any] = {
            name: Known(value, origin=f"${name}")
            for name, value in env.items()
            if UNKNOWN not in value and not re.search("RANK|LOCALID|PROCID|NODEID|VISIBLE", name)
        }
        self._visible: str | None = None
        self._touched: set[str] = set()  # paths that it has written, tested for, or handed to code that is not followed
        self._excused: set[str] = set()  # of those, the ones that it surely copes with
        self._may_have_made_files = self._guarded = False
        self.uses: list[Use] = []
        self.loses_a_device = self.moves = False
        self.set_visible: set[ast.AST] = set()
        self.parsed: list[Scope] = []
        self._given: list[Known] = []

    def _note(self, kind: str, value: str, node: ast.AST, known: Known, certain: bool = True) -> None:
        certain = certain and known.certain and self._walk.certain
        spelled_out = any(each.flag == known.flag and str(each.value).startswith("cuda") for each in self._given)
        place = self._walk.place(node)
        self.uses.append(
            Use(kind, value, place, certain, known.origin, known.flag, self._visible, self._guarded, spelled_out)
        )

    def item(self, owner: Outside, key: Any) -> Any:
        if owner.name == "os.environ" and isinstance(key, Known):
            return self._env.get(str(key.value))
        if owner.name == "sys.argv" and not self._program.rank_flags:
            words = Known([self._program.name, *self._program.arguments])
            found = computed(lambda whole, index: whole[index], [words, key])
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
            known = isinstance(value, Known) and isinstance(value.value, str)
            too_late = any(use.kind.endswith("device") for use in self.uses)
            self._visible = value.value if known and value.certain and self._walk.certain and not too_late else UNKNOWN
            if known and not too_late:
                self._note("visible", value.value, node, value)

    def call(self, node: ast.Call, callee: Any, owner: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        name = callee.name if isinstance(callee, Outside) else ""
        method = node.func.attr if isinstance(node.func, ast.Attribute) else ""
        if isinstance(owner, Parser):
            is_parse = method in ("parse_args", "parse_known_args")
            return (
                self._parse(node, owner, method, arguments or list(keywords.values()))
                if is_parse
                else owner.method(method, arguments, keywords, self._walk.place(node))
            )
        if name == "argparse.ArgumentParser":
            return Parser(keywords, self._walk.place(node))
        if (pure := self._pure(name, method, owner, arguments, keywords)) is not NotImplemented:
            return pure
        self._devices(node, name, method, arguments, keywords)
        self._paths(node, callee, method, owner, arguments, keywords)
        if name == "os.environ.setdefault" and len(arguments) == 2 and getattr(arguments[0], "value", "") == VISIBLE:
            self._visible = UNKNOWN
        if (
            name.endswith("init_process_group")
            and "nccl" in str(getattr((arguments or [keywords.get("backend")])[0], "value", "")).lower()
        ):
            self._note("nccl", "", node, (arguments or [keywords["backend"]])[0])
        if _TRAINER.fullmatch(name):
            self._trainer(node, keywords)
        self.moves = self.moves or name == "os.chdir"
        if name.endswith(".spawn") and isinstance((arguments or [keywords.get("fn")])[0], Own):
            given = keywords.get("args", (arguments[1:] or [()])[0])
            self._walk.call_own(
                (arguments or [keywords["fn"]])[0],
                [None, *(given if isinstance(given, tuple) else ())],
                {} if isinstance(given, tuple) else {"**": None},
            )
        elif not _ONLY_LOOKS.fullmatch(name or "." + method):
            for each in (*arguments, *keywords.values(), *[owner] * (owner in self.parsed)):
                self._walk.escape(each)
        return arguments[0] if name.endswith("add_config_arguments") and arguments else None

    def _pure(self, name: str, method: str, owner: Any, arguments: list[Any], keywords: Mapping[str, Any]) -> Any:
        """NotImplemented for a call that does more than compute a value."""
        if name == "torch.cuda.is_available":
            self._guarded = True
            return HAS_GPUS
        if name == "torch.device":
            return computed(
                lambda kind, index=None: (
                    f"cuda:{kind}" if isinstance(kind, int) else kind if index is None else f"{kind}:{index}"
                ),
                [*arguments, *keywords.values()],
            )
        if name in ("os.getenv", "os.environ.get") and arguments:
            return self.item(Outside("os.environ"), arguments[0])
        if name in ("os.path.abspath", "os.path.realpath") or (
            isinstance(owner, Known) and method in ("resolve", "absolute")
        ):
            return computed(lambda path: type(path)(os.path.join(self._cwd, path)), arguments[:1] or [owner])
        if name == "os.path.expanduser" or (isinstance(owner, Known) and method == "expanduser"):
            return computed(lambda path: type(path)(os.path.expanduser(path)), arguments[:1] or [owner])
        if name in PURE_FUNCTIONS:
            return None if keywords else computed(PURE_FUNCTIONS[name], arguments)
        if isinstance(owner, Known) and isinstance(owner.value, str) and method == "format":
            plain = not keywords and not re.search(r"\{[^}]*[^}\d][^}]*\}", owner.value)
            return computed(str.format, [owner, *arguments]) if plain else None
        if isinstance(owner, Known) and isinstance(owner.value, str | PurePosixPath) and method in PURE_METHODS:
            return (
                None if keywords else computed(lambda whole, *rest: getattr(whole, method)(*rest), [owner, *arguments])
            )
        return NotImplemented

    def _parse(self, node: ast.Call, parser: Parser, method: str, given: Sequence[Any]) -> Any:
        if given and given[0] != Known(None):
            return None
        program, strict = self._program, method == "parse_args"
        if parser.whole and UNKNOWN not in "".join(program.arguments) and not {"-h", "--help"} & set(program.arguments):
            tries = [with_rank(flag, program.arguments) for flag in program.rank_flags] or [list(program.arguments)]
            complaints = [parser.complaint(words, strict) for words in tries]
            if complaint := next(filter(None, complaints), None):
                self._note("refuses", complaint, node, Known(None), certain=all(complaints))
        namespace = parser.parse(program.arguments, program.rank_flags)
        if namespace:
            self.parsed.append(namespace)
            self._given += [each for each in namespace.names.values() if each]
        return namespace if strict else (namespace, None)

    def _devices(
        self, node: ast.Call, name: str, method: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> None:
        takes_index = bool(_TAKES_AN_INDEX.fullmatch(name)) or method == "cuda"
        first = (
            [(arguments[0], True)]
            if arguments and (takes_index or method == "to" or name == "torch.set_default_device")
            else []
        )
        is_torchs = name.startswith("torch.") or method in ("to", "cuda")
        named = [(keywords[key], is_torchs) for key in _DEVICE_KEYWORDS if key in keywords]
        if method == "cuda" and not first + named:
            self._note("default-device", "", node, Known(None))
        for value, surely in first + named:
            if not isinstance(value, Known):
                self.loses_a_device |= not (isinstance(value, Outside) and value.name.startswith("torch."))
                if takes_index and value is None and _LOCAL_RANK.fullmatch(ast.unparse((node.args or [node])[0])):
                    self._note("rank-device", "", node, Known(None))
                continue
            for each in value.value if isinstance(value.value, list | tuple) else [value.value]:
                index = re.fullmatch(
                    r"cuda:([0-9]{1,9})", f"cuda:{each}" if type(each) is int and surely else str(each)
                )
                if index or each == "cuda":
                    self._note("device" if index else "default-device", index[1] if index else "", node, value, surely)

    def _trainer(self, node: ast.Call, keywords: Mapping[str, Any]) -> None:
        devices = keywords.get("devices", keywords.get("gpus"))
        hosts = keywords.get("num_nodes", None if "**" in keywords else Known(1))
        if not isinstance(devices, Known) or "plugins" in keywords:
            devices = Known(None)
        on_cpu = getattr(keywords.get("accelerator"), "value", "") == "cpu"
        listed = devices.value if isinstance(devices.value, list | tuple) else None
        number = len(listed) if listed is not None else int(devices.value) if str(devices.value).isdecimal() else 0
        for index in () if on_cpu else listed or range(max(0, number - 1), number):
            self._note(
                "device",
                str(index),
                node,
                replace(devices, origin=devices.origin or f"devices={devices.value}", flag=""),
                type(index) is int and "accelerator" in keywords,
            )
        count = (
            hosts.value if isinstance(hosts, Known) and type(hosts.value) is int and "plugins" not in keywords else 0
        )
        self._note("trainer", f"{number} {count}", node, devices, certain=getattr(hosts, "certain", True))

    def _absolute(self, value: Any) -> str | None:
        path = paths.as_path(value)
        return path and (None if self.moves and not os.path.isabs(path) else os.path.join(self._cwd, path))

    def _paths(
        self,
        node: ast.Call,
        callee: Any,
        method: str,
        owner: Any,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> None:
        name = callee.name if isinstance(callee, Outside) else method
        kind, value = paths.read_by(callee, method, owner, arguments, keywords) or ("", None)
        path = self._absolute(value)
        if kind and path and isinstance(value, Known):
            plain = os.path.normpath(path)
            if not any(
                (plain + "/").startswith(each + "/") or each.startswith(plain + "/") for each in self._excused
            ) and not paths.is_output(value.flag, path):
                handed_on = any((plain + "/").startswith(each + "/") for each in self._touched)
                self._note(
                    "list" if kind == "search" else kind,
                    path,
                    node,
                    value,
                    kind != "search" and not handed_on and not self._may_have_made_files,
                )
        elif not kind and not _ONLY_LOOKS.fullmatch(name) and not _ONLY_LOOKS.fullmatch("." + method):
            given = {
                os.path.normpath(each) for each in map(self._absolute, (owner, *arguments, *keywords.values())) if each
            }
            copes = paths.may_make_files(name, keywords) or re.search(
                r"exists|is_?(file|dir)|mkdir|makedirs|open|save|write|to_\w+|touch|dump", name
            )
            (self._excused if copes else self._touched).update(given)
            self._may_have_made_files |= paths.may_make_files(name, keywords) or bool(
                re.search(r"(^|\.)(open|save\w*|write_\w+)$", name) and not given
            )

    def named_by_arguments(self) -> Iterator[Use]:
        """What the arguments say by their names alone, where the program was not seen to use them."""
        words = [
            part
            for word in self._program.arguments
            for part in (word.split("=", 1) if word.startswith("--") else [word])
        ]
        pairs = [
            (flag, Known(text, False, f"{flag} {text}", flag))
            for flag, text in zip(words, words[1:], strict=False)
            if flag.startswith("--")
        ]
        pairs += [(each.flag, each) for each in self._given if each.origin.startswith("the argument")]
        seen, place = {use.flag for use in self.uses}, os.path.basename(self._program.name)
        for flag, value in dict(pairs).items():
            path, index = self._absolute(value), re.fullmatch(r"(?:cuda:)?([0-9]{1,2})", str(value.value))
            if flag in seen:
                continue
            if (
                index
                and _DEVICE_FLAG.fullmatch(flag)
                and self._visible is None
                and (self.loses_a_device or not self.parsed)
                and (index[0] != "1" or flag not in ("--gpu", "--cuda"))
            ):
                yield Use("device", index[1], place, False, value.origin, flag)
            elif (
                path
                and paths.looks_like_input(flag, str(value.value))
                and os.path.normpath(path) not in self._excused
                and not self._may_have_made_files
            ):
                yield Use("named-path", path, place, False, value.origin, flag)


def follow(
    program: Program, files: Sequence[Source], folders: Sequence[str], env: Mapping[str, str], cwd: str
) -> Program:
    walk = Walk(files, folders)
    walk.observer = follower = _Follower(program, walk, env, cwd)
    finished = False
    with contextlib.suppress(TooLong, RecursionError):
        scope = walk.module(files[0])
        reached = len(follower.uses)
        walk.unreached(scope)
        follower.uses[reached:] = [use for use in follower.uses[reached:] if use.kind.endswith("device")]
        finished = True
    nodes = [node for source in files for node in ast.walk(source.tree)]
    attributes = {(getattr(node.value, "id", ""), node.attr) for node in nodes if isinstance(node, ast.Attribute)}
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    uses = [*follower.uses, *follower.named_by_arguments()]
    if (
        any(sets_visible_devices(node) and node not in follower.set_visible for node in nodes)
        or texts.count(VISIBLE) > len(follower.set_visible)
        and ("environ", "update")
        in {(getattr(node.value, "attr", ""), node.attr) for node in nodes if isinstance(node, ast.Attribute)}
    ):
        uses = [replace(use, visible=UNKNOWN) for use in uses]
    if _changes_arguments(nodes):
        uses = [replace(use, certain=False) if use.flag else use for use in uses if use.kind != "refuses"]
    if any(attribute == "chdir" for _, attribute in attributes):
        uses = [replace(use, certain=False) if use.kind in ("read", "list", "load") else use for use in uses]
    picks = [
        node
        for node in nodes
        if isinstance(node, ast.Call)
        and getattr(node.func, "attr", getattr(node.func, "id", ""))
        in ("set_device", "set_device_index", "set_default_device")
    ]
    return replace(
        program,
        uses=tuple(dict.fromkeys(uses))[:_MOST_USES],
        follows_devices=finished and not follower.loses_a_device and all(node in walk.calls for node in picks),
        changes_import_path=not attributes.isdisjoint(
            {("sys", "path"), ("sys", "modules"), ("sys", "meta_path"), ("site", "addsitedir")}
        )
        or any(isinstance(node, ast.ImportFrom) and node.module in ("sys", "site") for node in nodes)
        or any(re.search(r"^pip3?$|pip3? install", text) for text in texts),
    )


def _changes_arguments(nodes: Sequence[ast.AST]) -> bool:
    def is_argv(node: ast.AST) -> bool:
        return getattr(node, "attr", getattr(node, "id", "")) == "argv"

    return any(
        (not isinstance(node.ctx, ast.Load) and (is_argv(node) or is_argv(node.value)))
        or (isinstance(node, ast.Attribute) and is_argv(node.value))
        for node in nodes
        if isinstance(node, ast.Attribute | ast.Subscript)
    )
