"""The result of one check."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "note", "FAULT"]
    text: str
    remedy: str = ""

    def __str__(self) -> str:
        """Formats the finding. Its text may quote other servers and programs, so it is made safe for a terminal."""
        text = "".join(character if character.isprintable() else "?" for character in self.text)
        return f"{self.level:5}  {text}" + (f"\n       remedy: {self.remedy}" if self.remedy else "")


def ok(text: str) -> Finding:
    return Finding("ok", text)


def note(text: str, remedy: str) -> Finding:
    return Finding("note", text, remedy)


def fault(text: str, remedy: str) -> Finding:
    return Finding("FAULT", text, remedy)
