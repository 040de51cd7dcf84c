"""A function behind @hydra.main: where its config lies, and for `plan`, which overrides no file there knows."""

import difflib
import glob
import os
import re
from collections.abc import Iterator, Sequence

from launchcheck.model.files import Files
from launchcheck.model.plan import UNKNOWN
from launchcheck.model.program import Use, UseKind
from launchcheck.model.questions import HydraApp
from launchcheck.program.calls import Call
from launchcheck.program.values import Known

DECORATOR, DECORATED = "hydra.main", "the function of hydra.main"
_MOST_FILES = 1000
_OVERRIDE = re.compile(r"(?!hydra\.)([A-Za-z_][\w.]*)=.*", re.DOTALL)


def described_by(call: Call, source_path: str, place: str) -> HydraApp | None:
    """None where an argument was not followed."""
    path, name = call.given("config_path", 0), call.given("config_name", 1)
    version = call.given("version_base", 2, default="not given")
    if not all(isinstance(each, Known) for each in (path, name, version)):
        return None
    return HydraApp(
        place,
        os.path.dirname(source_path),
        path.value and str(path.value),
        name.value and str(name.value),
        None if version.value == "not given" else str(version.value or ""),
        None if path.certain and name.certain else "its config may be another",
    )


def unknown_overrides(app: HydraApp, words: Sequence[str], files: Files) -> Iterator[Use]:
    """Those with a part that is no key of any file in the config folder, and no group. Only Hydra knows of the rest."""
    keys = [match[1] for match in map(_OVERRIDE.fullmatch, words) if match]
    has_another_folder = any(re.match(rf"-c[pd]|--config-[pd]|.*hydra\.searchpath|{UNKNOWN}", word) for word in words)
    has_a_plug_in = any(files.isdir(os.path.join(app.script_folder, up, "hydra_plugins")) for up in (".", ".."))
    if not keys or app.config_path is None or has_another_folder or has_a_plug_in:
        return
    known = _names_in(os.path.normpath(os.path.join(app.script_folder, app.config_path)), files)
    if not known or "searchpath" in known:
        return
    known |= {part for word in words if word.startswith("+") or "{" in word for part in re.findall(r"\w+", word)}
    refusals, nearest = [], {}
    for key in keys:
        if wrong := next((part for part in key.split(".") if part not in known and not part.isdecimal()), None):
            refusals.append(f"Could not override '{key}': no file in {app.config_path} has {wrong}")
            if close := difflib.get_close_matches(wrong, sorted(known), 1, 0.7):
                nearest[key] = ".".join(close[0] if part == wrong else part for part in key.split("."))
    if refusals:  # Hydra names the first, and the fix mends them all
        flags, corrected = " ".join(nearest), " ".join(nearest.values())
        yield Use(UseKind.REFUSES, refusals[0], app.place, False, flag=flags, nearest=corrected or None)


def _names_in(folder: str, files: Files) -> set[str]:
    """Every word of the files and of their paths. Empty where there are too many."""
    patterns = [os.path.join(glob.escape(folder), *["*"] * depth, "*.y*ml") for depth in range(6)]
    paths = [path for pattern in patterns for path in files.matching(pattern, _MOST_FILES)]
    if len(paths) >= _MOST_FILES:
        return set()
    texts = (path.removeprefix(folder) + " " + os.fsdecode(files.beginning(path, 2**18)) for path in paths)
    return {word for text in texts for word in re.findall(r"\w+", re.sub(r"(^|\s)# (?!@package).*", " ", text))}
