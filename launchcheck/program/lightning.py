"""The GPUs and hosts that Lightning's Trainer is asked for."""

import re
from dataclasses import replace
from typing import Any

from launchcheck.model.program import Program, TrainerSize, Use, UseKind, Workers
from launchcheck.program.calls import Call, RecordUse
from launchcheck.program.values import Container, Known, count_in, items_or_itself

TRAINER = re.compile(r"(pytorch_lightning|lightning)(\.\w+)*\.(Trainer|Fabric)")
_PACKAGES = ("lightning", "pytorch_lightning")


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


def names_a_cluster_environment(call: Call) -> bool:
    """As a strategy can, in the place of Slurm's."""
    is_lightnings = call.name.partition(".")[0] in (*_PACKAGES, "lightning_fabric")
    return "cluster_environment" in call.keywords or (is_lightnings and call.name.endswith("Environment"))


def with_trainers_settings(program: Program, has_peers: bool) -> Program:
    """For a Trainer that takes its sizes from trainer.devices and trainer.num_nodes, as under Hydra and LightningCLI."""
    devices = program.setting("trainer.devices", "trainer.gpus")
    seen = next((use for use in program.uses if use.kind == UseKind.TRAINER), None)
    if devices is None or not program.imports_any(_PACKAGES) or (seen and seen.trainer and seen.trainer.devices):
        return program
    accelerator, place = program.setting("trainer.accelerator"), seen.place if seen else str(devices)
    listed = re.findall("[0-9]{1,4}", devices.value) if re.search(r"[\[,]", devices.value) else []
    number = len(listed) or max(0, program.number(devices.name) or 0)
    if not number and devices.value not in ("auto", "-1"):
        return program
    size = TrainerSize(number, program.number("trainer.num_nodes") or 0)
    uses = [
        Use(UseKind.TRAINER, "", place, False, str(devices), trainer=size),
        *(each for each in program.uses if each is not seen),
    ]
    if number and not (accelerator and accelerator.value == "cpu"):
        last = max(map(int, listed), default=number - 1)
        uses.append(
            Use(UseKind.DEVICE, str(last), place, False, str(devices), devices.template, is_trainers_device=True)
        )
    workers = program.workers
    if not has_peers and (workers is None or TRAINER.fullmatch(workers.call)):
        workers = None if number == 1 else Workers("Lightning", place, one_a_gpu=True, most=number or None)
    return replace(program, uses=tuple(uses), workers=workers)


def _record_ordinals(ordinals: list[Any], as_written: str, record: RecordUse, is_sure: bool) -> None:
    for each in ordinals:
        if isinstance(each, Known) and type(each.value) is int:
            named = replace(each, origin=each.origin or f"devices={as_written}", flag="")
            record(UseKind.DEVICE, str(each.value), named, is_sure, is_trainers_device=not each.origin)
