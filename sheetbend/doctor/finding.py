"""The result of one check."""

from functools import partial
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "note", "FAULT"]
    text: str
    remedy: str = ""


ok, note, fault = partial(Finding, "ok"), partial(Finding, "note"), partial(Finding, "FAULT")
