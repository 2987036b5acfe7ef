"""The reasons for which a client would reject one of our certificates."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from ipaddress import ip_address

import dns.name
from cryptography import x509

from sheetbend.config.tls import covers
from sheetbend.control.health.judgement import Problem
from sheetbend.control.tls import selfmade
from transports.endpoint import is_address
from transports.server.credentials import Credentials

SHORTEST_NOTICE, LONGEST_NOTICE = timedelta(days=2), timedelta(days=14)
"""The bounds on the warning of expiry, which is a quarter of a certificate's life. ACME renews at a third."""


def expiry(certificate: x509.Certificate, now: datetime) -> Iterator[Problem]:
    begin, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    remedy, notice = "renew it", min(max((end - begin) / 4, SHORTEST_NOTICE), LONGEST_NOTICE)
    if certificate.subject.rfc4514_string() == f"CN={selfmade.SUBJECT}":  # we renew it ourselves while its CA lasts
        remedy = "check the clock and the disk, and if its CA is ten years old, delete ca-key.pem and reload"
        notice = LONGEST_NOTICE
    if end < now:
        text = f"The certificate expired on {_when(end)}, so clients that verify it cannot connect; {remedy}."
        yield Problem("the certificate", text, failing=True)
    elif end - now < notice:
        yield Problem("the certificate", f"The certificate expires on {_when(end)}; {remedy}.")


def chain_faults(chain: Sequence[x509.Certificate], now: datetime) -> Iterator[Problem]:
    if (begin := chain[0].not_valid_before_utc) > now:
        text = (
            f"The certificate is not valid before {_when(begin)}; set the clock, or replace the certificate and its CA."
        )
        yield Problem("the certificate's start", text)
    if (end := min((each.not_valid_after_utc for each in chain[1:]), default=now)) < now:
        text = f"An issuer in the certificate's chain expired on {_when(end)}, so clients may reject it; renew it."
        yield Problem("the certificate's chain", text)
    # Only public authorities log their certificates, and none of them signs with its root.
    logged = (isinstance(each.value, x509.PrecertificateSignedCertificateTimestamps) for each in chain[0].extensions)
    with suppress(ValueError):  # it has an extension that cannot be read
        if len(chain) == 1 and any(logged):
            text = "The certificate comes without its issuer, so most clients reject it; give tls.cert the full chain."
            yield Problem("the certificate's chain", text)


def uncovered(server_name: dns.name.Name, names: Sequence[str]) -> Iterator[Problem]:
    if not covers(names, server_name):
        text = "No certificate is for local.server_name, so clients that discover it reject us; change one of the two."
        yield Problem("the server's name", text)


def left_out(names: Sequence[str], certificates: Sequence[Credentials]) -> Iterator[Problem]:
    """Yields a problem if the CA cannot sign an address, as one of version 0.1 cannot. Only the user may replace it."""
    if any(is_address(name) and str(ip_address(name)) not in certificates[0].names for name in names):
        text = (
            "The CA cannot sign a new address in tls.names, so that is left out of the certificate; to have it, "
            "delete ca-key.pem and reload, and then have every device trust the new ca.pem."
        )
        yield Problem("the CA", text)


def _when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
