"""One visit to the authority, as a process: it asks for advice, and orders a certificate if one is due.

It talks to the `Renewer` that started it, in pickles over its standard input and output.
"""

import logging
import pickle
import signal
import socket
import ssl
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any
from urllib.parse import urlsplit

import requests
from acme import errors, messages
from cryptography import x509

from sheetbend.base.ca_files import read_authorities
from sheetbend.base.errors import UserError
from sheetbend.base.files import replacing
from sheetbend.control.tls.acme.authority import Authority, NotValidatedError, Proofs, describe
from sheetbend.control.tls.acme.job import Job, Outcome
from sheetbend.control.tls.acme.proofs import for_listeners, in_the_dns
from sheetbend.control.tls.credentials import from_pem, stored
from transports.endpoint import is_address

ADVICE_SECONDS = 6 * 3600
"""Between visits, unless the authority says otherwise."""
SHORTEST_ADVICE, LONGEST_ADVICE = 5, 86400
LONGEST_REASON = 600


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # unwinding takes the DNS records back
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    logging.disable()
    _resolve_through_the_server()
    with suppress(EOFError, BrokenPipeError):  # the server has gone
        outcome = visit(pickle.load(sys.stdin.buffer))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _send(outcome)


def visit(job: Job) -> Outcome:
    authority = None
    try:
        job.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        authority = Authority(job.settings, job.file.with_name("account-key.pem"), _trusted(job))
        current = stored(job.file)
        fits = current and set(current.names) == set(job.settings.names)
        if current and fits and (wait := _until_next_visit(authority, current.chain[0])):
            return Outcome(wait)
        authority.connect()
        _order(job, authority)
    except Exception as error:  # also what the library makes of a reply that is no ACME
        reason = "".join(each if each.isprintable() else " " for each in _reason(error, job))[:LONGEST_REASON]
        hold = authority.retry_after(of_failure=True) if authority else 0
        return Outcome(hold, failure=reason, reached=not isinstance(error, OSError | errors.ClientError))
    return Outcome(issued=True)


def _until_next_visit(authority: Authority, certificate: x509.Certificate) -> float:
    """Zero if it is due. Without advice, that is when a third of its life is left."""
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


def _order(job: Job, authority: Authority) -> None:
    failures = []
    for kind in job.challenges:
        try:
            pem = authority.order(kind, partial(_prove, job, kind))
        except NotValidatedError as error:
            failures.append(str(error))
            continue
        if set(from_pem(pem, pem, "the authority's reply", "the new key").names) != set(job.settings.names):
            raise UserError("the authority has certified other names than we asked for")
        with replacing(job.file) as file:
            file.write(pem)
        return
    raise UserError("; ".join(failures))


def _prove(job: Job, kind: str, proofs: Proofs) -> AbstractContextManager[object]:
    if job.settings.dns_hook:
        return in_the_dns(job.settings.dns_hook, proofs)
    return nullcontext(_ask(for_listeners(kind, proofs)))


def _trusted(job: Job) -> str:
    """requests takes only a path, and has roots of its own in place of the system's."""
    if not job.settings.ca_file:
        paths = ssl.get_default_verify_paths()
        return paths.cafile or paths.capath or paths.openssl_cafile
    with replacing(path := job.file.with_name("trusted.pem")) as file:
        file.write(read_authorities(job.settings.ca_file).encode())
    return str(path)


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


def _resolve_through_the_server() -> None:
    """The system may have no resolver but this server, and may not trust it before it has a certificate."""
    system, addresses_of = socket.getaddrinfo, cache(_ask)

    def resolve(host: str, *more: Any, **options: Any) -> list[Any]:
        addresses = [] if is_address(host) else addresses_of(host)
        return [found for address in addresses or [host] for found in system(address, *more, **options)]

    socket.getaddrinfo = resolve  # type: ignore[assignment]


def _ask(question: object) -> Any:
    _send(question)
    return pickle.load(sys.stdin.buffer)


def _send(message: object) -> None:
    data = pickle.dumps(message)
    sys.stdout.buffer.write(len(data).to_bytes(4) + data)
    sys.stdout.buffer.flush()
