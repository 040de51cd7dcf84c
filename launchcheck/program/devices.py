"""Which of the program's calls put something on a GPU, and on which."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from launchcheck.model.program import DeviceChoice, UseKind
from launchcheck.program.calls import Call, RecordUse
from launchcheck.program.harmless import may_pick_the_device
from launchcheck.program.lightning import TRAINER, record_trainer
from launchcheck.program.values import ByRank, External, ExternalObject, Known, Member, Scope, items_or_itself
from launchcheck.program.walk import Walk

_SETS_THE_DEVICE = re.compile(r"torch\.(cuda|accelerator)\.(set_device(_index)?|device)|torch\.set_default_device")
_ASKS_A_DEVICE = re.compile(r"torch\.cuda\.(get_device_(name|properties|capability)|synchronize|mem_get_info)")
_MAKES_TENSORS = re.compile(r"torch\.([a-z]\w*|nn\..+|distributed\.init_process_group)")
_HOLDS_NO_TENSOR = re.compile(
    r"Loss|LU|Dropout|Pool|Identity|Flatten|Softmax|Sigmoid|Tanh|Pad|Upsample|Similarity|InstanceNorm"
)
_GPU_COUNT = ExternalObject("torch.cuda.device_count")
_A_RANK = re.compile("rank|proc_?id|local_?id", re.IGNORECASE)
_KEYWORDS = ("device", "map_location", "device_id", "device_ids")
_FLAG = re.compile(r"--(gpu|cuda|device)([-_](id|idx|index|device))?")


def _index(value: Any, int_is_ordinal: bool) -> int | None:
    if type(value) is int:
        return value if int_is_ordinal and value >= 0 else None
    found = re.fullmatch(r"cuda:([0-9]{1,9})", str(value))
    return int(found[1]) if found else None


def _maker(owner: Any) -> str:
    """The dotted name of the external function or class that made an object. Empty if there is none."""
    match owner:
        case ExternalObject(maker=name) | Member(owner=ExternalObject(maker=name)):
            return name
        case Scope() if owner.of_class and owner.of_class.external_bases:
            return owner.of_class.external_bases[0]
    return ""


def _is_unknown(owner: Any) -> bool:
    return owner is None or (isinstance(owner, Member) and not isinstance(owner.owner, ExternalObject))


def _is_a_move(call: Call) -> bool:
    """Whether it is `.to()` or `.cuda()` on what may be a tensor or a module."""
    if call.method not in ("to", "cuda"):
        return False
    return _is_unknown(call.owner) or _maker(call.owner).startswith(("torch", "transformers", "timm"))


def _is_a_gpu(call: Call, value: Any, int_is_ordinal: bool) -> bool:
    if call.method == "cuda" or (call.name == "torch.cuda.set_device" and not isinstance(value, Known)):
        return True
    if not (isinstance(value, Known | ByRank) and value.certain):
        return False
    values = value.values if isinstance(value, ByRank) else (value.value,)
    return any(str(each) == "cuda" or _index(each, int_is_ordinal) is not None for each in values)


class Devices:
    def __init__(self, walk: Walk, record: RecordUse, local_rank: Known | ByRank) -> None:
        self._walk, self._record, self._local_rank = walk, record, local_rank
        self.has_unknown_device = False  # some call was given a device that could not be followed
        self.may_be_set_unseen = False  # a call may have picked the current GPU by itself
        self.are_shared_out = False  # rank % device_count()
        self.is_expected_on_a_gpu = False  # no condition of the program's own stands before some use of one
        self._is_given_the_cpu = False
        self._has_compared_the_count = False
        self._only_asks = True  # about a GPU, as for its name, and puts nothing on one
        self._choices: dict[bool, DeviceChoice] = {}  # the first by local rank (True), and the first other (False)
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
        """Whether the program picks a device, and every line that does so has been recorded."""
        setter_escaped = any(map(may_pick_the_device, self._walk.escaped_names))
        return not (self.has_unknown_device or self.may_be_set_unseen or setter_escaped or self._only_asks)

    @property
    def are_all_the_cpu(self) -> bool:
        """Whether the program names devices, and each of them is the CPU."""
        return self._is_given_the_cpu and self.are_all_followed and not self._choices

    def see(self, call: Call) -> None:
        if TRAINER.fullmatch(call.name):
            record_trainer(call, self._record)
        sets = bool(_SETS_THE_DEVICE.fullmatch(call.name))
        is_an_unbound_move = call.name.endswith((".to", ".cuda"))  # torch.nn.Module.to(model, rank)
        if is_an_unbound_move or (not sets and may_pick_the_device(call.name or call.method)):
            self.may_be_set_unseen = True
        if _is_a_move(call):
            self._see_move(call)
            return
        is_sure = call.name != "torch.cuda.device"  # a context manager, which may never be entered
        if call.arguments and (sets or _ASKS_A_DEVICE.fullmatch(call.name)):
            self._use(call, call.arguments[0], is_sure, int_is_ordinal=True)
        is_torchs = call.name.startswith("torch.") and call.name != "torch.load"
        self.has_unknown_device |= call.has_unknown_arguments and bool(_MAKES_TENSORS.fullmatch(call.name))
        if call.name == "torch.load" and len(call.arguments) > 1:
            self._use(call, call.arguments[1], is_sure=False, int_is_ordinal=False)
        # A GradScaler only notes its device, and memory_allocated may never ask CUDA.
        only_notes_it = not (sets or _ASKS_A_DEVICE.fullmatch(call.name) or _MAKES_TENSORS.fullmatch(call.name))
        self._see_keywords(call, is_sure and is_torchs and not only_notes_it, int_is_ordinal=is_torchs)

    def see_comparison(self, operands: Sequence[Any]) -> None:
        self._has_compared_the_count |= _GPU_COUNT in operands

    def see_remainder(self, dividend: ast.expr, divisor: Any) -> None:
        if divisor == _GPU_COUNT and _A_RANK.search(ast.unparse(dividend)):
            self.are_shared_out = True

    def enter(self, manager: Any) -> None:
        """Under `with torch.device(…)`, new tensors go to that device."""
        if not isinstance(manager, ExternalObject | Scope) or manager == ExternalObject("torch.device"):
            self.may_be_set_unseen = True

    def _see_move(self, call: Call) -> None:
        is_sure = not self._may_move_nothing(call)
        self.has_unknown_device |= call.has_unknown_arguments
        if call.method == "cuda" and not call.values:
            self._use(call, Known("cuda"), is_sure, int_is_ordinal=False)
        if call.arguments:
            # On an unknown object, `.to(3)` need not mean a GPU.
            int_is_ordinal = call.method == "cuda" or not _is_unknown(call.owner)
            self._use(call, call.arguments[0], is_sure, int_is_ordinal)
        self._see_keywords(call, is_sure, int_is_ordinal=True)

    def _may_move_nothing(self, call: Call) -> bool:
        """A module without tensors moves to any GPU, even one that does not exist."""
        if isinstance(call.owner, Scope):
            return all(isinstance(each, Known) for each in call.owner.names.values())
        if _is_unknown(call.owner):
            return self._walk.defines(call.method)  # it may be the program's own method
        return bool(_HOLDS_NO_TENSOR.search(_maker(call.owner)))

    def _see_keywords(self, call: Call, is_sure: bool, int_is_ordinal: bool) -> None:
        for keyword in _KEYWORDS:
            if keyword in call.keywords:
                for each in items_or_itself(call.keywords[keyword]):
                    self._use(call, each, is_sure, int_is_ordinal)

    def _use(self, call: Call, value: Any, is_sure: bool, int_is_ordinal: bool) -> None:
        """Records `value` as a device. With `int_is_ordinal`, a bare integer is a GPU's ordinal."""
        self._only_asks &= bool(_ASKS_A_DEVICE.fullmatch(call.name))
        self.is_expected_on_a_gpu |= self._walk.is_expected and _is_a_gpu(call, value, int_is_ordinal)
        if isinstance(value, Known):
            self._use_constant(call, value, is_sure, int_is_ordinal)
        elif isinstance(value, ByRank):
            self._use_by_rank(call, value, is_sure, int_is_ordinal)
        elif not (isinstance(value, External) and value.name.startswith("torch.")):  # that is a dtype
            self.has_unknown_device = True
            if call.method != "to" and "device" not in call.keywords:  # those mostly pass on what was chosen before
                self._choose(call, (None,))

    def _use_constant(self, call: Call, value: Known, is_sure: bool, int_is_ordinal: bool) -> None:
        index = _index(value.value, int_is_ordinal)
        if index and self._has_compared_the_count and not (self._walk.is_expected or value.flag):
            self.has_unknown_device = True  # `if device_count() > 1`: the program has made sure that it is there
        elif index is not None:
            self._record(UseKind.DEVICE, str(index), value, is_sure)
            self._choose(call, (index if value.certain and is_sure else None,))
        elif str(value.value) == "cuda":
            self._record(UseKind.DEFAULT_DEVICE, "", value, is_sure)
        elif str(value.value) == "cpu":
            self._is_given_the_cpu |= value.certain

    def _use_by_rank(self, call: Call, value: ByRank, is_sure: bool, int_is_ordinal: bool) -> None:
        indexes = tuple(_index(each, int_is_ordinal) for each in value.values)
        is_local_rank = isinstance(self._local_rank, ByRank) and indexes == self._local_rank.values
        if is_local_rank:
            self._record(UseKind.RANK_DEVICE, "", Known(None, value.certain), is_sure)
        self.has_unknown_device = True
        self._choose(call, indexes, is_local_rank)

    def _choose(self, call: Call, ordinals: tuple[int | None, ...], by_local_rank: bool = False) -> None:
        self._ordinals.add(ordinals)
        first = self._choices.get(True)
        if first and not by_local_rank and not first.changed_at and _SETS_THE_DEVICE.fullmatch(call.name):
            self._choices[True] = replace(first, changed_at=self._walk.place())
        if by_local_rank not in self._choices:
            self._choices[by_local_rank] = DeviceChoice(by_local_rank, self._walk.place(), ast.unparse(call.node)[:100])


def index_named_by(flag: str, text: str) -> str | None:
    """`--gpu 5`. `--gpu 1` may as well be a switch, or a count."""
    index = re.fullmatch(r"(?:cuda:)?([0-9]{1,2})", text)
    return index[1] if index and _FLAG.fullmatch(flag) and (text != "1" or flag not in ("--gpu", "--cuda")) else None
