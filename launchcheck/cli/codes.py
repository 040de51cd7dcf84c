"""`launchcheck codes`: lists the finding codes, or explains one."""

import json
import sys

from launchcheck.catalog.codes import CODES
from launchcheck.cli.arguments import Invocation
from launchcheck.cli.streams import write
from launchcheck.report.codes import code_list, code_manual, code_text
from launchcheck.workflows.steps.options import known_code


def _as_json(name: str) -> dict[str, str]:
    code = CODES[name]
    return {
        "code": name,
        "subject": code.subject,
        "summary": code.summary,
        "explanation": code.explanation,
        "fix": code.fix,
    }


def run(invocation: Invocation) -> int:
    names = [known_code(word) for word in invocation.words]
    if invocation.take("json"):
        text = json.dumps([_as_json(name) for name in names or CODES], indent=1) + "\n"
    elif invocation.take("markdown"):
        text = code_manual()
    else:
        text = "\n".join(map(code_text, names)) or code_list()
    write(sys.stdout, text)
    return 0
