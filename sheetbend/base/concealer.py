"""Hides the clients' IDs in whatever is logged or recorded."""

import re
from collections.abc import Collection


class Concealer:
    """Replaces each ID, in any letter case, by as many `x`s. So a DNS message keeps its lengths and pointers."""

    def __init__(self, ids: Collection[str] = ()) -> None:
        choices = b"|".join(re.escape(each.lower().encode()) for each in sorted(ids, key=len, reverse=True))
        self._pattern = re.compile(choices or b"(?!)")
        self._long_word = re.compile(b"[a-zA-Z0-9-]{%d}" % min(map(len, ids), default=1))

    def finds(self, data: bytes) -> bool:
        """It is called for each query, and few have a word so long that hundreds of IDs need to be tried."""
        return bool(self._long_word.search(data) and self._pattern.search(data.lower()))

    def __call__(self, data: bytes) -> bytes:
        for found in self._pattern.finditer(data.lower()) if self.finds(data) else ():
            data = data[: found.start()] + b"x" * len(found[0]) + data[found.end() :]
        return data

    def text(self, text: str) -> str:
        return self(text.encode(errors="backslashreplace")).decode()
