"""Hides the clients' IDs in whatever is logged or recorded."""

import re
from collections.abc import Collection, Iterator


class Concealer:
    """Replaces each ID, in any letter case, by as many `x`s. So a DNS message keeps its lengths and pointers."""

    def __init__(self, ids: Collection[str] = ()) -> None:
        self._ids = {each.lower().encode() for each in ids}
        self._lengths = set(map(len, self._ids))
        self._long_words = re.compile(b"[a-zA-Z0-9-]{%d,}" % min(self._lengths) if ids else b"(?!)")

    def finds(self, data: bytes) -> bool:
        """Returns whether the data holds an ID.

        It runs for each query, and is as quick for hundreds of IDs as for one.
        """
        return bool(self._long_words.search(data) and any(self._places(data)))

    def __call__(self, data: bytes) -> bytes:
        concealed = bytearray(data)
        for start, end in self._places(data):
            concealed[start:end] = b"x" * (end - start)
        return bytes(concealed)

    def _places(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Yields where each ID begins and ends."""
        lower = data.lower()
        for word in self._long_words.finditer(lower):
            for length in self._lengths:
                for start in range(word.start(), word.end() - length + 1):
                    if lower[start : start + length] in self._ids:
                        yield start, start + length

    def text(self, text: str) -> str:
        return self(text.encode(errors="backslashreplace")).decode()
