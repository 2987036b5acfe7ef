"""Reads a length of time, as a person types it."""

import re

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def parse_duration(text: str) -> float | None:
    """Returns the seconds in a text such as 90, 90s, 5m, 1.5h, 7d or 2w, and None for any other text."""
    parts = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([smhdw]?)", text.strip().lower())
    return float(parts[1]) * _UNITS[parts[2]] if parts else None
