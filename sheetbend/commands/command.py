"""What the commands share: the parser that each is given, kinds of argument, and printing."""

import argparse
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from sheetbend.base.durations import parse_duration
from sheetbend.base.errors import without_passwords

SERVERS_FILE = "the server's configuration file, if several run"


class Command(argparse.ArgumentParser):
    """The parser of one command. The function that runs the command adds its arguments, and then calls `parse`."""

    words: Sequence[str] = ()
    """What the user typed after the command's name."""

    def parse(self, config: str = SERVERS_FILE) -> argparse.Namespace:
        """Reads the arguments. `config` is the help of `--config`, which a command without one leaves empty."""
        if config:
            self.add_argument("--config", type=Path, metavar="FILE", help=config)
        return self.parse_args(self.words)

    def error(self, message: str) -> NoReturn:
        super().error(without_passwords(message))


def seconds(text: str) -> float:
    if (duration := parse_duration(text)) is None:
        raise argparse.ArgumentTypeError("give seconds, or a time such as 90s, 5m or 2h")
    return duration


def within(kind: type[int] | type[float], least: float, most: float) -> Callable[[str], float]:
    """Returns the type of an argument that is a number in this range."""

    def convert(text: str) -> float:
        with suppress(ValueError):
            if least <= (value := kind(text)) <= most:
                return value
        noun = "a whole number" if kind is int else "a number"
        raise argparse.ArgumentTypeError(f"must be {noun} from {least:,.10g} to {most:,.10g}")

    return convert


def printable(text: str) -> str:
    """Escapes the control characters in a text from elsewhere, so that it cannot steer the user's terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def print_result(as_json: bool, result: object, lines: Iterable[str], if_none: str = "") -> None:
    """Prints a result as JSON, or else the lines that describe it."""
    if text := json.dumps(result, indent=2) if as_json else "\n".join(lines) or if_none:
        print(text)


def print_reply(reply: dict[str, Any]) -> None:
    """Prints what the server says about a change of its settings."""
    print(reply["message"], *(f"note: {note}" for note in reply["notes"]), sep="\n")
