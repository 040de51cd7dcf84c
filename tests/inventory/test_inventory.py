import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launchcheck.inventory.nvidia_smi import read_xml
from launchcheck.model.errors import InputError
from launchcheck.rules.devices.health import node_findings
from launchcheck.rules.severity import severity
from tests.support.gpus import smi_xml, uuid

FOUR = "horovodrun -np 4 python train.py"


def test_before_the_queue(job):
    job.using("horovod-gloo").write("four-gpus.xml", smi_xml(4))
    stopped = job.check(FOUR, "--inventory four-gpus.xml", CUDA_VISIBLE_DEVICES="0,2")
    assert stopped.only("device-ordinal-out-of-range")["fix"].startswith("horovodrun -np 2 python train.py\n")
    assert job.check(FOUR.replace("4", "2"), "--inventory four-gpus.xml", CUDA_VISIBLE_DEVICES="0,2").status == 0


def test_a_missing_program_is_a_warning(job):
    job.write("four-gpus.xml", smi_xml(4))
    result = job.check("absent/torchrun absent.py", "--inventory four-gpus.xml")
    assert (result.report["verdict"], {finding["code"] for finding in result.findings}) == (
        "warn",
        {"program-not-found"},
    )


def test_a_snapshot_stands_for_every_host(job):
    assert job.with_gpus([{}, {"remap_failed": 1}]).run("snapshot --output host.json").status == 1
    del job.env["LD_LIBRARY_PATH"]
    report = job.plan("horovodrun -np 3 -H a:1,b:2 python train.py", "--inventory host.json").report
    assert [(node["host"], node["gpus"][1]["uuid"]) for node in report["nodes"]] == [("a", uuid(1)), ("b", uuid(1))]
    assert [(each["ranks"], each["hosts"]) for each in report["findings"] if each["severity"] == "error"] == [
        ([2], ["b"])
    ]


def test_a_snapshot_of_several_hosts_is_matched_by_name(job):
    nodes = [{"host": name, "gpus": [{"index": index} for index in range(gpus)]} for name, gpus in (("a", 2), ("b", 1))]
    job.write("hosts.json", json.dumps({"schema": 1, "nodes": nodes}))
    assert job.plan("horovodrun -np 4 -H a:2,b:2 python train.py", "--inventory hosts.json").only(
        "device-ordinal-out-of-range"
    )["hosts"] == ["b"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_xml_as_people_save_it(job, encoding):
    (job.folder / "gpus.XML").write_bytes(
        f"$ nvidia-smi -q -x\n\n{smi_xml(2)}$ ".replace("\n", "\r\n").encode(encoding)
    )
    assert len(job.plan("python train.py", "--inventory gpus.XML").passes().report["nodes"][0]["gpus"]) == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (smi_xml(2)[:400], "cut short"),
        ("", "neither"),
        ("NVIDIA-SMI has failed", "neither"),
        ('<!DOCTYPE a [<!ENTITY x "y">]><nvidia_smi_log>&x;</nvidia_smi_log>', "undefined entity"),
        ('{"schema": 9, "nodes": []}', "schema 9"),
        ('{"schema": 1, "nodes": [{"host": 3}]}', "nodes[0].host"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused(job, text, words):
    job.write("bad", text)
    result = job.plan("python train.py", "--inventory bad")
    assert (result.status, words in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("inside", "severities"),
    [
        ("<ecc_errors><volatile><double_bit><total>1</total></double_bit></volatile></ecc_errors>", ["warning"]),
        (
            "<ecc_errors><volatile><sram_uncorrectable_parity>1</sram_uncorrectable_parity></volatile></ecc_errors>",
            ["warning"],
        ),
        ("<ecc_errors><aggregate><dram_uncorrectable>7</dram_uncorrectable></aggregate></ecc_errors>", []),
        ("<remapped_rows><remapped_row_failure>Yes</remapped_row_failure></remapped_rows>", ["error"]),
        ("<retired_pages><pending_blacklist>Yes</pending_blacklist></retired_pages>", ["warning"]),
        (
            "<clocks_throttle_reasons><clocks_throttle_reason_hw_slowdown>Active</clocks_throttle_reason_hw_slowdown></clocks_throttle_reasons>",
            ["warning"],
        ),
        (
            "<clocks_event_reasons><clocks_event_reason_gpu_idle>Active</clocks_event_reason_gpu_idle></clocks_event_reasons>",
            [],
        ),
        ("<fabric><state>In Progress</state></fabric>", ["warning"]),
        ("<fan_speed>GPU is lost</fan_speed>", ["error"]),
        ("<compute_mode>Prohibited</compute_mode>", ["error"]),
    ],
)
def test_health_in_each_generations_words(inside, severities):
    assert [severity(found) for found in node_findings(read_xml(smi_xml(1, inside=inside), "f", "h"))] == severities


@given(st.integers(0, 600), st.integers(0, 40), st.text(max_size=5))
def test_damaged_xml_is_read_or_refused(start, length, filler):
    text = smi_xml(2)
    try:
        assert len(read_xml(text[:start] + filler + text[start + length :], "f", "h").gpus) <= 2
    except InputError as error:
        assert str(error).startswith("f is ")
