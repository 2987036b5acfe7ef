"""The control plane's care of the certificates: renewed files, the self-made one, and a certificate authority."""

import asyncio
import logging
from typing import TYPE_CHECKING

from cryptography import x509

from boundary.tasks import Tasks
from sheetbend.config.clients import without_ids
from sheetbend.control.health.judgement import Health
from sheetbend.control.nodes import Nodes
from sheetbend.control.tls import certificates
from sheetbend.control.tls.certificates import Certificates
from sheetbend.node.node import Node
from sheetbend.node.running import RunningConfig
from transports.server.credentials import Challenges

if TYPE_CHECKING:
    from sheetbend.control.tls.acme.renewer import Renewer

log = logging.getLogger(__name__)

POLL_SECONDS = 2


class CertificateKeeper:
    def __init__(self, running: RunningConfig, lock: asyncio.Lock, health: Health, tasks: Tasks, nodes: Nodes):
        self._running, self._lock, self._health, self._tasks, self._nodes = running, lock, health, tasks, nodes
        self._renewals = certificates.Renewals()
        self._renewer: Renewer | None = None

    @property
    def given(self) -> Certificates:
        return certificates.given_among(self._running.components.config, self._running.tls.certificates)

    @property
    def names(self) -> list[str]:
        """Those that anybody may see."""
        names = (name for each in self._running.tls.certificates for name in each.names)
        return without_ids(names, self._running.components.config.clients)

    @property
    def first_to_expire(self) -> x509.Certificate:
        return min((each.chain[0] for each in self._running.tls.certificates), key=lambda own: own.not_valid_after_utc)

    def start(self) -> None:
        """Once the workers serve: they answer the challenges."""
        certificates.warn_if_expired(self._running.tls.certificates)
        self.follow_config()

    def use(self, new: Certificates) -> None:
        """The caller holds the lock."""
        old = self._running.tls.certificates
        if certificates.differ(new, old):
            self._running.tls.renew(*new)
            self._nodes.notify_all(Node.use_certificates, new)
            for end in (each.chain[0].not_valid_after_utc for each in new if each.chain not in [o.chain for o in old]):
                log.info("using a new certificate, valid until %s", end.date())
            certificates.warn_if_expired(new)

    def poll(self) -> bool:
        """Takes up renewals, and returns whether the names have changed. The caller holds the lock."""
        self._running.tls.tickets.current()
        old = self._running.tls.certificates
        new = self._renewals.poll(self._running.components.config, old) or old
        self.use(new)
        return [each.names for each in new] != [each.names for each in old]

    def follow_config(self) -> None:
        config = self._running.components.config
        if self._renewer and not self._renewer.follows(config):
            self._renewer.withdraw()
            self._renewer = None
        if self._renewer:
            self._renewer.retry()
        elif config.tls.acme:
            from sheetbend.control.tls.acme.renewer import Renewer

            self._renewer = Renewer(config, self._health, self._publish, self._nodes.addresses, self._issued)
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
            self.poll()
