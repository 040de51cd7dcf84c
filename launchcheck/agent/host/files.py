"""Reads the small files of /proc and /sys, any of which may be absent or forbidden."""

from typing import Optional


def read_text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def read_number(path: str) -> Optional[int]:
    text = read_text(path)
    return int(text) if text.isdigit() else None
