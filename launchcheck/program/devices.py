"""Which of the program's calls put something on a GPU, and on which."""

import ast
import re
from dataclasses import replace
from typing import Any

from launchcheck.model.program import DeviceChoice, TrainerSize, UseKind
from launchcheck.program.calls import Call, Note
from launchcheck.program.harmless import may_pick_the_device
from launchcheck.program.values import Box, ByRank, Known, Made, Member, Outside, Scope, doubted
from launchcheck.program.walk import Walk

_SETS_THE_DEVICE = re.compile(r"torch\.(cuda|accelerator)\.(set_device(_index)?|device)|torch\.set_default_device")
_ASKS_A_DEVICE = re.compile(r"torch\.cuda\.(get_device_(name|properties|capability)|synchronize|mem_get_info)")
_HOLDS_NO_TENSOR = re.compile(
    r"Loss|LU|Dropout|Pool|Identity|Flatten|Softmax|Sigmoid|Tanh|Pad|Upsample|Similarity|InstanceNorm"
)
_KEYWORDS = ("device", "map_location", "device_id", "device_ids")
_FLAG = re.compile(r"--(gpu|cuda|device)([-_](id|idx|index|device))?")
TRAINER = re.compile(r"(pytorch_lightning|lightning)(\.\w+)*\.(Trainer|Fabric)")


def _index(value: Any, numbers_count: bool) -> int | None:
    if type(value) is int:
        return value if numbers_count and value >= 0 else None
    found = re.fullmatch(r"cuda:([0-9]{1,9})", str(value))
    return int(found[1]) if found else None


def _maker(owner: Any) -> str | None:
    """The package of an object, where that is known."""
    if isinstance(owner, Member):
        return _maker(owner.owner) if isinstance(owner.owner, Made) else None
    if isinstance(owner, Scope):
        return owner.of_class.outside_bases[0] if owner.of_class and owner.of_class.outside_bases else ""
    return owner.maker if isinstance(owner, Made) else None if owner is None else ""


class Devices:
    def __init__(self, walk: Walk, note: Note, local_rank: Known | ByRank) -> None:
        self._walk, self._note, self._local_rank = walk, note, local_rank
        self.lost_one = False  # some call was given a device that could not be followed
        self.may_be_set_unseen = False  # a call may have picked the current GPU by itself
        self._choices: dict[bool, DeviceChoice] = {}
        self._ordinals: set[tuple[int | None, ...]] = set()  # of each local rank, for each line that picks one

    @property
    def choice(self) -> DeviceChoice | None:
        choice = self._choices.get(True) or self._choices.get(False)
        if choice is None or choice.by_local_rank or len(self._ordinals) != 1:
            return choice
        [ordinals] = self._ordinals
        known = tuple(each for each in ordinals if each is not None)
        return replace(choice, ordinals=known) if known == ordinals else choice

    @property
    def are_all_followed(self) -> bool:
        """Whether every line that picks a device has been noted."""
        setter_escaped = any(map(may_pick_the_device, self._walk.escaped_names))
        return not (self.lost_one or self.may_be_set_unseen or setter_escaped)

    def see(self, call: Call) -> None:
        if TRAINER.fullmatch(call.name):
            self._trainer(call)
        maker = _maker(call.owner)
        moves = call.method in ("to", "cuda") and (maker is None or maker.startswith(("torch", "transformers", "timm")))
        sets = bool(_SETS_THE_DEVICE.fullmatch(call.name))
        if not sets and may_pick_the_device(call.name or call.method):
            self.may_be_set_unseen = True
        may_move_nothing = bool(_HOLDS_NO_TENSOR.search(maker)) if maker else self._walk.defines(call.method)
        if isinstance(call.owner, Scope):
            may_move_nothing = all(isinstance(each, Known) for each in call.owner.names.values())
        is_sure = not (moves and may_move_nothing) and call.name != "torch.cuda.device"  # that may never be entered
        if call.method == "cuda" and moves and not call.values:
            self._use(call, Known("cuda"), is_sure, False)
        if call.arguments and (moves or sets or _ASKS_A_DEVICE.fullmatch(call.name)):
            self._use(call, call.arguments[0], is_sure, call.method != "to" or maker is not None)
        is_torchs = (call.name.startswith("torch.") and call.name != "torch.load") or moves
        for keyword in (each for each in _KEYWORDS if each in call.keywords):
            value = call.keywords[keyword]
            for each in self._listed(value):
                self._use(call, each, is_sure and is_torchs, is_torchs)

    @staticmethod
    def _listed(value: Any) -> list[Any]:
        if not isinstance(value, Box) or value.kind is dict or value.items is None:
            return [value]
        return [doubted(each) if value.exposed else each for each in value.items]

    def _use(self, call: Call, value: Any, is_sure: bool, numbers_count: bool) -> None:
        if isinstance(value, Known):
            index = _index(value.value, numbers_count)
            if index is not None:
                self._note(UseKind.DEVICE, str(index), value, is_sure)
                self._choose(call, (index if value.certain and is_sure else None,))
            elif str(value.value) == "cuda":
                self._note(UseKind.DEFAULT_DEVICE, "", value, is_sure)
        elif isinstance(value, ByRank):
            indexes = tuple(_index(each, numbers_count) for each in value.values)
            is_local_rank = indexes == getattr(self._local_rank, "values", None)
            if is_local_rank:
                self._note(UseKind.RANK_DEVICE, "", Known(None, value.certain), is_sure)
            self.lost_one = True
            self._choose(call, indexes, is_local_rank)
        elif not (isinstance(value, Outside) and value.name.startswith("torch.")):  # that is a dtype
            self.lost_one = True
            if call.method != "to" and "device" not in call.keywords:  # those mostly pass on what was chosen before
                self._choose(call, (None,))

    def _choose(self, call: Call, ordinals: tuple[int | None, ...], by_local_rank: bool = False) -> None:
        self._ordinals.add(ordinals)
        if by_local_rank not in self._choices:
            self._choices[by_local_rank] = DeviceChoice(by_local_rank, self._walk.place(), ast.unparse(call.node)[:100])

    def _trainer(self, call: Call) -> None:
        keywords = call.keywords
        devices, hosts = keywords.get("devices", keywords.get("gpus")), call.given("num_nodes", default=1)
        if "plugins" in keywords:
            devices = hosts = None
        listed = self._listed(devices) if isinstance(devices, Box) and devices.items is not None else None
        number = len(listed) if listed is not None else count_in(devices)
        accelerator = getattr(keywords.get("accelerator"), "value", "")
        last = [replace(devices, value=number - 1)] if isinstance(devices, Known) and number else []
        for each in () if accelerator == "cpu" else listed or last:
            if isinstance(each, Known) and type(each.value) is int:
                written = number if listed is None else [getattr(item, "value", "…") for item in listed]
                named = replace(each, origin=each.origin or f"devices={written}", flag="")
                self._note(
                    UseKind.DEVICE,
                    str(each.value),
                    named,
                    accelerator in ("gpu", "cuda"),
                    is_trainers_device=not each.origin,
                )
        is_sure = all(each.certain for each in (devices, hosts) if isinstance(each, Known))
        size = TrainerSize(number, count_in(hosts))
        self._note(UseKind.TRAINER, "", certain=is_sure and not getattr(devices, "exposed", False), trainer=size)


def count_in(value: Any) -> int:
    """0 for what is no count."""
    return int(value.value) if isinstance(value, Known) and re.fullmatch("[0-9]{1,9}", str(value.value)) else 0


def index_named_by(flag: str, text: str) -> str | None:
    """`--gpu 5`. `--gpu 1` may as well be a switch, or a count."""
    index = re.fullmatch(r"(?:cuda:)?([0-9]{1,2})", text)
    return index[1] if index and _FLAG.fullmatch(flag) and (text != "1" or flag not in ("--gpu", "--cuda")) else None
