"""What the job's own Python is asked about its libraries, and what it answers. None of the job's code runs for that."""

from dataclasses import dataclass, field
from typing import Dict, Optional, Tuple


@dataclass(frozen=True)
class Setting:
    """A value that the job is given by name: in an argument, in a config file, or as Hydra composes it."""

    name: str  # in lower case with underscores: tensor_model_parallel_size, trainer.devices
    value: str
    template: str  # how the user writes it, with {} for the value: "--tensor-model-parallel-size {}"

    def __str__(self) -> str:
        return self.with_value(self.value)

    def with_value(self, value: object) -> str:
        return self.template.replace("{}", str(value))


@dataclass(frozen=True)
class DataclassField:
    name: str
    annotation: str = ""  # made of int, float, str, bool and typing's names alone. Empty for any other
    is_required: bool = False
    is_true: bool = False  # its default is True, or may be. The parser then also takes --no_NAME
    metadata: str = "{}"  # a Python literal


@dataclass(frozen=True)
class Dataclass:
    fields: Tuple[DataclassField, ...] = ()  # the program's own, with those of its own bases
    base: Optional[str] = None  # an installed one: transformers.TrainingArguments


@dataclass(frozen=True)
class DataclassParser:
    """An HfArgumentParser, which is given the command's arguments."""

    place: str
    classes: Tuple[Dataclass, ...]
    other_flags: Tuple[str, ...] = ()  # from add_argument
    is_strict: bool = True  # arguments that are left over are an error
    doubt: Optional[str] = None  # why the job might not come to parse like this


@dataclass(frozen=True)
class HydraApp:
    place: str
    script_folder: str
    config_path: Optional[str] = None
    config_name: Optional[str] = None
    version_base: Optional[str] = None  # empty for None, and None where it is not given
    doubt: Optional[str] = None


@dataclass(frozen=True)
class ImportedName:
    """`from module import name`, of an installed package in whose source that name was not found."""

    module: str
    name: str
    place: str
    doubt: Optional[str] = None


@dataclass(frozen=True)
class Questions:
    """probe/ask.py reads this as JSON."""

    parser: Optional[DataclassParser] = None
    hydra: Optional[HydraApp] = None
    names: Tuple[ImportedName, ...] = ()
    arguments: Tuple[str, ...] = ()
    wanted_settings: str = ""  # a pattern of the names whose values matter
    packages: Tuple[str, ...] = ()  # the known ones that the program imports, in its order
    modules: Tuple[str, ...] = ()  # to be looked for, where no inspection will
    own_folders: Tuple[str, ...] = ()  # nothing is imported from these
    needs_toolchain: bool = False


@dataclass(frozen=True)
class ParserAnswer:
    library: str  # with its version
    place: str
    refusal: Optional[str] = None  # in the library's words
    nearest: Dict[str, str] = field(default_factory=dict)  # for each wrong word, a right one that is like it
    doubt: Optional[str] = None


@dataclass(frozen=True)
class AbsentName:
    imported: ImportedName
    version: str = ""
    nearest: Optional[str] = None


@dataclass(frozen=True)
class Toolchain:
    """What torch's cpp_extension would find. None for what it would not."""

    compiler_name: str = "c++"
    has_compiler: bool = False
    has_ninja: bool = False
    cuda_home: Optional[str] = None
    nvcc_cuda: Optional[str] = None  # 12.4
    torch_cuda: Optional[str] = None


@dataclass(frozen=True)
class Answers:
    parser: Optional[ParserAnswer] = None
    values: Dict[str, str] = field(default_factory=dict)  # of Hydra's config
    absent_names: Tuple[AbsentName, ...] = ()
    absent_modules: Tuple[str, ...] = ()
    toolchain: Optional[Toolchain] = None
    why_not_parsed: Optional[str] = None
