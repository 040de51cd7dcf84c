"""Saved reports and logs, judged again with no process started. Each must give the JSON and the text that lie beside it."""

import json
from pathlib import Path

import pytest

from launchcheck.catalog.codes import CODES
from launchcheck.report.formats import as_json
from launchcheck.report.text import render
from launchcheck.rules.judge import judge
from launchcheck.store.saved import load_evidence
from launchcheck.workflows.explain import explain_logs

HERE = Path(__file__).parent
REPORTS, LOGS = sorted(HERE.glob("launches/*.json")), sorted(HERE.glob("logs/*.log"))


def conclusions(text):
    """The evidence is the input, and gains a field whenever the model does."""
    return {key: value for key, value in json.loads(text).items() if key not in ("evidence", "version")}


@pytest.fixture
def compare(request):
    def compare(report, path):
        as_saved, as_text = path.with_suffix(".json"), path.with_suffix(".txt")
        if request.config.option.update_golden:
            if not as_saved.exists() or conclusions(as_json(report)) != conclusions(as_saved.read_text()):
                as_saved.write_text(as_json(report))
            as_text.write_text(render(report))
        assert render(report) == as_text.read_text()
        assert conclusions(as_json(report)) == conclusions(as_saved.read_text())

    return compare


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)
def test_a_launch(compare, path):
    compare(judge(load_evidence(str(path))), path)


@pytest.mark.parametrize("path", LOGS, ids=lambda path: path.stem)
def test_a_log(compare, monkeypatch, path):
    monkeypatch.chdir(path.parent)
    compare(explain_logs([path.name], (), (), {}), path)


def test_every_code_is_among_them():
    found = {each["code"] for path in HERE.glob("*/*.json") for each in json.loads(path.read_text())["findings"]}
    assert found == set(CODES)
