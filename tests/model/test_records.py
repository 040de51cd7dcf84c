import copy
import dataclasses
import pickle

import pytest

from launchcheck import Check, Finding
from launchcheck.model.plan import Plan, Rank
from launchcheck.model.records import replace


def test_the_public_classes_are_dataclasses_still():
    check = Check("memory", "pass", detail="fits")
    assert dataclasses.asdict(check) == {"name": "memory", "status": "pass", "detail": "fits", "unfinished": False}
    assert dataclasses.replace(check, status="fail") == Check("memory", "fail", "fits") != check
    assert [field.name for field in dataclasses.fields(Finding)][:2] == ["code", "severity"]
    assert {check, pickle.loads(pickle.dumps(check)), copy.deepcopy(check)} == {check}
    assert repr(check) == "Check(name='memory', status='pass', detail='fits', unfinished=False)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        check.name = "other"


@pytest.mark.parametrize(
    "make",
    [
        lambda: Check("a"),
        lambda: Check("a", "b", "c", True, 5),
        lambda: Check("a", "b", other=1),
        lambda: replace(Rank(0, 0, "a"), other=1),
    ],
)
def test_wrong_fields_are_refused(make):
    with pytest.raises(TypeError):
        make()


def test_what_is_cached_does_not_outlive_a_change():
    plan = Plan(("x",), ranks=(Rank(0, 0, "a"),))
    assert plan.hosts == ("a",) and plan == Plan(("x",), ranks=plan.ranks)
    assert replace(plan, ranks=(Rank(0, 0, "b"),)).hosts == ("b",)
    assert Rank(0, 0, "a").env is not Rank(0, 0, "a").env
