"""The merged options, checked against the catalog."""

from collections.abc import Mapping, Sequence

from launchcheck.catalog.codes import CODES
from launchcheck.model.errors import InputError
from launchcheck.model.settings import OPTIONS, Settings
from launchcheck.store.config import load_settings


def read_options(flags: Mapping[str, object], env: Mapping[str, str], cwd: str, site_only: bool = False) -> Settings:
    settings = load_settings(flags, env, cwd, site_only)
    for name, option in OPTIONS.items():
        for code in getattr(settings, name) if option.takes_codes else ():
            if code not in option.choices:
                known_code(code, besides=option.choices)
    return settings


def known_code(name: str, besides: Sequence[str] = ()) -> str:
    code = name.strip().lower().replace("_", "-")
    if code not in CODES:
        import difflib

        close = difflib.get_close_matches(code, [*CODES, *besides], n=1)
        raise InputError(
            f"{name} is not a finding code; " + (f"did you mean {close[0]}?" if close else "see launchcheck codes")
        )
    return code
