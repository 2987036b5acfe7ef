"""The conversation with a certificate authority, through Certbot's `acme` library."""

import random
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

import josepy
import requests
from acme import challenges, client, crypto_util, errors, messages
from cryptography import x509
from cryptography.hazmat.primitives import serialization as pem
from requests.adapters import HTTPAdapter

from sheetbend.base.ca_files import read_ca_file
from sheetbend.base.errors import UserError
from sheetbend.control.tls.acme.job import Job
from sheetbend.control.tls.credentials import new_key

REQUEST_SECONDS = 30
WAIT_SECONDS = 300
"""How long we wait for a validation, and again for the certificate."""
NONCE_ROUNDS = 20

Proofs = dict[str, list[str]]
"""The key authorizations (RFC 8555 §8.1) by name. A name and its wildcard have one each."""


class NotValidatedError(UserError):
    """The authority could not validate a name with this kind of challenge."""


class _Renewal(messages.NewOrder):
    replaces: str = josepy.field("replaces")


class _Network(client.ClientNetwork):
    replaces = ""
    """The certificate that the next order renews (RFC 9773 §5)."""

    def post(self, url: str, obj: Any, **options: Any) -> requests.Response:
        """Sends a request, and repeats it while its nonce is rejected. The library would give up at the second time."""
        if self.replaces and isinstance(obj, messages.NewOrder):
            obj = _Renewal(identifiers=obj.identifiers, replaces=self.replaces)
        for _ in range(NONCE_ROUNDS):
            try:
                return super().post(url, obj, **options)
            except messages.Error as error:
                if error.code != "badNonce":
                    raise
        return super().post(url, obj, **options)


class _Trusting(HTTPAdapter):
    """Makes requests verify with our TLS context. By itself it takes CAs only as a path, and ignores the system's."""

    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__()
        self._context = context

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, {"ssl_context": self._context, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, *_: Any, **__: Any) -> None:
        """Adds no roots. The context verifies the certificate."""


class Authority:
    def __init__(self, job: Job, account_key: bytes) -> None:
        """Prepares the client, and sends nothing yet. Raises ConfigError."""
        self._settings, self._binding_key = job.settings, job.binding_key()
        self._key = josepy.JWKEC(key=pem.load_pem_private_key(account_key, None))
        self._network = _Network(self._key, None, josepy.ES256, True, "sheetbend", REQUEST_SECONDS)
        trusted = read_ca_file(job.settings.ca_file) if job.settings.ca_file else None
        self._network.session.mount("https://", _Trusting(ssl.create_default_context(cadata=trusted)))
        self._last: requests.Response | None = None
        self._network.session.hooks["response"].append(lambda response, **_: setattr(self, "_last", response))

    def connect(self) -> None:
        directory = client.ClientV2.get_directory(self._settings.directory, self._network)
        self._client = client.ClientV2(directory, self._network)

    def retry_after(self, *, of_failure: bool = False) -> float:
        """Returns the seconds that the last response asked us to wait, or zero (RFC 9110 §10.2.3)."""
        if self._last is None or (of_failure and self._last.ok):
            return 0
        text = self._last.headers.get("Retry-After", "").strip()
        with suppress(ValueError, TypeError, OverflowError):
            return float(text) if text.isdigit() else max(0, parsedate_to_datetime(text).timestamp() - time.time())
        return 0

    def advice(self, certificate: x509.Certificate) -> datetime | None:
        """Returns the time to renew, if the authority gives one (RFC 9773)."""
        random.seed(certificate.serial_number)  # the same point of the window at each attempt
        before = self._last
        moment, _ = self._client.renewal_time(certificate.public_bytes(pem.Encoding.PEM))
        if self._last is not None and self._last is not before:
            self._network.replaces = self._last.url.rpartition("/")[2]
        return moment and moment.astimezone(UTC)

    def order(self, kind: str, prove: Callable[[Proofs], AbstractContextManager[object]]) -> bytes:
        """Returns a new key and its chain, in PEM form. The challenges are answered inside `prove`."""
        self._sign_in()
        key = new_key()
        order = self._new_order(crypto_util.make_csr(key, list(dict.fromkeys(self._settings.names))))
        pending = [each for each in order.authorizations if each.body.status != messages.STATUS_VALID]
        chosen = [_challenge(each, kind) for each in pending]
        proofs: Proofs = {}
        thumbprint = josepy.encode_b64jose(self._key.thumbprint())
        for authorization, challenge in zip(pending, chosen, strict=True):
            token = challenge.to_json()["token"]
            proofs.setdefault(authorization.body.identifier.value, []).append(f"{token}.{thumbprint}")
        with prove(proofs):
            for challenge in chosen:
                if challenge.status == messages.STATUS_PENDING:
                    self._client.answer_challenge(challenge, challenges.HTTP01Response())  # `{}`, for every kind
            self._await_validation(pending, kind)
        order = self._client.finalize_order(order, datetime.now() + timedelta(seconds=WAIT_SECONDS))
        return key + order.fullchain_pem.encode()

    def _sign_in(self) -> None:
        if self._network.account:
            return
        binding, key_id = None, self._settings.eab_key_id
        if key_id:  # RFC 8555 §7.3.4
            directory, public_key = self._client.directory, self._key.public_key()
            binding = messages.ExternalAccountBinding.from_data(public_key, key_id, self._binding_key, directory)
        account = messages.NewRegistration.from_data(
            email=self._settings.email, external_account_binding=binding, terms_of_service_agreed=True
        )
        try:
            self._client.new_account(account)
        except messages.Error as error:
            if not key_id and self._client.external_account_required():
                raise UserError("the authority needs an external account; set eab_key_id and eab_key_file") from error
            raise
        except errors.ConflictError as known:
            self._network.account = messages.RegistrationResource(uri=known.location, body=messages.Registration())

    def _new_order(self, request: bytes) -> messages.OrderResource:
        try:
            return self._client.new_order(request)
        except (errors.ConflictError, messages.Error):
            if not self._network.replaces or self.retry_after(of_failure=True):
                raise
        self._network.replaces = ""  # an earlier order may have claimed it, or another account
        return self._client.new_order(request)

    def _await_validation(self, pending: Sequence[messages.AuthorizationResource], kind: str) -> None:
        deadline, pause = time.monotonic() + WAIT_SECONDS, 0.25
        for authorization in pending:
            while (body := self._client.poll(authorization)[0].body).status == messages.STATUS_PENDING:
                pause = self.retry_after() or min(2 * pause, 5)
                if time.monotonic() + pause > deadline:
                    raise errors.TimeoutError
                time.sleep(pause)
            if body.status != messages.STATUS_VALID:
                reason = next((describe(each.error) for each in body.challenges if each.error), body.status.name)
                raise NotValidatedError(f"{kind} for {body.identifier.value} failed: {reason}")


def describe(error: messages.Error) -> str:
    details = "; ".join(str(each.detail or each.title or "") for each in (error, *(error.subproblems or ())))
    return f"{details} ({str(error.typ).rpartition(':')[2]})"


def _challenge(authorization: messages.AuthorizationResource, kind: str) -> messages.ChallengeBody:
    for challenge in authorization.body.challenges:
        if challenge.to_json()["type"] == kind:
            return challenge
    raise NotValidatedError(f"the authority offers no {kind} for {authorization.body.identifier.value}")
