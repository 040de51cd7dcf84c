"""The matmul and the copies of each rank, and --burn. The GPUs' speeds are the stand-in's; the CPU's are real."""

import os

import pytest

from tests.support.gpus import V100
from tests.support.needs import need

THREE = "torchrun --standalone --nproc_per_node 3 train.py"
TWO = THREE.replace("node 3", "node 2")
HOT = {"clock_mhz": 705, "top_clock_mhz": 1410, "power_mw": 180_000, "power_limit_mw": 400_000, "temperature": 88}


@pytest.fixture(autouse=True)
def quick_torch(job):
    job.with_torchs_group()


def purposes(result):
    return [trial["purpose"] for trial in result.report["evidence"]["trials"]]


def test_a_slow_card_is_timed_again_and_named_with_its_sensors(job):
    job.with_cuda([{}, {"tflops": 120, "clock_reasons": 0x20, **HOT}, {"tflops": 230}])
    result = job.check(THREE, CUDA_VISIBLE_DEVICES="2,0,1")
    found = result.only("slow-gpu", "warning")
    assert (found["ranks"], result.status, purposes(result)[-2:]) == ([2], 0, ["job", "speed"])
    assert found["message"].startswith("GPU 1 on ") and "at 48% of the usual speed" in found["message"]
    assert "Under load: 705 of 1410 MHz, 180 of 400 W, 88 °C, held back by heat." in found["message"]
    assert [round(each["tflops"]) for each in result.report["speeds"]] == [230, 250, 120]


def test_slow_copies(job):
    found = job.with_cuda([{"from_gpu_gbps": 6}, {}]).check(TWO).only("slow-gpu", "warning")
    assert found["ranks"] == [0] and "copies to the host at 25%" in found["message"] and "PCIe" in found["fix"]


def test_cards_of_another_model_are_no_measure(job):
    result = job.with_cuda([{}, V100 | {"tflops": 90}]).check(TWO, CUDA_DEVICE_ORDER="PCI_BUS_ID").passes()
    assert (result.statuses["speed"], purposes(result)[-1]) == ("skipped", "job")


def test_a_matmul_that_cannot_be_timed_stops_nothing(job):
    job.with_cuda(2).plant("""
        @instead_of("torch.mm")
        def no_room(*_, **__):
            raise RuntimeError("CUDA out of memory. Tried to allocate 32 MiB")
    """)
    assert "could not be timed (CUDA out of memory" in job.check(TWO).passes().detail("speed")


def test_nor_does_one_that_crashes(job):
    job.plant('instead_of("torch.mm")(lambda *_, **__: os.kill(os.getpid(), signal.SIGFPE))')
    done = job.run(f"--engine direct {TWO}")
    assert done.status == 0 and "warning[rank-crashed]" in done.stderr


def test_a_slow_rank_on_the_cpu_is_named_only_if_it_is_slow_twice(job, engine):
    job.plant("""
        @instead_of("torch.mm", on_rank=1)
        def slowly(real, *args, **options):
            if os.path.exists("slow"):
                time.sleep(0.01)
            return real(*args, **options)

        @instead_of("torch.distributed.init_process_group", on_rank=1)
        def recover(real, *args, **options):
            if os.path.exists("recovers"):
                os.unlink("slow")
            return real(*args, **options)
    """).write("slow", "")
    assert job.check(THREE).ran_on(engine).only("slow-gpu", "warning")["ranks"] == [1]
    job.write("recovers", "")
    assert purposes(job.check(THREE).passes())[-1] == "speed"


def test_a_healthy_burn(job):
    result = job.with_cuda(2).check(TWO, "--burn 1").passes()
    assert "1 s under load" in result.detail("burn") and "no new uncorrected ECC error" in result.detail("burn")


def test_what_only_a_burn_brings_out(job):
    need(os.geteuid() == 0 and os.path.exists("/dev/kmsg"), "root and /dev/kmsg, to stand in for the kernel's log")
    job.with_cuda([{}, {"flips_in_matmul": 90000}, {"ecc_under_load": 2}, {}, {"hot_from_matmul": 90000}]).plant("""
        calls = []

        @instead_of("torch.mm")
        def in_the_burn(real, *args, **options):
            if not calls and '"burn"' in open(os.environ["TMPDIR"] + "/config.json").read():
                gpu_torch._state.matmuls = 89990
                if rank() == 3:
                    with open("kmsg", "a") as log:
                        print(f"4,2,{int(time.monotonic() * 1e6)},-;NVRM: Xid (PCI:0000:4a:00): 74, NVLink", file=log)
            calls[:] = [1]
            return real(*args, **options)
    """).write("kmsg", "4,1,1,-;NVRM: Xid (PCI:0000:1a:00): 13, long ago\n")
    own_log = ["unshare", "--mount", "sh", "-c", 'mount --bind kmsg /dev/kmsg && exec "$@"', "sh"]
    result = job.run(f"check --json --engine direct --burn 2 -- {THREE.replace('node 3', 'node 5')}", before=own_log)
    assert sorted((each["ranks"], each["code"], each["check"]) for each in result.findings) == [
        ([1], "kernel-wrong", "burn"),
        ([2], "gpu-hardware-fault", "burn"),
        ([3], "gpu-hardware-fault", "burn"),
        ([4], "slow-gpu", "burn"),
    ]
    assert "2 uncorrected ECC errors" in result.stdout and "Xid 74" in result.stdout and result.status == 1
