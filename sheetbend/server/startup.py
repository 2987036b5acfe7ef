"""All that can be found wrong with a configuration before anything is bound or written."""

import os

from sheetbend import state
from sheetbend.config.schema import Config, overlap
from sheetbend.errors import ConfigError
from sheetbend.tls import certificates
from sheetbend.wiring.components import Components, assemble
from transports.server.tls import Credentials


def review(config: Config) -> tuple[Credentials | None, Components]:
    """The certificate of `[tls]`, if it names one, and the built configuration. Raises ConfigError."""
    state.find_user(config.user)
    check_outputs(config)
    given = certificates.given(config)
    return given, assemble(config, certificates.names_for(config, given), os.urandom(32))


def check_outputs(config: Config) -> None:
    if os.path.isfile(config.state_dir):  # noqa: PTH113 (Path.is_file raises where we may not look)
        raise ConfigError(f"{config.state_dir}: it is a file, not a directory")
    for listener in config.listen:
        if config.admin.listen and overlap(listener, config.admin.listen):
            raise ConfigError(f"admin.listen: {listener} needs the same TCP port")
    file = config.log.dnstap_file
    if file and file.parent != config.state_dir and not os.path.isdir(file.parent):  # noqa: PTH112
        raise ConfigError(f"{file}: its directory does not exist")
