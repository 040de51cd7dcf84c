import os
import subprocess
import sys

import pytest

from launchcheck.analysis.node_gpus import NodeRequest
from launchcheck.model.node import Xid
from launchcheck.rules.devices.drain import node_faults
from tests.support.evidence import node
from tests.support.gpus import uuid
from tests.support.needs import need

LOST = {"nvmlDeviceGetMemoryInfo": 15}


def prolog(job, gpus="0,1", options="", **env):
    """In a prolog's bare environment. The job's folder stands for /etc/slurm, and has what stands for /run and /sys."""
    job.env = {name: value for name, value in job.env.items() if name in ("STANDIN_SCENARIO", "LD_LIBRARY_PATH")}
    slurm = {} if gpus is None else {"SLURM_JOB_ID": "7"} | ({"SLURM_JOB_GPUS": gpus} if gpus else {})
    places = {"SLURM_CONF": str(job.folder / "slurm.conf"), "XDG_RUNTIME_DIR": str(job.folder / "run")}
    (job.folder / "run").mkdir(exist_ok=True)
    mounts = "mount --bind run /run; [ ! -d bus ] || { mount --bind bus /sys/bus; mount --bind driver /proc/driver; }"
    before = (
        ["/usr/bin/unshare", "--mount", "/bin/sh", "-ec", f'{mounts}; exec "$@"', "sh"] if os.geteuid() == 0 else []
    )
    result = job.run(f"prolog {options}", before, SLURMD_NODENAME="gpu7", **slurm, **places, **env)
    assert result.stderr.count("\n") == 1 and result.stderr.startswith("launchcheck: gpu7"), result.stderr
    return result


def on_the_bus(job, *drivers, hidden=(), models=()):
    """A card for each driver, at the addresses of the stand-in's GPUs."""
    need(os.geteuid() == 0, "root, to mount over /sys")
    for index, driver in enumerate(drivers):
        address = f"0000:{0x1A + 0x10 * index:02x}:00.0"
        files = {"class": "0x030200", "vendor": "0x10de", "device": models[index] if models else "0x20b0"}
        folder = [job.write(f"bus/pci/devices/{address}/{name}", text) for name, text in files.items()][0].parent
        (job.folder / "driver").mkdir(exist_ok=True)
        if driver:
            (folder / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")
        if driver == "nvidia" and index not in hidden:
            job.write(f"driver/nvidia/gpus/{address}/information", "")
    return job


@pytest.mark.parametrize(
    ("cards", "host", "said"),
    [
        ([{}], {}, "GPU 1 is allocated, and the driver shows 1 GPU"),
        ([{}, LOST], {}, "GPU 1 has fallen off the bus (0000:2a:00.0)"),
        ([{}, {"every_call": 999}], {}, "GPU 1 is lost to the driver"),
        ([{}, {"nvmlDeviceGetMemoryInfo": 999}], {}, "GPU 1 is lost to the driver"),
        ([{}, {"nvmlDeviceGetMemoryInfo": 8}], {}, "GPU 1 has too little power"),
        ([{}, {"nvmlDeviceGetMemoryInfo": 16}], {}, "GPU 1 needs reset"),
        ([{}, {"nvmlDeviceGetMemoryInfo": 3, "remap_failed": 1}], {}, "GPU 1 remap failed"),
        ([{}, {"every_call": 8}], {}, "GPU 1 has too little power"),
        ([{}, {"every_call": 11}], {}, "GPU 1 gets no interrupts"),
        ([{}, {"every_call": 16}], {}, "GPU 1 needs reset"),
        ([{}, {"recovery": 2}], {}, "GPU 1 needs reboot"),
        ([{}, {"recovery": 4}], {}, "GPU 1 needs drain and reset"),
        ([{}, {"recovery": 6}], {}, "GPU 1 needs bus reset"),
        ([{}, {"recovery": 7}], {}, "GPU 1 needs system reboot"),
        ([{}, {"remap_failed": 1}], {}, "GPU 1 remap failed"),
        (2, {"nvmlInitWithFlags": 999}, "fails to start"),
        ([{"ecc": 1}, {}], {}, "nvidia-smi --gpu-reset -i 0"),
        (2, {"nvmlInitWithFlags": 9}, "not loaded"),
        (2, {"nvmlInitWithFlags": 18}, "do not match"),
    ],
)
def test_node_faults(job, cards, host, said):
    result = prolog(job.with_gpus(cards, **host))
    assert (result.status, said in result.stderr) == (69, True), result.stderr


@pytest.mark.parametrize(
    ("cards", "host", "gpus"),
    [
        (2, {}, "0,1"),
        (2, {}, None),
        ([{"held_mib": 40000, "compute_mode": 2}, {"ecc": 0, "clock_reasons": 0x48}], {}, "0,1"),
        ([{}, LOST], {}, "0"),
        ([LOST], {}, ""),
        ([{"recovery": 3, "remap_pending": 1}, {"recovery": 5}], {}, "0,1"),
        (2, {"nvmlInitWithFlags": 4}, "0,1"),
        (0, {"nvmlInitWithFlags": 9}, None),
    ],
)
def test_what_is_no_reason_to_drain(job, cards, host, gpus):
    assert prolog(job.with_gpus(cards, **host), gpus).status == 0


def test_a_driver_that_is_slow_to_attach_is_waited_for(job):
    assert ": ok: 2 GPUs" in prolog(job.with_gpus(2, nvmlInitWithFlags="slow")).stderr


@pytest.mark.parametrize(
    ("cards", "host", "part"),
    [(2, {"nvmlInitWithFlags": "hang"}, "the NVIDIA driver"), ([{}, {"nvmlDeviceGetMemoryInfo": "hang"}], {}, "GPU 1")],
)
def test_silence_counts_only_when_it_recurs(job, cards, host, part):
    def hung():
        return prolog(job.with_gpus(cards, **host), options="--timeout 5")

    first = hung()
    assert (first.status, "may only be slow" in first.stderr) == (0, True), first.stderr
    assert f"no answer from {part}, and the check before" in hung().stderr
    assert (prolog(job.with_gpus(2)).status, hung().status, hung().status) == (0, 0, 69)


@pytest.mark.parametrize(("number", "age_s", "drains"), [(119, 20, True), (31, 20, False), (119, 9000, False)])
def test_or_when_the_kernel_has_logged_a_fault(number, age_s, drains):
    silent = node(nvml_error="timeout", xids=(Xid(number, "0000:1a:00.0", age_s),))
    assert bool(list(node_faults(silent, NodeRequest()))) == drains


@pytest.mark.parametrize(
    ("drivers", "bus", "host", "options", "status"),
    [
        (["nvidia", "nvidia"], {}, {}, "", 69),
        (["nvidia", None], {}, {}, "", 69),
        (["nvidia"], {}, {}, "", 0),
        (["nvidia", "vfio-pci"], {}, {}, "", 0),
        (["nvidia", None], {"models": ["0x20b0", "0x128b"]}, {}, "", 0),
        (["nvidia", "nvidia"], {"hidden": [1]}, {}, "", 0),
        (["nvidia", "nvidia"], {}, {"excluded_bus": 0x2A}, "", 0),
        (["nvidia", "nvidia"], {}, {}, "--exclude-gpu 00000000:2A:00.0", 0),
        (["nouveau"], {}, {"nvmlInitWithFlags": 9}, "", 0),
        (["vfio-pci"], {}, {"nvmlInitWithFlags": 9}, "", 0),
        ([None], {}, {"nvmlInitWithFlags": 9}, "", 69),
    ],
)
def test_a_card_that_the_bus_has_and_nvml_has_not(job, drivers, bus, host, options, status):
    result = prolog(on_the_bus(job.with_gpus(1, **host), *drivers, **bus), None, options)
    assert result.status == status, result.stderr


@pytest.mark.parametrize(
    ("excluded", "status"),
    [
        ("1", 0),
        ("gpu7/1", 0),
        ("0000:2a:00.0 --exclude-gpu 5", 0),
        ("gpu8/1", 69),
        ("2a:00.0", 0),
        ("gpu[1-9]/1", 0),
        ("gpu[1-6]/1", 69),
        ("0", 69),
        (uuid(0), 69),
    ],
)
def test_a_gpu_that_the_site_has_set_aside(job, excluded, status):
    on_the_bus(job.with_gpus([{}, {"every_call": 999}]), "nvidia", "nvidia")
    assert prolog(job, None, f"--exclude-gpu {excluded}").status == status


@pytest.mark.parametrize(
    ("gres", "gpus", "status"),
    [
        ("Name=gpu File=/dev/nvidia[0,2]", "0,1", 0),
        ("Name=gpu File=/dev/nvidia[0,2]", None, 0),
        ("Name=gpu File=/dev/nvidia[0-2]", "0,2", 0),
        ("Name=gpu File=/dev/nvidia[1-2]", "0", 69),
        ("Name=gpu File=/dev/nvidia[0,2-3]", None, 69),
        ("\ufeff# ours\r\n\r\nNODENAME=gpu[1-9] name=GPU \\\r\n file=/dev/nvidia0,/dev/nvidia2 # not 1\r\n", "1", 0),
        ("NodeName=gpu8 Name=gpu File=/dev/nvidia[0-2]", None, 0),
        ("AutoDetect=nvml\nName=gpu File=/dev/nvidia[0,2]", "1", 0),
        ("AutoDetect=nvml", "0", 69),
        ("AutoDetect=nvml", "1", 0),
        ("NodeName=gpu7 AutoDetect=nvml\nAutoDetect=off", None, 69),
        ("Name=gpu File=/dev/nvidia[0-99999999999]", "1", 0),
    ],
)
def test_slurms_numbers_are_positions_in_gres_conf(job, gres, gpus, status):
    """The bad GPU is the driver's first, and its device file is /dev/nvidia1."""
    job.with_gpus([{"minor": 1, "remap_failed": 1}, {"minor": 0}, {}])
    (job.folder / "gres.conf").write_text(gres)
    result = prolog(job, gpus)
    assert (result.status, "bug" in result.stderr) == (status, False), result.stderr


def test_fewer_gpus_than_the_inventory(job):
    job.with_gpus(3).run("snapshot --output node.json")
    assert prolog(job, None, "--inventory node.json").status == 0
    result = prolog(job.with_gpus(2), "0", "--inventory node.json")
    assert (result.status, "the inventory has 3, and the driver shows 2 GPUs" in result.stderr) == (69, True)
    job.with_gpus([{}, {"bus": 0x3A, "uuid": uuid(2)}])
    assert prolog(job, None, "--inventory node.json --exclude-gpu 1").status == 0
    assert job.run("prolog --inventory absent.json").status == 2


def test_it_says_which_options_have_no_effect(job):
    job.with_gpus(2).write("prolog.toml", "min-busbw = 100\ntimeout = 30")
    line = prolog(job, options="--level quick --config prolog.toml").stderr
    assert line.endswith("(--level and --min-busbw: no effect on prolog)\n")


def test_a_node_with_no_nvidia_library(job):
    need(not os.path.exists("/proc/driver/nvidia"), "a host with no GPU")
    assert (prolog(job).status, prolog(job, None).status) == (0, 0)


def test_a_health_check_and_uuids(job):
    job.with_gpus([{}, {"ecc": 1}])
    assert prolog(job, None).status == 69
    assert [prolog(job, "0", CUDA_VISIBLE_DEVICES=uuid(index)).status for index in (0, 1, 2)] == [0, 69, 69]


def test_warn_only_and_ignore_keep_the_line(job):
    for option in ("--warn-only", "--ignore gpu-hardware-fault"):
        result = prolog(job.with_gpus([{}, LOST]), options=option + " --json")
        assert (result.status, "off the bus" in result.stderr, result.report["findings"][0]["hosts"]) == (
            0,
            True,
            ["gpu7"],
        )


def test_root_reads_nothing_of_the_users(job):
    need(os.geteuid() == 0, "root")
    job.with_gpus([{}, LOST]).write("launchcheck.toml", "warn-only = true")
    job.write("home/.config/launchcheck/config.toml", "warn-only = true")
    job.write("pynvml.py", "open('ran', 'w')")
    own = {"HOME": str(job.folder / "home"), "LAUNCHCHECK_WARN_ONLY": "1", "LAUNCHCHECK_CONFIG": "launchcheck.toml"}
    assert prolog(job, **own, SLURM_JOB_WORK_DIR=str(job.folder), PYTHONPATH=str(job.folder)).status == 69
    assert not (job.folder / "ran").exists()


def test_it_imports_no_engine(job):
    code = "import sys; from launchcheck.cli.main import run; run(['prolog']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], env=job.with_gpus(1).env, text=True).split()
    assert "launchcheck.agent.host.facts" in modules and not {"torch", "ray", "rich", "launchcheck.engines"} & set(
        modules
    )


def test_a_file_for_prometheus(job):
    assert prolog(job.with_gpus([LOST]), None, "--output node.prom").status == 69
    assert 'launchcheck_verdict{verdict="fail"} 1' in (job.folder / "node.prom").read_text()


@pytest.mark.parametrize("status", [3, 4])
def test_a_gpu_with_no_figure_for_its_memory(job, status):
    """As a DGX Spark has none. A second silence would drain."""
    job.with_gpus([{"nvmlDeviceGetMemoryInfo": status}])
    assert job.plan("torchrun train.py").report["placements"][0]["index"] == 0
    assert [": ok: 1 GPU" in prolog(job, "0").stderr for _ in range(2)] == [True, True]


@pytest.mark.parametrize(
    ("excluded", "status"), [("gpu7/0000:2a:00.0", 0), ("/dev/nvidia1", 0), ("gpu7//dev/nvidia1", 0), ("0", 69)]
)
def test_a_gpu_that_was_set_aside_may_vanish(job, excluded, status):
    job.with_gpus(1).write("gres.conf", "Name=gpu File=/dev/nvidia[0-1]")
    assert prolog(job, None, f"--exclude-gpu {excluded}").status == status


def test_the_line_tells_what_did_not_count(job):
    said = prolog(job.with_gpus([{}, LOST]), None, "--exclude-gpu 1 --exclude-gpu second").stderr
    assert "ok: 1 GPU" in said and "a fault of GPU 1" in said and "--exclude-gpu second: no effect" in said


def test_a_one_host_inventory_is_not_for_a_node_with_a_display_card(job):
    job.with_gpus(2).run("snapshot --output node.json")
    snapshot = job.folder / "node.json"
    snapshot.write_text(snapshot.read_text().replace(os.uname().nodename, "gpu1"))
    job.env = {}
    assert prolog(on_the_bus(job, "nouveau"), None, "--inventory node.json").status == 0
    job.write("gres.conf", "NodeName=gpu1 Name=gpu File=/dev/nvidia[0-1]")
    assert prolog(job.with_gpus(1), None, "--inventory node.json").status == 0
