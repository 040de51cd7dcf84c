"""Reads this host."""

import os
import re
import socket
from typing import Mapping

from launchcheck.agent.host.fabrics import fabric_ports
from launchcheck.agent.host.files import read_text
from launchcheck.agent.host.interfaces import read_interfaces
from launchcheck.agent.host.kernel_log import recent_xids
from launchcheck.agent.host.memory import read_memory
from launchcheck.agent.host.nccl_files import read_nccl_files
from launchcheck.agent.host.network import own_names
from launchcheck.agent.host.nvml_reading import NvmlReading
from launchcheck.agent.host.pci import pci_gpus
from launchcheck.model.codec import decode, encode
from launchcheck.model.node import NodeFacts, NvmlError


def read_facts(env: Mapping[str, str], nvml: NvmlReading) -> NodeFacts:
    cpu = dict(
        re.findall(r"^(model name|flags)\s*: (.*)$", read_text("/proc/cpuinfo").partition("\n\n")[0], re.MULTILINE)
    )
    cpus = os.sched_getaffinity(0)
    cores = {read_text(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus}
    version = re.search(r"\s(\d+\.\d+[\d.]*)\s", read_text("/proc/driver/nvidia/version"))
    cards = pci_gpus()
    facts = {
        "host": socket.gethostname(),
        "names": list(own_names()),
        "driver": version and version.group(1),
        "nvidia_pci_devices": len(cards),
        "pci_gpus": encode(cards),
        "other_gpus": "AMD" if os.path.exists("/dev/kfd") else None,
        "cpus": len(cpus),
        "cores": len(cores),
        "cpu_model": cpu.get("model name"),
        "cpu_flags": [
            flag for flag in cpu.get("flags", "").split() if flag.startswith(("sse", "avx", "fma", "amx", "bmi"))
        ],
        "fabrics": encode(fabric_ports()),
        "memory": encode(read_memory()),
        "interfaces": encode(read_interfaces()),
        "nccl_files": read_nccl_files(env),
    }
    facts.update(nvml.answer())
    has_a_driver = facts.get("gpus") or facts.get("nvml_error") == NvmlError.TIMEOUT
    return decode(NodeFacts, dict(facts, xids=encode(recent_xids()) if has_a_driver else None))
