"""One attempt to obtain a certificate. It asks the authority for advice, and orders a certificate if one is due.

It runs in a child process, which writes no file, and calls the server's `Assistant` for all else.
"""

import hashlib
import logging
import socket
import subprocess
import sys
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from acme import errors, messages
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from sheetbend.base.channel import BlockingChannel
from sheetbend.base.errors import UserError
from sheetbend.control.tls.acme.assistant import Assistant
from sheetbend.control.tls.acme.authority import Authority, NotValidatedError, Proofs, describe
from sheetbend.control.tls.acme.job import AttemptOutcome, Job
from sheetbend.control.tls.credentials import to_pem
from transports.endpoint import is_address
from transports.server.credentials import Challenges, Credentials

ADVICE_SECONDS = 6 * 3600
"""The time between requests for renewal advice (RFC 9773), unless the authority says otherwise."""
SHORTEST_ADVICE, LONGEST_ADVICE = 5, 86400
LONGEST_REASON = 600

HOOK_SECONDS = 600
ACME_IDENTIFIER = x509.ObjectIdentifier("1.3.6.1.5.5.7.1.31")


def attempt(server: BlockingChannel, job: Job, account_key: bytes, current: x509.Certificate | None) -> AttemptOutcome:
    logging.disable()
    _resolve_through(server)
    authority = None
    try:
        authority = Authority(job, account_key)
        if current and (wait := _until_next_attempt(authority, current)):
            return AttemptOutcome(wait)
        _order(server, job, authority)
    except Exception as error:  # also what the library makes of a reply that is no ACME
        reason = "".join(each if each.isprintable() else " " for each in _reason(error, job))[:LONGEST_REASON]
        hold = authority.retry_after(of_failure=True) if authority else 0
        return AttemptOutcome(hold, failure=reason, reached=not isinstance(error, OSError | errors.ClientError))
    return AttemptOutcome(issued=True)


def _until_next_attempt(authority: Authority, certificate: x509.Certificate) -> float:
    """Returns the seconds to wait, or zero if renewal is due.

    Without advice, it is due with a third of its life left.
    """
    begin, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    moment, wait = end - (end - begin) / 3, float(ADVICE_SECONDS)
    try:
        authority.connect()
        if advised := authority.advice(certificate):
            moment = min(advised, end - (end - begin) / 10)
            wait = min(max(authority.retry_after() or wait, SHORTEST_ADVICE), LONGEST_ADVICE)
    except Exception:  # advice is no reason to fail (RFC 9773 §4.3.3)
        wait = ADVICE_SECONDS
    return max(0, min(wait, (moment - datetime.now(UTC)).total_seconds()))


def _order(server: BlockingChannel, job: Job, authority: Authority) -> None:
    """Tries each kind of challenge in turn, as far as the authority's limits allow. Raises UserError if all fail."""
    failures = []
    for kind in job.challenges:
        if reason := server.call(Assistant.reason_to_wait):
            failures.append(reason)
            break
        authority.connect()
        try:
            return server.call(Assistant.keep, authority.order(kind, partial(_proving, server, job, kind)))
        except NotValidatedError as error:
            failures.append(str(error))
    raise UserError("; ".join(failures))


@contextmanager
def _proving(server: BlockingChannel, job: Job, kind: str, proofs: Proofs) -> Iterator[None]:
    with ExitStack() as undo:
        if job.settings.dns_hook:
            server.call(Assistant.await_in_dns, undo.enter_context(in_the_dns(job.settings.dns_hook, proofs)))
        else:
            server.call(Assistant.show_on_listeners, for_listeners(kind, proofs))
        yield
        server.call(Assistant.validated)


def _reason(error: BaseException, job: Job) -> str:
    host = urlsplit(job.settings.directory).hostname
    match error:
        case UserError():
            return str(error)
        case messages.Error() | errors.IssuanceError():
            return f"{host} says: {describe(getattr(error, 'error', error))}"  # type: ignore[arg-type]
        case errors.TimeoutError():
            return f"{host} has not finished the order in time"
        case errors.ClientError(args=(requests.Response() as response,)):
            return f"{host} replies with status {response.status_code}"
        case requests.ConnectionError() | requests.Timeout():
            while cause := error.__cause__ or error.__context__:
                error = cause
            return f"{host} cannot be reached: {getattr(error, 'strerror', None) or error}"
        case OSError(filename=str(path)):
            return f"{path}: {error.strerror}"
    return f"{host} sent what we cannot use: {error!r}"


def _resolve_through(server: BlockingChannel) -> None:
    """Makes this process resolve names through the server.

    The system may have no other resolver, and may not trust this one before it has a certificate.
    """
    system, addresses_of = socket.getaddrinfo, cache(lambda host: server.call(Assistant.addresses, host))

    def resolve(host: str, *more: Any, **options: Any) -> list[Any]:
        addresses = [] if is_address(host) else addresses_of(host)
        return [found for address in addresses or [host] for found in system(address, *more, **options)]

    socket.getaddrinfo = resolve  # type: ignore[assignment]


def for_listeners(kind: str, proofs: Proofs) -> Challenges:
    if kind == "http-01":
        texts = (text for each in proofs.values() for text in each)
        return Challenges(pages={f"/.well-known/acme-challenge/{t.partition('.')[0]}": t.encode() for t in texts})
    return Challenges(certificates={name: _certificate(name, texts[0]) for name, texts in proofs.items()})


@contextmanager
def in_the_dns(hook: Path, proofs: Proofs) -> Iterator[dict[str, list[str]]]:
    """Has the hook set the TXT records of RFC 8555 §8.4, and yields their values by owner. Raises UserError."""
    records = {f"_acme-challenge.{name}.": list(map(_txt_value, texts)) for name, texts in proofs.items()}
    with ExitStack() as undo:
        for owner, values in records.items():
            for value in values:
                undo.callback(_clean_up, hook, owner, value)
                _run(hook, "present", owner, value)
        yield records


def _txt_value(proof: str) -> str:
    return urlsafe_b64encode(hashlib.sha256(proof.encode()).digest()).rstrip(b"=").decode()


def _clean_up(hook: Path, owner: str, value: str) -> None:
    with suppress(UserError):  # a record that stays does no harm
        _run(hook, "cleanup", owner, value)


def _run(hook: Path, *words: str) -> None:
    """Runs the hook. Its output may hold a secret, so that goes to the log and not into the health."""
    try:
        subprocess.run([hook, *words], stdin=subprocess.DEVNULL, stdout=sys.stderr, timeout=HOOK_SECONDS, check=True)
    except subprocess.CalledProcessError as error:
        raise UserError(f"dns_hook ended with status {error.returncode}; its output is in the log") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"dns_hook took more than {HOOK_SECONDS} s") from None
    except OSError as error:
        raise UserError(f"dns_hook cannot be run: {error.strerror}") from None


def _certificate(name: str, proof: str) -> bytes:
    """Returns the certificate, with its key, that answers a tls-alpn-01 challenge (RFC 8737 §3)."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string("CN=ACME challenge")
    octet_string = b"\x04\x20" + hashlib.sha256(proof.encode()).digest()
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .add_extension(x509.UnrecognizedExtension(ACME_IDENTIFIER, octet_string), critical=True)
        .sign(key, hashes.SHA256())
    )
    return to_pem(Credentials((certificate,), key))
