"""What the server asks of a visit to the authority, and what comes of it."""

import os
from pathlib import Path
from typing import NamedTuple, Self

from sheetbend.base.ca_files import read_authorities
from sheetbend.base.errors import ConfigError
from sheetbend.config.schema import Config
from sheetbend.config.tls import AcmeConfig, Challenge
from sheetbend.control.tls.certificates import issued_file


class Job(NamedTuple):
    settings: AcmeConfig
    file: Path
    """The certificate's. The account is kept beside it."""
    challenges: tuple[Challenge, ...]
    """To try in turn."""

    @classmethod
    def of(cls, config: Config) -> Self:
        """Raises ConfigError if no challenge could be answered."""
        settings = config.tls.acme
        assert settings
        places = {(listener.scheme, listener.port) for listener in config.listen}
        schemes = {scheme for scheme, _ in places}
        possible: dict[Challenge, bool] = {
            "tls-alpn-01": bool(schemes & {"https", "tls"}),
            "http-01": "http" in schemes,
        }
        order = reversed(possible) if ("https", 443) not in places else possible  # then a proxy may hold that port
        found = tuple(kind for kind in order if possible[kind] and settings.challenge in (None, kind))
        if not found and not settings.dns_hook:
            needs = "tls-alpn-01 needs an https:// listener, http-01 an http:// listener, and dns-01 a dns_hook"
            raise ConfigError(f"tls.acme: no challenge can be answered; {needs}")
        return cls(settings, issued_file(config.state_dir, settings), ("dns-01",) if settings.dns_hook else found)

    def check_files(self) -> None:
        """Raises ConfigError."""
        if self.settings.ca_file:
            read_authorities(self.settings.ca_file)
        if (hook := self.settings.dns_hook) and not (os.access(hook, os.X_OK) and hook.is_file()):
            raise ConfigError(f"{hook}: it must be a program that we may run")


class Outcome(NamedTuple):
    wait: float = 0
    """Until the next visit. After a failure, that is the authority's Retry-After."""
    issued: bool = False
    failure: str = ""
    reached: bool = True
    """False if the failure cost the authority nothing, so that we may soon try again."""
