"""Failures that are the user's to mend. They end a command with one message and no traceback."""

import re

INTERNAL_ERROR = "internal error; the server's log has the details"
"""What a user is told of a fault in our own code."""


def without_passwords(text: str) -> str:
    """Hides the `user:password@` of any URL in a text. An address with a port in Unbound's form, `@853`, stays."""
    return re.sub(r"""(?<![^\s'"/=])[^\s'"/:@]*:(?!//)\S*@(?!\d+(?![\w.:]))""", "***@", text) if "@" in text else text


class UserError(Exception):
    """A failure whose message tells the user what to do. `status` is the exit status of the command."""

    status = 1

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(message))


class ConfigError(UserError):
    """A fault in the configuration. The message gives the file, the key or line, and the cause."""

    status = 2
