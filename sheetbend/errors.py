"""Failures that are the user's to mend. They end a command with one message and no traceback."""


class UserError(Exception):
    status = 1


class ConfigError(UserError):
    """The message gives the file, the key or line, and the cause."""

    status = 2
