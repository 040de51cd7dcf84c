"""`launchcheck schema`: the JSON Schema of the report."""

import pkgutil
import sys

from launchcheck.cli.arguments import Invocation
from launchcheck.cli.streams import write


def run(_invocation: Invocation) -> int:
    write(sys.stdout, (pkgutil.get_data("launchcheck.report", "schema.json") or b"").decode())
    return 0
