"""Checks that must hold for any bytes at all. The suite feeds them with Hypothesis, and `fuzz.py` with atheris."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple


class Target(NamedTuple):
    check: Callable[[bytes], None]
    samples: tuple[bytes, ...]
    """Good input to mutate, and each input that once showed a fault."""


def target(*samples):
    return lambda check: Target(check, samples)


def all_targets():
    modules = [import_module(f"tests.parsers.{name}_targets") for name in ("dns", "transport", "text")]
    return {name: each for module in modules for name, each in vars(module).items() if isinstance(each, Target)}
