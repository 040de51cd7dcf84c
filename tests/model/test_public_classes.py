import copy
import dataclasses
import pickle

import pytest

import launchcheck
from launchcheck import Check, Finding


def test_the_public_classes_are_frozen_dataclasses():
    check = Check("memory", "pass", detail="fits")
    assert dataclasses.asdict(check) == {"name": "memory", "status": "pass", "detail": "fits", "unfinished": False}
    assert dataclasses.replace(check, status="fail") == Check("memory", "fail", "fits") != check
    assert [field.name for field in dataclasses.fields(Finding)][:2] == ["code", "severity"]
    assert {check, pickle.loads(pickle.dumps(check)), copy.deepcopy(check)} == {check}
    assert repr(check) == "Check(name='memory', status='pass', detail='fits', unfinished=False)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        check.name = "other"


def test_the_api_gives_plain_strings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = launchcheck.check(["no-such-launcher", "x"], level="static", device="cpu")
    words = [report.verdict, report.device, report.to_dict()["verdict"], report.evidence.request.level]
    words += [each.status for each in report.checks]
    words += [word for each in report.findings for word in (each.severity, each.basis)]
    assert report.checks and report.findings and set(map(type, words)) == {str}
