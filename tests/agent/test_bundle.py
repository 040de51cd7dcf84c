import base64
import io
import sys
import zipfile

from launchcheck.agent.bundle import pack_sources
from tests.support.needs import ROOT


def test_it_holds_every_file_of_the_agent_at_any_depth():
    held = zipfile.ZipFile(io.BytesIO(base64.b64decode(pack_sources()))).namelist()
    paths = [path for folder in ("model", "agent", "probe") for path in (ROOT / "launchcheck" / folder).rglob("*.py")]
    assert "launchcheck/agent/host/facts.py" in held
    assert {str(path.relative_to(ROOT)) for path in paths} <= set(held)


def test_nvml_travels_also_where_the_pynvml_package_hides_it(tmp_path, monkeypatch):
    (tmp_path / "pynvml").mkdir()
    (tmp_path / "pynvml/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "pynvml", raising=False)
    assert b"def nvmlInit" in zipfile.ZipFile(io.BytesIO(base64.b64decode(pack_sources()))).read("pynvml.py")
