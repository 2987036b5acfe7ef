"""Which certificates are in use, and noticing that one has been renewed.

Our own (self-made, or from an authority) come first, if the configuration has any. The given ones follow.
"""

import hashlib
import logging
import os
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

from sheetbend.base.errors import ConfigError, UserError
from sheetbend.config.schema import Config
from sheetbend.config.tls import AcmeConfig
from sheetbend.control.tls.credentials import read_credentials, read_stored
from sheetbend.control.tls.selfmade import LOOPBACK_NAMES, due, for_later_names, self_made
from transports.endpoint import is_address
from transports.server.credentials import Credentials
from transports.server.quic.keys import check_key

log = logging.getLogger(__name__)

Certificates = tuple[Credentials, ...]


def read_given(config: Config) -> Certificates:
    """Reads the certificates whose files `[tls]` names. Raises ConfigError."""
    found = []
    for cert, key in config.tls.files:
        found.append(read_credentials(cert, key))
        if any(listener.over_udp and listener.encrypted for listener in config.listen):
            try:
                check_key(found[-1])
            except ValueError as error:
                raise ConfigError(f"{key}: {error}") from None
    return tuple(found)


def given_among(config: Config, certificates: Certificates) -> Certificates:
    """Returns those of the certificates in use that come from the user's files."""
    return certificates[len(certificates) - len(config.tls.files) :]


def complete(config: Config, given: Certificates) -> Certificates:
    """Returns all certificates to use. Until ACME has issued one, a self-made one stands in. Raises UserError."""
    if not (config.tls.acme or config.tls.self_made):
        return given
    if issued := config.tls.acme and issued_by_authority(config.state_dir, config.tls.acme):
        return issued, *given
    wanted = config.state_dir, _self_made_names(config), datetime.now(UTC)
    return self_made(*wanted), *for_later_names(*wanted), *given


def names_for(config: Config, given: Certificates) -> list[str]:
    """Returns the names that the certificates have or will have."""
    own = [*LOOPBACK_NAMES, *_self_made_names(config)] if config.tls.self_made else []
    return [*own, *(config.tls.acme.names if config.tls.acme else ()), *chain(*(each.names for each in given))]


def _self_made_names(config: Config) -> list[str]:
    """Returns the names for the self-made certificate. Wildcards cover the clients' TLS names without showing them."""
    with_ids = any(client.id for client in config.clients)
    return [*config.tls.names, *(f"*.{name}" for name in config.tls.names if with_ids and not is_address(name))]


def issued_file(state_dir: Path, acme: AcmeConfig) -> Path:
    """Returns the issued certificate's path. Each authority has a folder, so a staging one is never taken for real."""
    return state_dir / "acme-1" / hashlib.sha256(acme.directory.encode()).hexdigest()[:16] / "certificate.pem"


def issued_by_authority(state_dir: Path, acme: AcmeConfig) -> Credentials | None:
    """Returns the stored certificate from the ACME authority, if there is one. Raises UserError."""
    return read_stored(issued_file(state_dir, acme))


def out_of_reach(config: Config) -> bool:
    """Whether the files are there but closed to us, as those that only root may read are once we are `user`."""
    for path in chain(*config.tls.files):
        try:
            os.close(os.open(path, os.O_RDONLY))
        except OSError as error:
            return isinstance(error, PermissionError)
    return False


def differ(these: Certificates, those: Certificates) -> bool:
    return [each.chain for each in these] != [each.chain for each in those]


class Renewals:
    """Notices renewed certificates by their files' content, since times and inodes mislead when links are swapped."""

    def __init__(self) -> None:
        self._seen: list[bytes] = []
        self._complaint = ""
        self._polls_in_vain = 0

    @property
    def stuck(self) -> bool:
        """Whether the given files have been unusable for longer than a renewal takes to replace both."""
        return self._polls_in_vain > 1

    def poll(self, config: Config, current: Certificates) -> Certificates | None:
        """Returns the new certificates, if there are any that can be used. A fault is logged once."""
        theirs = given_among(config, current)
        own = current[: len(current) - len(theirs)]
        try:
            if any(due(each, datetime.now(UTC)) for each in own):
                own = complete(config, ())
            seen, self._seen = self._seen, list(map(_digest, chain(*config.tls.files)))
            if seen != self._seen:
                theirs, self._complaint = read_given(config), ""
        except UserError as error:
            if str(error) != self._complaint:
                log.warning("%s; the certificate in use stays", error)
            self._complaint = str(error)
        in_vain = self._complaint and config.tls.files and not (config.user and out_of_reach(config))
        self._polls_in_vain = self._polls_in_vain + 1 if in_vain else 0
        return own + theirs if differ(own + theirs, current) else None


def _digest(path: Path) -> bytes:
    try:
        return hashlib.sha256(path.read_bytes()).digest()
    except OSError as error:
        return str(error).encode()
