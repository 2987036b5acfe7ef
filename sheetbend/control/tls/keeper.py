"""Keeps the certificates in use up to date, whether they are given, self-made or from an ACME authority."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from cryptography import x509

from sheetbend.config.clients import without_ids
from sheetbend.control.health.judgement import Problem
from sheetbend.control.runtime import Runtime
from sheetbend.control.tls import certificates, problems
from sheetbend.control.tls.certificates import Certificates
from sheetbend.node.node import Node

if TYPE_CHECKING:
    from sheetbend.control.tls.acme.renewer import Renewer

log = logging.getLogger(__name__)

POLL_SECONDS = 2


class CertificateKeeper:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._tls = runtime, runtime.running.tls
        self._renewals = certificates.Renewals()
        self._renewer: Renewer | None = None

    @property
    def given(self) -> Certificates:
        return certificates.given_among(self._runtime.config, self._tls.certificates)

    @property
    def names(self) -> list[str]:
        """The certificates' names, without any that holds a client's ID."""
        names = dict.fromkeys(name for each in self._tls.certificates for name in each.names)
        return without_ids(names, self._runtime.config.clients)

    @property
    def first_to_expire(self) -> x509.Certificate:
        return min((each.chain[0] for each in self._tls.certificates), key=lambda own: own.not_valid_after_utc)

    def problems(self) -> Iterator[Problem]:
        config, in_use, now = self._runtime.config, self._tls.certificates, datetime.now(UTC)
        yield from problems.expiry(self.first_to_expire, now)
        for each in in_use:
            yield from problems.chain_faults(each.chain, now)
        name = config.local.server_name
        if config.tls.self_made:
            yield from problems.left_out(config.tls.names, in_use)
        elif name and any(each.encrypted for each in config.listen):
            yield from problems.uncovered(name, certificates.names_for(config, self.given))
        if self._renewals.stuck:
            text = "The certificate's files cannot be used, so the old one stays; see the log for the cause."
            yield Problem("the certificate's files", text)

    def use(self, new: Certificates) -> None:
        """Puts these certificates into use in every node, if they are new. The caller holds the lock."""
        old = self._tls.certificates
        if certificates.differ(new, old):
            self._tls.renew(*new)
            self._runtime.nodes.notify_all(Node.use_certificates, new)
            for end in (each.chain[0].not_valid_after_utc for each in new if each.chain not in [o.chain for o in old]):
                log.info("using a new certificate, valid until %s", end.date())

    def poll(self) -> bool:
        """Takes up renewals, and returns whether the names have changed. The caller holds the lock."""
        self._tls.tickets.current()
        old = self._tls.certificates
        new = self._renewals.poll(self._runtime.config, old) or old
        self.use(new)
        return [each.names for each in new] != [each.names for each in old]

    def follow_config(self) -> None:
        """Starts or stops ACME, as the configuration says. Call it once the nodes serve, as they answer challenges."""
        if self._renewer and not self._renewer.goes_on():
            self._renewer = None
        if self._runtime.config.tls.acme and not self._renewer:
            from sheetbend.control.tls.acme.renewer import Renewer

            self._renewer = Renewer(self._runtime, self._issued)

    async def _issued(self) -> None:
        async with self._runtime.lock:
            self.use(certificates.complete(self._runtime.config, self.given))
