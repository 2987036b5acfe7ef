"""Keeps the certificates in use up to date, whether they are given, self-made or from an ACME authority."""

import asyncio
import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from cryptography import x509

from boundary.tasks import Tasks
from sheetbend.config.clients import without_ids
from sheetbend.control.health.judgement import Problem, ServerHealth
from sheetbend.control.nodes import Nodes
from sheetbend.control.tls import certificates, problems
from sheetbend.control.tls.certificates import Certificates
from sheetbend.node.node import Node
from sheetbend.node.running import RunningConfig
from transports.server.credentials import Challenges

if TYPE_CHECKING:
    from sheetbend.control.tls.acme.renewer import Renewer

log = logging.getLogger(__name__)

POLL_SECONDS = 2


class CertificateKeeper:
    def __init__(self, running: RunningConfig, lock: asyncio.Lock, health: ServerHealth, tasks: Tasks, nodes: Nodes):
        self._running, self._lock, self._health, self._tasks, self._nodes = running, lock, health, tasks, nodes
        self._renewals = certificates.Renewals()
        self._renewer: Renewer | None = None

    @property
    def given(self) -> Certificates:
        return certificates.given_among(self._running.components.config, self._running.tls.certificates)

    @property
    def names(self) -> list[str]:
        """The certificates' names, without any that holds a client's ID."""
        names = dict.fromkeys(name for each in self._running.tls.certificates for name in each.names)
        return without_ids(names, self._running.components.config.clients)

    @property
    def first_to_expire(self) -> x509.Certificate:
        return min((each.chain[0] for each in self._running.tls.certificates), key=lambda own: own.not_valid_after_utc)

    def problems(self) -> Iterator[Problem]:
        config, in_use, now = self._running.components.config, self._running.tls.certificates, datetime.now(UTC)
        yield from problems.expiry(self.first_to_expire, now)
        for each in in_use:
            yield from problems.chain_faults(each.chain, now)
        if config.tls.self_made:
            yield from problems.left_out(config.tls.names, in_use)
        elif (
            (name := config.local.server_name) and not config.tls.acme and any(each.encrypted for each in config.listen)
        ):
            yield from problems.uncovered(name.to_text(omit_final_dot=True).lower(), in_use)
        if self._renewals.stuck:
            text = "The certificate's files cannot be used, so the old one stays; see the log for the cause."
            yield Problem("the certificate's files", text)

    def use(self, new: Certificates) -> None:
        """Puts these certificates into use in every node, if they are new. The caller holds the lock."""
        old = self._running.tls.certificates
        if certificates.differ(new, old):
            self._running.tls.renew(*new)
            self._nodes.notify_all(Node.use_certificates, new)
            for end in (each.chain[0].not_valid_after_utc for each in new if each.chain not in [o.chain for o in old]):
                log.info("using a new certificate, valid until %s", end.date())

    def poll(self) -> bool:
        """Takes up renewals, and returns whether the names have changed. The caller holds the lock."""
        self._running.tls.tickets.current()
        old = self._running.tls.certificates
        new = self._renewals.poll(self._running.components.config, old) or old
        self.use(new)
        return [each.names for each in new] != [each.names for each in old]

    def follow_config(self) -> None:
        """Starts or stops ACME, as the configuration says.

        Call it once the workers serve: they answer the challenges.
        """
        config = self._running.components.config
        if self._renewer and not self._renewer.follow(config):
            self._renewer.withdraw()
            self._renewer = None
        if config.tls.acme and not self._renewer:
            from sheetbend.control.tls.acme.renewer import Renewer

            self._renewer = Renewer(config, self._health, self._nodes, self._publish, self._issued)
            self._renewer.start(self._tasks)

    def stop(self) -> None:
        if self._renewer:
            self._renewer.stop()

    async def _publish(self, challenges: Challenges) -> None:
        async with self._lock:  # so that a worker that is being forked misses nothing
            self._running.tls.challenges = challenges
            told = self._nodes.call_all(Node.answer_challenges, challenges)
        await told

    async def _issued(self) -> None:
        async with self._lock:
            self.use(certificates.complete(self._running.components.config, self.given))
