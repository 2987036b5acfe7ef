"""Failures that are the user's to mend. They end a command with one message and no traceback."""

import re


def without_passwords(text: str) -> str:
    """Hides the `user:password@` of any URL, wherever it was typed. An address with `@853` is left."""
    return re.sub(r"""(?<![^\s'"/=])[^\s'"/:@]*:(?!//)\S*@(?!\d+(?![\w.:]))""", "***@", text) if "@" in text else text


class UserError(Exception):
    status = 1

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(message))


class ConfigError(UserError):
    """The message gives the file, the key or line, and the cause."""

    status = 2
