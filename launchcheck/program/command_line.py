"""sys.argv, and what the program's parser makes of it."""

import re
from collections.abc import Iterator
from typing import Any

from launchcheck.model.plan import UNKNOWN
from launchcheck.model.program import Program, UseKind
from launchcheck.program.arguments import AskedForHelp, Parser
from launchcheck.program.calls import Call, Note
from launchcheck.program.certainty import Certainty
from launchcheck.program.harmless import Touches
from launchcheck.program.values import Box, ByRank, Known, Member

_OTHER_PARSERS = {
    "hydra": "Hydra", "click": "click", "typer": "Typer", "fire": "Fire", "absl": "Abseil", "tyro": "tyro", "docopt": "docopt",
    "jsonargparse": "jsonargparse", "simple_parsing": "simple-parsing", "configargparse": "ConfigArgParse",
    "optparse": "optparse", "transformers.HfArgumentParser": "HfArgumentParser", "omegaconf.OmegaConf.from_cli": "OmegaConf",
}  # fmt: skip
# Source: deepspeed/__init__.py, _add_core_arguments. Releases before 0.13 have --deepspeed_mpi too.
_DEEPSPEEDS = {"--deepspeed": "store_true", "--deepscale": "store_true", "--deepspeed_mpi": "store_true", "--deepspeed_config": "store", "--deepscale_config": "store"}  # fmt: skip


class CommandLine:
    def __init__(self, walk: Certainty, note: Note, program: Program, local_rank: Known | ByRank) -> None:
        self._walk, self._note, self._program, self._local_rank = walk, note, program, local_rank
        self.unread: str | None = "no parser was found that reads them"
        self.parsed: list[Known] = []
        self._spelled_out: set[str] = set()
        words = [Known(word, origin=f"the argument {word}") for word in program.arguments]
        # A word that a script computes may come to any number of words.
        is_known = not program.rank_flags and UNKNOWN not in "".join(program.arguments)
        # Nothing is read from a set, but a change to it shows.
        self.argv = Box(list, [Known(program.name, certain=False), *words]) if is_known else Box(set, [None])

    def is_spelled_out(self, flag: str) -> bool:
        return flag in self._spelled_out

    def see(self, call: Call) -> None:
        """A call that is not followed."""
        name = call.name or getattr(call.owner, "maker", "")
        other = _OTHER_PARSERS.get(name) or _OTHER_PARSERS.get(name.partition(".")[0])
        if other and self.unread and not self.parsed:
            self.unread = f"{other} reads them ({self._walk.place()})"
        elif not other and re.fullmatch(r"parse_\w*args\w*", call.method) and self._program.arguments:
            self._walk.touch(Touches.ANYTHING, "a parser that was not followed")  # an argument may make it exit

    def call(self, call: Call) -> Any:
        walk, parser = self._walk, call.owner
        if call.name == "argparse.ArgumentParser":
            walk.forget(*(value for key, value in call.keywords.items() if key != "formatter_class"))
            return Parser(call.keywords, walk.place(), walk.branch)
        if call.name:
            return self._add_deepspeeds(call.first("parser"))
        if call.method in ("parse_args", "parse_known_args"):
            return self._parse(call)
        if call.method in ("exit", "error"):
            return walk.end(may_succeed=call.method == "exit")
        is_sure = walk.branch is parser.branch
        result = parser.method(call.method, call.arguments, call.keywords, walk.place(), is_sure)
        walk.forget(*(each for each in call.values if not parser.follows(each)))
        return result or Member(parser, call.method)  # whoever changes that changes the parser

    def _add_deepspeeds(self, parser: Any) -> Any:
        for flag, action in _DEEPSPEEDS.items() if isinstance(parser, Parser) else ():
            parser.method("add_argument", [Known(flag)], {"action": Known(action)}, self._walk.place(), True)
        return parser

    def _parse(self, call: Call) -> Any:
        walk, program, parser, strict = self._walk, self._program, call.owner, call.method == "parse_args"
        given = call.given("args", 0)
        items = self.argv.items or []
        is_own = isinstance(given, Box) and not given.exposed and len(items) > 1 and given.items == items[1:]
        is_unchanged = self.argv.items is not None and not self.argv.exposed
        if not (is_unchanged and (given == Known(None) or is_own)) or call.given("namespace", 1) != Known(None):
            walk.forget(*call.values)
            walk.touch(Touches.ANYTHING, "a parser whose arguments were not followed")
            return None
        try:
            complaints = parser.complaints(program.arguments, program.rank_flags, strict)
            namespace, left_over = parser.parse(program.arguments, program.rank_flags, self._local_rank)
        except AskedForHelp:
            return walk.end(may_succeed=True)
        if parser.whole and any(complaints):
            is_sure = all(complaints) and UNKNOWN not in "".join(program.arguments)
            self._note(UseKind.REFUSES, next(filter(None, complaints)), certain=is_sure)
        if any(word.startswith(UNKNOWN) for word in program.arguments) or (left_over and not parser.whole):
            walk.touch(Touches.ANYTHING, "an argument that was not followed")
        if parser.whole and (strict or not left_over):
            self.unread = None
        elif self.unread:
            self.unread = f"the parser at {parser.place} was followed only in part"
        if namespace:
            namespace.branch = walk.branch
            values = [each for each in namespace.names.values() if isinstance(each, Known)]
            self.parsed += values
            self._spelled_out |= {each.flag for each in values if str(each.value).startswith("cuda")}
        return namespace if strict else Box(tuple, [namespace, None])

    def named_values(self) -> Iterator[Known]:
        """Each argument's value with its flag, also where no parser was followed."""
        arguments = self._program.arguments
        words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
        given = {
            flag: Known(text, False, f"{flag} {text}", flag)
            for flag, text in zip(words, words[1:], strict=False)
            if flag.startswith("--")
        }
        yield from (
            given | {each.flag: each for each in self.parsed if each.origin.startswith("the argument")}
        ).values()
