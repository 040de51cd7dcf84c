"""sys.argv, and what the program's parser makes of it."""

import re
from itertools import pairwise
from typing import Any

from launchcheck.model.plan import UNKNOWN
from launchcheck.model.program import Program, UseKind
from launchcheck.program.arguments import AskedForHelp, Parsed, Parser
from launchcheck.program.calls import Call, RecordUse
from launchcheck.program.certainty import Certainty
from launchcheck.program.harmless import Effect
from launchcheck.program.values import ByRank, Container, Known, Member

_OTHER_PARSERS = {
    "hydra": "Hydra", "click": "click", "typer": "Typer", "fire": "Fire", "absl": "Abseil", "tyro": "tyro", "docopt": "docopt",
    "jsonargparse": "jsonargparse", "simple_parsing": "simple-parsing", "configargparse": "ConfigArgParse",
    "optparse": "optparse", "transformers.HfArgumentParser": "HfArgumentParser", "omegaconf.OmegaConf.from_cli": "OmegaConf",
}  # fmt: skip
# Source: deepspeed/__init__.py, _add_core_arguments. Releases before 0.13 have --deepspeed_mpi too.
_DEEPSPEED_FLAGS = {"--deepspeed": "store_true", "--deepscale": "store_true", "--deepspeed_mpi": "store_true", "--deepspeed_config": "store", "--deepscale_config": "store"}  # fmt: skip


class CommandLine:
    def __init__(self, walk: Certainty, record: RecordUse, program: Program, local_rank: Known | ByRank) -> None:
        self._walk, self._record, self._program, self._local_rank = walk, record, program, local_rank
        self.unread: str | None = "no parser was found that reads them"
        self.has_parsed_values = False
        self._positionals: list[Known] = []
        self._spelled_out: set[str] = set()
        words = [Known(word, origin=f"the argument {word}") for word in program.arguments]
        # A word that a script computes may come to any number of words.
        is_known = not program.rank_flags and UNKNOWN not in "".join(program.arguments)
        # Where the words are unknown, a set stands for the list: it cannot be indexed, but a change to it is noticed.
        self.argv = (
            Container(list, [Known(program.name, certain=False), *words]) if is_known else Container(set, [None])
        )

    def is_spelled_out(self, flag: str) -> bool:
        return flag in self._spelled_out

    def see(self, call: Call) -> None:
        """A call that is not followed."""
        name = call.name or getattr(call.owner, "maker", "")
        other = _OTHER_PARSERS.get(name) or _OTHER_PARSERS.get(name.partition(".")[0])
        if other and self.unread and not self.has_parsed_values:
            self.unread = f"{other} reads them ({self._walk.place()})"
        elif not other and re.fullmatch(r"parse_\w*args\w*", call.method) and self._program.arguments:
            self._walk.record_effect(Effect.ANYTHING, "a parser that was not followed")  # an argument may make it exit

    def call(self, call: Call) -> Any:
        walk, parser = self._walk, call.owner
        if call.name == "argparse.ArgumentParser":
            walk.escape(*(value for key, value in call.keywords.items() if key != "formatter_class"))
            return Parser(call.keywords, walk.place(), walk.branch)
        if call.name:
            return self._add_deepspeed_flags(call.first("parser"))
        if call.method in ("parse_args", "parse_known_args"):
            return self._parse(call)
        if call.method in ("exit", "error"):
            return walk.end(may_succeed=call.method == "exit")
        is_sure = walk.branch is parser.branch
        result = parser.method(call.method, call.arguments, call.keywords, walk.place(), is_sure)
        walk.escape(*(each for each in call.values if not parser.follows(each)))
        return result or Member(parser, call.method)  # whoever changes that changes the parser

    def _add_deepspeed_flags(self, parser: Any) -> Any:
        if isinstance(parser, Parser):
            for flag, action in _DEEPSPEED_FLAGS.items():
                parser.method("add_argument", [Known(flag)], {"action": Known(action)}, self._walk.place(), True)
        return parser

    def _parse(self, call: Call) -> Any:
        walk, program, parser, strict = self._walk, self._program, call.owner, call.method == "parse_args"
        if not self._parses_the_command(call):
            walk.escape(*call.values)
            walk.record_effect(Effect.ANYTHING, "a parser whose arguments were not followed")
            return None
        try:
            errors = parser.errors(program.arguments, program.rank_flags, strict)
            parsed = parser.parse(program.arguments, program.rank_flags, self._local_rank)
        except AskedForHelp:
            return walk.end(may_succeed=True)
        if parser.is_complete and any(errors):
            is_sure = all(errors) and UNKNOWN not in "".join(program.arguments)
            self._record(UseKind.REFUSES, next(filter(None, errors)), certain=is_sure)
        self._account_for_unread(parser, parsed.left_over, strict)
        self._remember(parsed)
        return parsed.namespace if strict else Container(tuple, [parsed.namespace, None])

    def _parses_the_command(self, call: Call) -> bool:
        """Whether the call parses sys.argv[1:], as the command gave it, into a new namespace."""
        if self.argv.items is None or self.argv.escaped or call.given("namespace", 1) != Known(None):
            return False
        given, words = call.given("args", 0), self.argv.items[1:]
        if isinstance(given, Container):
            return bool(words) and not given.escaped and given.items == words
        return bool(given == Known(None))

    def _account_for_unread(self, parser: Parser, left_over: list[str], strict: bool) -> None:
        has_unknown_word = any(word.startswith(UNKNOWN) for word in self._program.arguments)
        if has_unknown_word or (left_over and not parser.is_complete):
            self._walk.record_effect(Effect.ANYTHING, "an argument that was not followed")
        if parser.is_complete and (strict or not left_over):
            self.unread = None
        elif self.unread:
            self.unread = f"the parser at {parser.place} was followed only in part"

    def _remember(self, parsed: Parsed) -> None:
        if parsed.namespace is None:
            return
        parsed.namespace.branch = self._walk.branch
        values = [each for each in parsed.namespace.names.values() if isinstance(each, Known)]
        self.has_parsed_values |= bool(values)
        self._positionals += parsed.positionals
        self._spelled_out |= {each.flag for each in values if str(each.value).startswith("cuda")}

    def named_values(self) -> list[Known]:
        """Each argument's value with its flag, also where no parser was followed."""
        words: list[str] = []
        for word in self._program.arguments:
            words += word.split("=", 1) if word.startswith("--") else [word]
        values = {
            flag: Known(text, False, f"{flag} {text}", flag) for flag, text in pairwise(words) if flag.startswith("--")
        }
        values |= {each.flag: each for each in self._positionals}
        return list(values.values())
