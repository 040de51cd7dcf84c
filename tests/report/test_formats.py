"""Each format, read back by something that really reads it."""

import json
from dataclasses import replace

import jsonschema
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from launchcheck.report.formats import format_for
from tests.support.faulty_cluster import isolated, many_hosts
from tests.support.needs import ROOT, need_program

EVIL = (
    '</pre><script>document.title="ran"</script><img src=//x onerror=alert(1)> ``` | [a](http://x) @all \\"\x1b[2J\nz'
)


@pytest.fixture
def report():
    """Three hosts, of which the second is slow and has a name that means something in every format."""
    start = many_hosts(3, gpus=1, level="full")
    ranks = [replace(rank, host=EVIL) if rank.host == "node2" else rank for rank in start.plan.ranks]
    nodes = [replace(node, host=EVIL) if node.host == "node2" else node for node in start.nodes]
    plan = replace(
        start.plan,
        ranks=tuple(ranks),
        argv=(*start.plan.argv, EVIL),
        env={"NCCL_DEBUG": EVIL},
        host_env={host: {"NCCL_DEBUG": EVIL} for host in (EVIL, "node3")},
    )
    found, _ = isolated(replace(start, plan=plan, nodes=tuple(nodes)), lambda hosts, _: 1.0 if EVIL in hosts else 10.0)
    first = found.bandwidth[0]
    return replace(
        found, bandwidth=(replace(first, bytes=8, busbw_gbps=0.001), replace(first, bytes=2**20, busbw_gbps=0.6), first)
    )


def test_the_page_in_a_browser(job, report):
    path = job.write("report.html", format_for("x.html")(report))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=need_program("chromium"), args=["--disable-background-networking"]
        )
        page, requests, complaints = browser.new_page(viewport={"width": 420, "height": 800}), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(path.as_uri())
        assert (requests, complaints, page.locator("script, img").count()) == ([path.as_uri()], [], 0)
        assert page.title().startswith("launchcheck: Check passed with warnings")
        assert page.locator("article h3").inner_text().startswith("warning[slow-host]: every pair with </pre><script>")
        assert page.locator("#ranks .rank").all_inner_texts() == [f"rank {rank} → GPU 0" for rank in range(3)]
        heights = [circle.bounding_box()["y"] for circle in page.locator("#bandwidth circle").all()]
        assert len(heights) == 3 and heights == sorted(heights, reverse=True)
        slow, fast = (page.locator("#pairs td", has_text=text).first for text in ("1", "10"))
        colour = "cell => getComputedStyle(cell).backgroundColor"
        assert (slow.inner_text(), fast.inner_text()) == ("1", "10") and slow.evaluate(colour) != fast.evaluate(colour)
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        browser.close()


def test_markdown_keeps_text_as_text(report):
    tokens = MarkdownIt("commonmark").enable("table").parse(format_for("x.md")(report))
    kinds = {each.type for token in tokens for each in (token, *(token.children or ()))}
    assert {"fence", "table_open"} <= kinds and not kinds & {"html_block", "html_inline", "link_open", "image"}
    assert not any("@all" in each.content for token in tokens for each in token.children or () if each.type == "text")
    assert any(token.type == "fence" and "warning[slow-host]" in token.content for token in tokens)


def test_prometheus(report):
    samples = [
        sample for family in text_string_to_metric_families(format_for("x.prom")(report)) for sample in family.samples
    ]
    values = {(sample.name[12:], *sample.labels.values()): sample.value for sample in samples}
    assert len(values) == len(samples)
    assert (
        values["verdict", "warn"],
        values["verdict", "pass"],
        values["pair_busbw_bytes_per_second", "node1", "node3"],
    ) == (1, 0, 1e10)
    assert values["findings", "slow-host", "warning", EVIL.replace("\x1b", "\\x1b")] == 1


def test_the_terminal_is_not_driven(report):
    assert "\x1b" not in format_for("x.txt")(report)


def test_reports_follow_the_published_schema(job, report):
    schema = json.loads(job.run("schema").stdout)
    job.write("log", "CUDA error: invalid device ordinal")
    stored = [json.loads(path.read_text()) for path in (ROOT / "tests/stored").glob("report-*.json")]
    for document in (
        report.to_dict(),
        job.plan("torchrun train.py").report,
        job.run("explain --json log").report,
        *stored,
    ):
        jsonschema.validate(document, schema)
    assert set(report.to_dict()) == set(schema["properties"])
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(report.to_dict() | {"verdict": "fine"}, schema)


@pytest.mark.parametrize("name", ["r.json", "r.HTML", "r.md", "r.prom"])
def test_no_secret_is_saved(job, name):
    job.with_gpus(1).write("train.py", "import os, torch\nopen(os.environ['HF_TOKEN'])")
    command = "env DB_PASSWORD=k9 mpirun -np 2 -x WANDB_API_KEY=0123456789abcdef python train.py --api-key zq1 --token=zq2 hub.secret=zq3 --url https://me:hunter22@host/x"
    job.run(
        f"plan --output {name} -- {command}", HF_TOKEN="hf_abcdefgh", NCCL_AUTH_TOKEN="zq4", UNRELATED="my-own-business"
    )
    text = (job.folder / name).read_text()
    assert (
        "mpirun" in text
        and [
            each
            for each in ("=k9", '"k9', "0123456789abcdef", "zq", "hunter22", "hf_abcdefgh", "my-own-business")
            if each in text
        ]
        == []
    )
