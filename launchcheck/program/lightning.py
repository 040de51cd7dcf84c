"""The GPUs and hosts that Lightning's Trainer is asked for."""

import re
from dataclasses import replace
from typing import Any

from launchcheck.model.program import TrainerSize, UseKind
from launchcheck.program.calls import Call, RecordUse
from launchcheck.program.values import Container, Known, count_in, items_or_itself

TRAINER = re.compile(r"(pytorch_lightning|lightning)(\.\w+)*\.(Trainer|Fabric)")


def record_trainer(call: Call, record: RecordUse) -> None:
    devices, hosts = call.keywords.get("devices", call.keywords.get("gpus")), call.given("num_nodes", default=1)
    if "plugins" in call.keywords:  # a cluster environment may override both
        devices = hosts = None
    if isinstance(devices, Container) and devices.items is not None:
        ordinals = items_or_itself(devices)
        number, as_written = len(ordinals), str([getattr(each, "value", "…") for each in ordinals])
    else:
        number = count_in(devices)
        ordinals = [replace(devices, value=number - 1)] if isinstance(devices, Known) and number else []
        as_written = str(number)
    accelerator = getattr(call.keywords.get("accelerator"), "value", "")
    if accelerator != "cpu":
        _record_ordinals(ordinals, as_written, record, is_sure=accelerator in ("gpu", "cuda"))
    is_sure = all(each.certain for each in (devices, hosts) if isinstance(each, Known))
    may_have_changed = getattr(devices, "escaped", False)
    record(UseKind.TRAINER, "", certain=is_sure and not may_have_changed, trainer=TrainerSize(number, count_in(hosts)))


def _record_ordinals(ordinals: list[Any], as_written: str, record: RecordUse, is_sure: bool) -> None:
    for each in ordinals:
        if isinstance(each, Known) and type(each.value) is int:
            named = replace(each, origin=each.origin or f"devices={as_written}", flag="")
            record(UseKind.DEVICE, str(each.value), named, is_sure, is_trainers_device=not each.origin)
