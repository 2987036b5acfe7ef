"""What the server asks of an attempt to obtain a certificate, and what comes of it."""

import os
import re
from pathlib import Path
from typing import NamedTuple, Self

from sheetbend.base.ca_files import read_ca_file
from sheetbend.base.errors import ConfigError
from sheetbend.base.files import read_text
from sheetbend.config.schema import Config
from sheetbend.config.tls import AcmeConfig, Challenge
from sheetbend.control.tls.certificates import issued_file


class Job(NamedTuple):
    settings: AcmeConfig
    file: Path
    """The certificate's file. The account is kept beside it."""
    challenges: tuple[Challenge, ...]
    """The kinds of challenge to try, in order."""

    @classmethod
    def of(cls, config: Config) -> Self:
        """Plans an attempt for this configuration. Raises ConfigError if no challenge could be answered."""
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
        """Checks the CA file, the hook and the key for external account binding. Raises ConfigError."""
        if self.settings.ca_file:
            read_ca_file(self.settings.ca_file)
        if (hook := self.settings.dns_hook) and not (os.access(hook, os.X_OK) and hook.is_file()):
            raise ConfigError(f"{hook}: it must be a program that we may run")
        self.binding_key()

    def binding_key(self) -> str:
        """Returns the key for external account binding in base64url, if there is one. Raises ConfigError."""
        if not (path := self.settings.eab_key_file):
            return ""
        key = "".join(read_text(path).split()).rstrip("=").replace("+", "-").replace("/", "_")
        if not re.fullmatch(r"[\w-]{16,}", key, re.ASCII) or len(key) % 4 == 1:
            raise ConfigError(f"{path}: it must hold the authority's HMAC key, in base64url, and nothing else")
        return key


class AttemptOutcome(NamedTuple):
    wait: float = 0
    """The seconds until the next attempt. After a failure, they are the authority's Retry-After."""
    issued: bool = False
    failure: str = ""
    reached: bool = True
    """False if the failure cost the authority nothing, so that we may soon try again."""
