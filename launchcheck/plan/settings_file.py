"""Files of settings in YAML or JSON, which a launcher reads beside its options."""

import os
from collections.abc import Mapping
from typing import Any

from launchcheck.plan.options import Given
from launchcheck.plan.refusals import Malformed, Refused


def parse_settings(text: str, name: str, reader: str, fix: str = "correct the file") -> dict[str, Any]:
    """Every value stays text, so that 0,1 stays as it is. `fix` is for a file that holds no table."""
    import yaml

    if name.endswith(".json"):  # JSON may be indented with tabs, and YAML may not
        text = text.replace("\t", " ")
    try:
        settings = yaml.load(os.fsencode(text[: 2**20]), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise Malformed(reader, name, "correct the file", reason=" ".join(str(error).split())[:200]) from error
    if not isinstance(settings, dict):
        raise Refused(f"{name} holds no settings", fix)
    return settings


def as_options(settings: Mapping[str, Any], name: str) -> list[Given]:
    """Those that are set to a plain value."""
    return [
        Given(key.replace("_", "-"), f"{key} in {os.path.basename(name)}:", (value,), range(0))
        for key, value in settings.items()
        if isinstance(value, str) and value.lower() not in ("", "null", "~", "false")
    ]
