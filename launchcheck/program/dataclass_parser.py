"""transformers' HfArgumentParser: describes the program's dataclasses, so that the real one can be asked about them.

Where it cannot be, as under `plan`, argparse is given their names.
"""

import ast
import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from launchcheck.model.questions import Dataclass, DataclassField
from launchcheck.program import training_arguments
from launchcheck.program.arguments import Parser
from launchcheck.program.values import Class, External, Known

_PLAIN_TYPE = re.compile(
    r"(\b(int|float|str|bool|list|List|Optional|Union|Literal|None|typing)\b|'[\w .-]*'|[][,|. 0-9])+"
)
_ONE_VALUE = re.compile(r"(?:Optional\[)?(int|float|str)(?:\]| \| None)?")
_DECORATOR = re.compile(r"(\w+\.)*dataclass(\(.*)?")
_MAKES_A_VALUE = re.compile(r"int|float|str|bool|tuple|len|min|max|round|Path|(os|math|pathlib|torch)\..+")
_SHAPING_KEYS = ("aliases", "nargs", "action", "const")
_LIBRARIES = ("transformers.", "trl.", "peft.")  # whose classes may be imported to ask about them


class NotFollowed(Exception):
    pass


def describe(value: Any) -> Dataclass:
    """Raises NotFollowed."""
    if isinstance(value, External) and value.name.startswith(_LIBRARIES):
        return Dataclass(base=value.name)
    if not isinstance(value, Class) or len(value.external_bases) > 1:
        raise NotFollowed
    base = describe(External(value.external_bases[0])).base if value.external_bases else None
    fields = {each.name: each for kind in reversed(value.lineage) for each in _fields(kind)}
    # dataclasses takes a default from the class's attribute, which a base or another line may have set.
    bodies = [node for kind in value.lineage if kind.node for node in kind.node.body]
    assigned = {name for node in bodies for name in _names_assigned(node)}
    own = [replace(each, is_required=False) if name in assigned else each for name, each in fields.items()]
    return Dataclass(tuple(own), base)


def _names_assigned(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.AnnAssign) and node.value:
        is_a_bare_field = isinstance(node.value, ast.Call) and re.fullmatch(r"(dataclasses\.)?field", ast.unparse(node.value.func)) and not any((each.arg or "").startswith("default") for each in node.value.keywords)  # fmt: skip
        return [] if is_a_bare_field else [ast.unparse(node.target)]
    if isinstance(node, ast.Assign):
        return list(map(ast.unparse, node.targets))
    return [node.name] if isinstance(node, ast.FunctionDef) else []


def _fields(kind: Class) -> Iterator[DataclassField]:
    """A class without the decorator adds none."""
    if kind.node is None or not kind.node.decorator_list:
        return
    if not all(_DECORATOR.fullmatch(ast.unparse(each)) for each in kind.node.decorator_list):
        raise NotFollowed  # it may be dataclass by another name
    for node in kind.node.body:
        if isinstance(node, ast.If | ast.Try):
            raise NotFollowed
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            annotation = node.annotation.value if isinstance(node.annotation, ast.Constant) else None
            yield from _field(node.target.id, str(annotation or ast.unparse(node.annotation)), node.value)


def _field(name: str, annotation: str, value: ast.expr | None) -> Iterator[DataclassField]:
    options: Mapping[str | None, ast.expr] = {"default": value} if value else {}
    if isinstance(value, ast.Call) and re.fullmatch(r"(dataclasses\.)?field", ast.unparse(value.func)):
        options = {each.arg: each.value for each in value.keywords}
    elif isinstance(value, ast.Call) and not _MAKES_A_VALUE.fullmatch(ast.unparse(value.func)):
        raise NotFollowed  # it may make a field with aliases, as HfArg does
    if None in options:
        raise NotFollowed
    if re.search("ClassVar|InitVar|KW_ONLY", annotation) or getattr(options.get("init"), "value", True) is False:
        return
    metadata, is_plain = _metadata(options.get("metadata"))
    default = options.get("default")
    may_be_a_bool = "bool" in annotation or not _PLAIN_TYPE.fullmatch(annotation)  # another name may be an alias
    may_be_true = default is not None and (not isinstance(default, ast.Constant) or default.value is True)
    yield DataclassField(
        name,
        annotation if is_plain and _PLAIN_TYPE.fullmatch(annotation) else "",
        is_required=not (default or "default_factory" in options or may_be_a_bool) and is_plain,
        is_true=may_be_a_bool and (may_be_true or "default_factory" in options),
        metadata=repr(metadata),
    )


def _metadata(node: ast.expr | None) -> tuple[dict[str, Any], bool]:
    """What of it goes to add_argument, and whether that is all that bears on the parsing."""
    if node is None:
        return {}, True
    if not isinstance(node, ast.Dict) or None in node.keys:
        raise NotFollowed
    given = {getattr(key, "value", None): value for key, value in zip(node.keys, node.values, strict=True)}
    literal = {}
    for key in {*_SHAPING_KEYS, "choices"} & given.keys():
        with contextlib.suppress(ValueError, TypeError):
            literal[key] = ast.literal_eval(given[key])
    if "aliases" in given and "aliases" not in literal:
        raise NotFollowed
    return literal, given.keys() <= {"help", "metavar", "choices", *literal}


class DataclassesParser(Parser):
    def __init__(self, classes: Sequence[Dataclass], keywords: Mapping[str, Any], place: str, branch: object) -> None:
        super().__init__(keywords, place, branch)
        self.is_complete &= not keywords.keys() & {"allow_abbrev", "conflict_handler"}  # transformers is not told these
        self.classes = tuple(classes)
        self.other_flags: list[str] = []
        self.knows_the_bases = all(training_arguments.CLASSES.fullmatch(each.base) for each in classes if each.base)

    def add_fields(self, installed_fields: Sequence[str]) -> None:
        """`installed_fields` are those of the TrainingArguments that the job will use, if they were found."""
        if any(each.base for each in self.classes):
            self.has_more_flags = not installed_fields
            for name in installed_fields or training_arguments.of_some_release():
                self._add_field(DataclassField(name, is_true=True))
        for field in (field for each in self.classes for field in each.fields):
            is_inherited = any(each.base for each in self.classes) and self.has_flag("--" + field.name)
            self._add_field(replace(field, is_required=False) if is_inherited else field)

    def _add_field(self, field: DataclassField) -> None:
        metadata, one_value = ast.literal_eval(field.metadata), _ONE_VALUE.fullmatch(field.annotation)
        aliases = metadata.get("aliases", [])
        options: dict[str, Any] = {"required": Known(field.is_required), "nargs": Known("*"), "default": None}
        if one_value and not metadata.keys() & {"nargs", "action"}:
            options |= {"type": External(one_value[1]), "nargs": Known(None)}
        flags = [*_spellings(field.name), *([aliases] if isinstance(aliases, str) else aliases)]
        super().method("add_argument", list(map(Known, flags)), options, self.place, True)
        if field.is_true:
            negations = list(map(Known, _spellings("no_" + field.name)))
            if not self.has_flag(negations[0].value):
                super().method("add_argument", negations, {"nargs": Known("*"), "default": None}, self.place, True)

    def method(
        self, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any], place: str, is_sure: bool
    ) -> Parser | None:
        if name == "add_argument":
            flags = [str(getattr(each, "value", "")) for each in arguments]
            self.other_flags += flags
            if not isinstance(keywords.get("action", Known(None)), Known):  # as BooleanOptionalAction does
                self.other_flags += ["--no-" + flag[2:] for flag in flags if flag.startswith("--")]
            self.is_complete = self.is_complete and is_sure and all(flag.startswith("-") for flag in flags)
        elif name == "set_defaults":  # it may supply a required one
            self.is_complete = False
        return super().method(name, arguments, keywords, place, is_sure)


def _spellings(name: str) -> list[str]:
    return list(dict.fromkeys(["--" + name, "--" + name.replace("_", "-")]))
