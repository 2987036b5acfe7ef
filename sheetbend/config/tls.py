"""The `[tls]` table: where the certificates come from."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

import dns.name
from pydantic import AfterValidator, Field, model_validator

from boundary.settings import Settings
from sheetbend.config.fields import ANY_CASE, ConfigPath, https_url
from sheetbend.config.operating import HostName, parse_host
from transports.endpoint import is_address

LETS_ENCRYPT = "https://acme-v02.api.letsencrypt.org/directory"

Challenge = Literal["tls-alpn-01", "http-01", "dns-01"]


def _certified_name(text: str) -> str:
    wildcard = "*." * text.strip().startswith("*.")
    name = parse_host(text.strip().removeprefix(wildcard))
    if is_address(name):
        raise ValueError("must be a host name, not an address")
    return wildcard + name


class AcmeConfig(Settings):
    names: tuple[Annotated[str, AfterValidator(_certified_name)], ...] = Field(
        max_length=100, description="The host names to certify; a wildcard needs `dns_hook`."
    )
    agree_to_terms: bool = Field(
        default=False, description="Says that you agree to the authority's terms. It must be true."
    )
    email: str | None = Field(
        default=None, description="An email address for the account. It is sent only when the account is made."
    )
    directory: Annotated[str, AfterValidator(https_url)] = Field(
        default=LETS_ENCRYPT, description="The URL of the certificate authority's ACME directory."
    )
    ca_file: ConfigPath | None = Field(
        default=None, description="The CA certificates to trust for `directory`, in place of the system's."
    )
    challenge: Annotated[Challenge, ANY_CASE] | None = Field(
        default=None, description="The only challenge to use: `tls-alpn-01`, `http-01` or `dns-01`."
    )
    dns_hook: ConfigPath | None = Field(default=None, description="The program that sets TXT records for `dns-01`.")
    eab_key_id: str | None = Field(default=None, description="The key ID, if the authority needs an external account.")
    eab_key_file: ConfigPath | None = Field(default=None, description="A file with that account's HMAC key.")

    @model_validator(mode="after")
    def _can_order(self) -> Self:
        if not self.names:
            raise ValueError("names must have at least one host name")
        if not self.agree_to_terms:
            raise ValueError("read the authority's terms of service, and set agree_to_terms = true")
        if bool(self.eab_key_id) != bool(self.eab_key_file):
            raise ValueError("eab_key_id and eab_key_file go together")
        if self.challenge and (self.challenge == "dns-01") != bool(self.dns_hook):
            raise ValueError("dns_hook and the challenge dns-01 go together")
        if not self.dns_hook and any(name.startswith("*") for name in self.names):
            raise ValueError("a wildcard can only be proven in the DNS, so it needs dns_hook")
        return self


class CertificateFiles(Settings):
    cert: ConfigPath = Field(description="The certificate chain in PEM form, as in `[tls]`.")
    key: ConfigPath = Field(description="The certificate's private key in PEM form, unencrypted.")


class TlsConfig(Settings):
    cert: ConfigPath | None = Field(
        default=None,
        description="A PEM file with the certificate chain, the server's own first. Without it, the server makes a "
        "certificate.",
    )
    key: ConfigPath | None = Field(default=None, description="The certificate's private key in PEM form, unencrypted.")
    names: tuple[HostName, ...] = Field(
        default=(), description="Further host names and addresses for the self-made certificate."
    )
    ticket_secret_file: ConfigPath | None = Field(
        default=None,
        description="A file with a random secret, with which several machines resume each other's QUIC sessions.",
    )
    acme: AcmeConfig | None = Field(
        default=None, description="Has a certificate authority issue and renew the certificate, in place of `cert`."
    )
    certificates: tuple[CertificateFiles, ...] = Field(
        default=(),
        description="Further certificates. A client gets the one that matches the host name in its handshake.",
    )

    @property
    def files(self) -> list[tuple[Path, Path]]:
        """The files of each certificate that the user has given, and of its key."""
        first = [(self.cert, self.key)] if self.cert and self.key else []
        return first + [(each.cert, each.key) for each in self.certificates]

    @property
    def self_made(self) -> bool:
        """Whether clients trust the first certificate through our own CA."""
        return bool(self.names) or not (self.acme or self.files)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.cert) != bool(self.key):
            raise ValueError(f"{'key' if self.cert else 'cert'} is missing; give both cert and key, or neither")
        if self.names and (self.cert or self.acme):
            other = "cert" if self.cert else "acme"
            raise ValueError(f"names is for the self-made certificate, so it cannot stand beside {other}")
        if self.cert and self.acme:
            raise ValueError("acme takes the place of cert and key; move those to [[tls.certificates]], or remove them")
        return self


def covers(names: Iterable[str], host: dns.name.Name) -> bool:
    """Returns whether a certificate with these names is valid for a host, by its own name or by a wildcard."""
    text = host.to_text(omit_final_dot=True).lower()
    return not {text, f"*.{text.partition('.')[2]}"}.isdisjoint(map(str.lower, names))
