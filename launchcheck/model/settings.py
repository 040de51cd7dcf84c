"""The one table of options. A field of `Settings` is a flag, a LAUNCHCHECK_ variable, a TOML key and an API argument."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Callable, Dict, NamedTuple, Optional, Sequence, Tuple

from launchcheck.model import option_values as values
from launchcheck.model.enums import Device, EngineName, Level, Severity


class Option(NamedTuple):
    help: str
    value_name: Optional[str] = None  # None for a switch
    read: Callable[[object], object] = values.switch  # raises ValueError
    choices: Sequence[str] = ()
    takes_codes: bool = False  # finding codes, besides `choices`
    is_flag_only: bool = False  # no file and no variable can set it
    turns_off: bool = False  # its flag is --no-NAME

    @property
    def is_repeatable(self) -> bool:
        """Its values add up over all sources."""
        return self.read is values.words


def _option(default: Any, *given: Any, **named: Any) -> Any:
    return field(default=default, metadata={"option": Option(*given, **named)})


def _choice(default: str, choices: Sequence[str], text: str) -> Any:
    return _option(default, f"{text} (default: {default})", "|".join(choices), values.one_of(*choices), choices)


@dataclass(frozen=True)
class Settings:
    """The options, after flags, variables and files have been merged."""

    level: Level = _choice(
        Level.QUICK, (Level.STATIC, Level.QUICK, Level.FULL), "static starts no rank; full tries every pair of hosts"
    )
    device: Device = _choice(Device.AUTO, tuple(Device), "auto expects GPUs when the job has some")
    engine: EngineName = _choice(EngineName.RAY, tuple(EngineName), "what starts and watches the ranks")
    ray_address: Optional[str] = _option(
        None, "join this Ray cluster, and start no private one", "ADDRESS", values.text
    )
    inventory: Optional[str] = _option(
        None, "judge against a snapshot or nvidia-smi -q -x output; implies static", "FILE", values.text
    )
    timeout: Optional[float] = _option(
        None, "for the whole check (default: 120, more with more hosts)", "SECONDS", values.seconds
    )
    gpu_memory: Optional[int] = _option(
        None, "GPU memory that one rank needs, such as 40GiB", "SIZE", values.size_bytes
    )
    host_memory: Optional[int] = _option(None, "host memory that one rank needs", "SIZE", values.size_bytes)
    min_busbw: Optional[float] = _option(
        None, "the least acceptable all-reduce bus bandwidth", "GB/s", values.gigabytes_per_second
    )
    # It runs the user's program, so only the command line may ask for it.
    rehearse: bool = _option(False, "also run the real program for a few optimizer steps", is_flag_only=True)
    rehearse_steps: int = _option(3, "how many (default: 3)", "N", values.whole_number)
    burn: Optional[float] = _option(
        None, "hold the GPUs under load for this long, and verify their results", "SECONDS", values.seconds
    )
    watch: bool = _option(False, "stay beside the job, and name the rank behind a hang or a failure")
    stall: float = _option(300.0, "how long ranks may wait for another (default: 300)", "SECONDS", values.seconds)
    on_stall: str = _choice("report", ("report", "stop"), "stop also ends the job, with status 124")
    ignore: Tuple[str, ...] = _option(
        (), "make that finding a note; repeatable", "CODE", values.words, takes_codes=True
    )
    stop_on: Tuple[str, ...] = _option(
        (),
        "count every warning, or that one, as an error; repeatable",
        "warning|CODE",
        values.words,
        (Severity.WARNING,),
        takes_codes=True,
    )
    warn_only: bool = _option(False, "keep the verdict, but start the job or exit 0")
    strict: bool = _option(False, "do not start the job when the check is inconclusive")
    output: Optional[str] = _option(
        None, "also write the report there, as .json, .html, .md, .prom or .txt", "FILE", values.text
    )
    history: bool = _option(True, "do not compare with earlier runs, or keep this one", turns_off=True)
    exclude_gpu: Tuple[str, ...] = _option(
        (), "for prolog: never drain for this GPU; repeatable", "[NODE/]GPU", values.words
    )

    def timeout_s(self, hosts: int = 1) -> float:
        """Isolation takes a round more for twice the hosts, and `full` a round for each host. A burn comes on top."""
        if self.timeout is not None:
            return self.timeout + (self.burn or 0)
        seconds = 120.0 + (self.burn or 0) + 30 * math.ceil(math.log2(max(1, hosts)))
        return seconds + 20 * (hosts - 1) if self.level == Level.FULL else seconds


OPTIONS: Dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Settings)}


def flag_of(name: str) -> str:
    return ("--no-" if OPTIONS[name].turns_off else "--") + name.replace("_", "-")


# The command line takes four flags more. They are about one invocation, and set nothing.
FLAGS: Dict[str, Option] = {
    **{flag_of(name): option for name, option in OPTIONS.items()},
    "--json": Option("print the report as JSON (not in front of a job)"),
    "--config": Option("read options from this TOML file", "FILE"),
    "--version": Option("print the version"),
    "--help": Option("print this text"),
}
