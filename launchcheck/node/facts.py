"""Reads this host."""

import contextlib
import glob
import json
import os
import re
import socket
import subprocess
from typing import Any, Dict, List, Mapping

from launchcheck.model.codec import decode, encode
from launchcheck.model.node import NodeFacts
from launchcheck.node.fabrics import fabric_ports
from launchcheck.node.files import read_text
from launchcheck.node.interfaces import read_interfaces
from launchcheck.node.kernel_log import recent_xids
from launchcheck.node.memory import read_memory
from launchcheck.node.network import own_names
from launchcheck.node.processes import own_python

_NVIDIA = "0x10de"
_LONGEST_NVML_S = 10.0


def nvml_share_s(timeout_s: float) -> float:
    """Of a whole check's time."""
    return min(_LONGEST_NVML_S, timeout_s / 4)


def read_facts(env: Mapping[str, str], nvml_s: float) -> NodeFacts:
    """`env` is the job's: it decides which NVML library is found."""
    cpu = dict(
        re.findall(r"^(model name|flags)\s*: (.*)$", read_text("/proc/cpuinfo").partition("\n\n")[0], re.MULTILINE)
    )
    cpus = os.sched_getaffinity(0)
    cores = {read_text(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus}
    version = re.search(r"\s(\d+\.\d+[\d.]*)\s", read_text("/proc/driver/nvidia/version"))
    facts = {
        "host": socket.gethostname(),
        "names": list(own_names()),
        "driver": version and version.group(1),
        "nvidia_pci_devices": _display_vendors().count(_NVIDIA),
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
    }
    facts.update(_ask_nvml(env, nvml_s))
    return decode(NodeFacts, dict(facts, xids=encode(recent_xids()) if facts.get("gpus") else None))


def _display_vendors() -> List[str]:
    devices = glob.glob("/sys/bus/pci/devices/*")
    return [read_text(path + "/vendor") for path in devices if read_text(path + "/class").startswith("0x03")]


def _ask_nvml(env: Mapping[str, str], timeout_s: float) -> Dict[str, Any]:
    """In a process of its own, because NVML can hang or crash on a sick GPU."""
    try:
        reader = subprocess.Popen(
            [*own_python("launchcheck.node.nvml"), str(timeout_s)],
            env=dict(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
    except OSError as error:
        return {"nvml_error": f"cannot start a process: {error}"}
    try:
        return dict(json.loads(reader.communicate(timeout=timeout_s * 1.2 + 0.2)[0].splitlines()[-1]))
    except subprocess.TimeoutExpired:
        return {
            "nvml_error": "timeout" if read_text(f"/proc/{reader.pid}/maps").count("libnvidia-ml") else "slow-start"
        }
    except (ValueError, IndexError):
        return {"nvml_error": "it crashed"}
    finally:
        reader.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in the driver, where no signal reaches
            reader.communicate(timeout=min(1, timeout_s / 10))
