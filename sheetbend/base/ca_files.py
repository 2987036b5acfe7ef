"""Reads the CA certificates that users tell us to trust."""

import ssl
from pathlib import Path

from sheetbend.base.errors import ConfigError
from sheetbend.base.files import read_text


def read_ca_file(path: Path) -> str:
    """Returns a file's CA certificates as PEM text that all our TLS libraries accept. Raises ConfigError."""
    pem = read_text(path).encode("ascii", "replace").decode()  # bundles have comments in many languages
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise ConfigError(f"{path}: the CA file must hold certificates in PEM form (BEGIN CERTIFICATE)") from None
    return pem
