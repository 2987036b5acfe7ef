"""Which certificate is in use, and noticing that it has been renewed."""

import logging
import os
from datetime import UTC, datetime

from sheetbend.config.schema import Config
from sheetbend.errors import ConfigError, UserError
from sheetbend.tls.credentials import names_of, read_credentials
from sheetbend.tls.selfmade import LOOPBACK_NAMES, due, self_made
from transports.endpoint import is_address
from transports.server.quic.keys import check_key
from transports.server.tls import Credentials

log = logging.getLogger(__name__)

POLL_SECONDS = 2


def given(config: Config) -> Credentials | None:
    """Those of `[tls]`, if it names any. Raises ConfigError."""
    if not (config.tls.cert and config.tls.key):
        return None
    credentials = read_credentials(config.tls.cert, config.tls.key)
    if any(listener.over_udp and listener.encrypted for listener in config.listen):
        try:
            check_key(credentials)
        except ValueError as error:
            raise ConfigError(f"{config.tls.key}: {error}") from None
    return credentials


def names_for(config: Config, credentials: Credentials | None) -> list[str]:
    """Without credentials, the names that the self-made certificate has or will have."""
    return names_of(credentials) if credentials else [*LOOPBACK_NAMES, *_own_names(config)]


def own(config: Config) -> Credentials:
    return self_made(config.state_dir, _own_names(config), datetime.now(UTC))


def _own_names(config: Config) -> list[str]:
    """Wildcards cover the clients' TLS names without showing them."""
    with_ids = any(client.id for client in config.clients)
    return [*config.tls.names, *(f"*.{name}" for name in config.tls.names if with_ids and not is_address(name))]


def out_of_reach(config: Config) -> bool:
    """Whether the files are there but closed to us, as those that only root may read are once we are `user`."""
    for path in filter(None, (config.tls.cert, config.tls.key)):
        try:
            os.close(os.open(path, os.O_RDONLY))
        except OSError as error:
            return isinstance(error, PermissionError)
    return False


def warn_if_expired(credentials: Credentials) -> None:
    if (end := credentials.chain[0].not_valid_after_utc) < datetime.now(UTC):
        log.warning("the certificate expired on %s; clients that verify it will fail", end.date())


class Renewals:
    """Compares the files' content, since times and inodes mislead when links are swapped or files are restored."""

    def __init__(self) -> None:
        self._seen: object = None
        self._complaint = ""

    def poll(self, config: Config, current: Credentials) -> Credentials | None:
        """New credentials, if there are any that can be used. A fault is logged once."""
        try:
            found = self._read(config) if config.tls.cert else own(config) if due(current, datetime.now(UTC)) else None
        except UserError as error:
            if str(error) != self._complaint:
                log.warning("%s; the certificate in use stays", error)
            self._complaint = str(error)
            return None
        if not found:
            return None
        self._complaint = ""
        return found if found.chain != current.chain else None

    def _read(self, config: Config) -> Credentials | None:
        try:
            content = [path.read_bytes() for path in filter(None, (config.tls.cert, config.tls.key))]
        except OSError:
            content = None
        if content and content == self._seen:
            return None
        self._seen = content
        return given(config)
