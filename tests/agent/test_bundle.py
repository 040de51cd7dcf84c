import base64
import io
import zipfile

from launchcheck.agent.bundle import pack_sources
from tests.support.needs import ROOT


def test_it_holds_every_file_of_the_agent_at_any_depth():
    held = zipfile.ZipFile(io.BytesIO(base64.b64decode(pack_sources()))).namelist()
    paths = [path for folder in ("model", "agent", "probe") for path in (ROOT / "launchcheck" / folder).rglob("*.py")]
    assert "launchcheck/agent/host/facts.py" in held
    assert {str(path.relative_to(ROOT)) for path in paths} <= set(held)
