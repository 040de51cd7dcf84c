"""sys.argv, and what the program's parser makes of it."""

import ast
import contextlib
import os
import re
from dataclasses import replace
from itertools import pairwise
from typing import Any

from launchcheck.model.plan import UNKNOWN
from launchcheck.model.program import Program, UseKind
from launchcheck.model.questions import DataclassParser, HydraApp
from launchcheck.program import hydra_app, training_arguments
from launchcheck.program.arguments import AskedForHelp, Parsed, Parser
from launchcheck.program.calls import Call, RecordUse
from launchcheck.program.dataclass_parser import DataclassesParser, NotFollowed, describe
from launchcheck.program.harmless import Effect
from launchcheck.program.values import ByRank, Container, ExternalObject, Known, Member, items_or_itself
from launchcheck.program.walk import Walk

_OTHER_PARSERS = {
    "hydra": "Hydra", "click": "click", "typer": "Typer", "fire": "Fire", "absl": "Abseil", "tyro": "tyro", "docopt": "docopt",
    "jsonargparse": "jsonargparse", "simple_parsing": "simple-parsing", "configargparse": "ConfigArgParse",
    "optparse": "optparse", "transformers.HfArgumentParser": "HfArgumentParser", "omegaconf.OmegaConf.from_cli": "OmegaConf",
}  # fmt: skip
# Source: deepspeed/__init__.py, _add_core_arguments. Releases before 0.13 have --deepspeed_mpi too.
_DEEPSPEED_FLAGS = {"--deepspeed": "store_true", "--deepscale": "store_true", "--deepspeed_mpi": "store_true", "--deepspeed_config": "store", "--deepscale_config": "store"}  # fmt: skip


class CommandLine:
    def __init__(self, walk: Walk, record: RecordUse, program: Program, local_rank: Known | ByRank) -> None:
        self._walk, self._record, self._program, self._local_rank = walk, record, program, local_rank
        self.unread: str | None = "no parser was found that reads them"
        self.has_parsed_values = False
        self.parser: DataclassParser | None = None  # these two are for the job's Python to be asked about
        self.hydra: HydraApp | None = None
        self._parsed_classes: list[Any] = []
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
            walk.escape(*call.arguments)
            parser = Parser(call.keywords, walk.place(), walk.branch)
            parser.is_complete &= len(call.arguments) <= 4  # prog, usage, description and epilog; then comes parents
            return parser
        if call.name:
            return self._add_deepspeed_flags(call.first("parser"))
        if isinstance(parser, DataclassesParser) and call.method.startswith("parse_"):
            return self._parse_dataclasses(call, parser)
        if call.method in ("parse_args", "parse_known_args"):
            return self._parse(call, strict=call.method == "parse_args")
        if call.method in ("exit", "error"):
            return walk.end(may_succeed=call.method == "exit")
        is_sure = walk.branch is parser.branch
        result = parser.method(call.method, call.arguments, _without_shared_lists(call), walk.place(), is_sure)
        choices = call.keywords.get("choices") if call.method == "add_argument" else None  # argparse only reads them
        walk.escape(*(each for each in call.values if not (parser.follows(each) or _is_the_list(each, choices))))
        return result or Member(parser, call.method)  # whoever changes that changes the parser

    def _add_deepspeed_flags(self, parser: Any) -> Any:
        if isinstance(parser, Parser):
            for flag, action in _DEEPSPEED_FLAGS.items():
                parser.method("add_argument", [Known(flag)], {"action": Known(action)}, self._walk.place(), True)
        return parser

    def dataclasses_parser(self, call: Call) -> Any:
        walk, given = self._walk, call.first("dataclass_types")
        try:
            classes = [describe(each) for each in items_or_itself(given)]
        except NotFollowed:
            self.unread = f"the classes of HfArgumentParser ({walk.place()}) were not followed"
            classes = []
        # It makes objects of the program's classes, and so runs their __post_init__.
        self._parsed_classes += call.values
        if not classes:
            self._let_the_classes_run()
            return ExternalObject(call.name)
        parser = DataclassesParser(classes, call.keywords, walk.place(), walk.branch)
        parser.add_fields(training_arguments.as_installed(walk.path.installed_file("transformers"), walk.sources.disk))
        return parser

    def _let_the_classes_run(self) -> None:
        self._walk.escape(*self._parsed_classes)
        self._walk.record_effect(Effect.FILES, "HfArgumentParser")

    def _parse_dataclasses(self, call: Call, parser: DataclassesParser) -> None:
        program, keeps_the_rest = self._program, call.given("return_remaining_strings", 1, default=False)
        strict = call.method != "parse_known_args" and keeps_the_rest == Known(False)
        more_words = os.path.splitext(self._walk.main.path)[0] + ".args"  # it reads them from such a file too
        is_one_file = len(program.arguments) == 1 and program.arguments[0].endswith((".json", ".yaml", ".yml"))
        is_followed = parser.is_complete and self._parses_the_command(call) and not is_one_file
        is_followed &= "args" in call.method and not call.keywords.keys() & {"args_filename", "args_file_flag"}
        self.unread = f"HfArgumentParser reads them ({parser.place})"
        if is_followed and not self._walk.sources.disk.exists(more_words) and not self._walk.speculating:
            self.parser = DataclassParser(
                parser.place, parser.classes, tuple(parser.other_flags), strict, self._doubt()
            )
            if parser.knows_the_bases:
                self._record_refusal(parser, strict, is_certain=False)
            if not any(each.base for each in parser.classes):
                self.unread = None
        if program.asks_for_help:
            self._walk.end(may_succeed=True)
        self._walk.escape(*call.values)
        self._let_the_classes_run()

    def _doubt(self) -> str | None:
        """Why the job might not come to parse its arguments as they are known here."""
        walk = self._walk
        if UNKNOWN in "".join(self._program.arguments):
            return "some of the arguments are not known"
        if walk.gap or walk.source_may_change:
            return f"it comes after {walk.gap or walk.files_gap}"
        return None if walk.always_runs else "that line may not be reached"

    def hydra_decorator(self, call: Call) -> Member:
        folder, name = os.path.split(self._walk.source.path)  # Hydra follows a link to the folder, but not to the file
        app = hydra_app.described_by(call, os.path.join(self._walk.realpath(folder), name), self._walk.place())
        return Member(Known(app), hydra_app.DECORATOR)

    def hydra_call(self, call: Call) -> None:
        """Of the decorated function. With an argument, that is its config."""
        walk, (described, _) = self._walk, call.owner.items or (Known(None), None)
        app = described.value
        if self.unread and not self.has_parsed_values:
            self.unread = f"Hydra reads them ({app.place if app else walk.place()})"
        if app and not call.values and self._parses_the_command(call) and not (self.hydra or walk.speculating):
            writer = walk.files_gap or walk.import_gap  # either may have written a config
            made_files = writer and f"it comes after {writer}"
            moves_it = "the program may move its config folder" if "HYDRA_MAIN_MODULE" in walk.sources.words else None
            self.hydra = replace(app, doubt=app.doubt or self._doubt() or made_files or moves_it)
        walk.record_effect(Effect.ANYTHING, hydra_app.DECORATOR)
        walk.escape(call.owner, *call.values)

    def _record_refusal(self, parser: Parser, strict: bool, is_certain: bool) -> None:
        program = self._program
        with contextlib.suppress(AskedForHelp):
            errors = parser.errors(program.arguments, program.rank_flags, strict)
            if refusal := next(filter(None, errors), None):
                is_certain &= all(errors) and parser.knows_its_values and UNKNOWN not in "".join(program.arguments)
                named = Known(None, flag=refusal.flag)
                self._record(UseKind.REFUSES, refusal.message, named, is_certain, nearest=refusal.nearest)

    def _parse(self, call: Call, strict: bool) -> Any:
        walk, program, parser = self._walk, self._program, call.owner
        if not self._parses_the_command(call):
            walk.escape(*call.values)
            walk.record_effect(Effect.ANYTHING, "a parser whose arguments were not followed")
            return None
        try:
            parsed = parser.parse(program.arguments, program.rank_flags, self._local_rank)
        except AskedForHelp:
            return walk.end(may_succeed=True)
        if parser.is_complete:
            self._record_refusal(parser, strict, is_certain=True)
        self._account_for_unread(parser, parsed.left_over, strict)
        self._remember(parsed)
        return parsed.namespace if strict else Container(tuple, [parsed.namespace, None])

    def _parses_the_command(self, call: Call) -> bool:
        """Whether the call parses sys.argv[1:], as the command gave it, into a new namespace."""
        has_a_namespace = "dataclasses" not in call.method and call.given("namespace", 1) != Known(None)
        if self.argv.items is None or self.argv.escaped or has_a_namespace:
            return False
        given, words = call.given("args", 0), self.argv.items[1:]
        if isinstance(given, Container):
            return bool(words) and not given.escaped and given.items == words
        return bool(given == Known(None))

    def _account_for_unread(self, parser: Parser, left_over: list[str], strict: bool) -> None:
        has_unknown_word = any(word.startswith(UNKNOWN) for word in self._program.arguments)
        if has_unknown_word or (left_over and not parser.knows_its_values):
            self._walk.record_effect(Effect.ANYTHING, "an argument that was not followed")
        if parser.is_complete and (strict or not left_over):
            self.unread = None
        elif self.unread:
            self.unread = f"the parser at {parser.place} was followed only in part"

    def _remember(self, parsed: Parsed) -> None:
        if parsed.namespace is None:
            return
        parsed.namespace.branch = self._walk.branch
        if parsed.differs_by_release:
            self._walk.escape(parsed.namespace)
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


def _is_the_list(value: Any, choices: Any) -> bool:
    return value is choices and isinstance(value, Container)


def _without_shared_lists(call: Call) -> dict[str, Any]:
    """The keywords. A default that is a list with a name of its own is not followed: the program may yet change it."""
    named = {each.arg for each in getattr(call.node, "keywords", ()) if not isinstance(each.value, ast.List)}
    defaults = named if call.method == "set_defaults" else named & {"default"}
    return {
        name: None if name in defaults and isinstance(value, Container) and value.kind is list else value
        for name, value in call.keywords.items()
    }
