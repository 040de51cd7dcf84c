"""HTML in which text stays text: only what `tag` made is left unescaped."""

import html
from collections.abc import Iterable

from launchcheck.report.text import printable


class Markup(str):
    pass


def tag(name: str, *children: str | Iterable[str], **attributes: object) -> Markup:
    """`class_` is class, and `text_anchor` text-anchor."""
    parts = [part for child in children for part in ([child] if isinstance(child, str) else child)]
    inside = "".join(part if isinstance(part, Markup) else html.escape(printable(part)) for part in parts)
    named = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(printable(str(value)))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{named}>{inside}</{name}>")
