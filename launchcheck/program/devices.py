"""Which of the program's calls put something on a GPU, and on which."""

import ast
import re

from launchcheck.model.records import replace
from launchcheck.program.calls import Call, Note
from launchcheck.program.values import Known, Outside

_TAKES_AN_INDEX = re.compile(
    r"torch\.(cuda|accelerator)\.(set_device(_index)?|device|get_device_(name|properties|capability)|synchronize|mem_get_info)"
)
_KEYWORDS = ("device", "map_location", "device_id", "device_ids")
_TRAINER = re.compile(r"(pytorch_lightning|lightning)(\.\w+)*\.(Trainer|Fabric)")
_LOCAL_RANK = re.compile(r"[\w.]*local_rank(\(\))?|int\(os\.environ\['LOCAL_RANK'\]\)")
_FLAG = re.compile(r"--(gpu|cuda|device)([-_](id|idx|index|device))?")


class Devices:
    def __init__(self, note: Note) -> None:
        self._note = note
        self.lost_one = False  # some call was given a device that could not be followed

    def see(self, call: Call) -> None:
        backend = call.first("backend") if call.name.endswith("init_process_group") else None
        if isinstance(backend, Known) and "nccl" in str(backend.value).lower():
            self._note("nccl", "", call.node, backend)
        if _TRAINER.fullmatch(call.name):
            self._trainer(call)
        takes_index = bool(_TAKES_AN_INDEX.fullmatch(call.name)) or call.method == "cuda"
        takes_device = takes_index or call.method == "to" or call.name == "torch.set_default_device"
        is_torchs = call.name.startswith("torch.") or call.method in ("to", "cuda")
        given = [(each, True) for each in call.arguments[: int(takes_device)]]
        given += [(call.keywords[key], is_torchs) for key in _KEYWORDS if key in call.keywords]
        if call.method == "cuda" and not given:
            self._note("default-device", "", call.node)
        for value, surely in given:
            if isinstance(value, Known):
                self._known(call, value, surely)
            elif not (isinstance(value, Outside) and value.name.startswith("torch.")):  # that is a dtype
                self.lost_one = True
                if takes_index and call.node.args and _LOCAL_RANK.fullmatch(ast.unparse(call.node.args[0])):
                    self._note("rank-device", "", call.node)

    def _known(self, call: Call, value: Known, surely: bool) -> None:
        for each in value.value if isinstance(value.value, list | tuple) else [value.value]:
            index = re.fullmatch(r"cuda:([0-9]{1,9})", f"cuda:{each}" if type(each) is int and surely else str(each))
            if index or each == "cuda":
                self._note("device" if index else "default-device", index[1] if index else "", call.node, value, surely)

    def _trainer(self, call: Call) -> None:
        keywords = call.keywords
        devices = keywords.get("devices", keywords.get("gpus"))
        hosts = keywords.get("num_nodes", None if "**" in keywords else Known(1))
        devices, hosts = (
            each if isinstance(each, Known) and "plugins" not in keywords else Known(None) for each in (devices, hosts)
        )
        listed = devices.value if isinstance(devices.value, list | tuple) else None
        number = (
            len(listed)
            if listed is not None
            else int(devices.value)
            if re.fullmatch("[0-9]{1,9}", str(devices.value))
            else 0
        )
        on_cpu = getattr(keywords.get("accelerator"), "value", "") == "cpu"
        named = replace(devices, origin=devices.origin or f"devices={devices.value}", flag="")
        for index in () if on_cpu else listed or range(max(0, number - 1), number):
            self._note("device", str(index), call.node, named, type(index) is int and "accelerator" in keywords)
        self._note(
            "trainer", f"{number} {hosts.value if type(hosts.value) is int else 0}", call.node, devices, hosts.certain
        )


def index_named_by(flag: str, text: str) -> str | None:
    """`--gpu 5`. `--gpu 1` may as well be a switch, or a count."""
    index = re.fullmatch(r"(?:cuda:)?([0-9]{1,2})", text)
    return index[1] if index and _FLAG.fullmatch(flag) and (text != "1" or flag not in ("--gpu", "--cuda")) else None
