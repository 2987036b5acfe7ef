"""What the server does for the child process that attempts to obtain a certificate."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from sheetbend.base import durable
from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.control.runtime import Runtime
from sheetbend.control.tls.acme.job import Job
from sheetbend.control.tls.acme.propagation import wait_for_records
from sheetbend.control.tls.acme.quota import Quota
from sheetbend.control.tls.credentials import from_pem
from sheetbend.node.node import Node
from transports.server.credentials import Challenges


@dataclass
class Assistant:
    """The calls that the child process which orders a certificate makes on the server, through its channel."""

    runtime: Runtime
    job: Job
    quota: Quota
    issued: Callable[[], Awaitable[None]]
    """Puts the stored certificate into use."""

    async def addresses(self, host: str) -> list[str]:
        return await self.runtime.addresses(host)

    async def reason_to_wait(self) -> str:
        """Returns why the authority's limits forbid an order now, or an empty text if they allow one."""
        return self.quota.wait()[1]

    async def publish(self, challenges: Challenges) -> None:
        """Has the listeners answer these challenges, and no others."""
        async with self.runtime.lock:  # so that a worker that is being forked misses nothing
            self.runtime.running.tls.challenges = challenges
            told = self.runtime.nodes.call_all(Node.answer_challenges, challenges)
        await told

    async def show_on_listeners(self, challenges: Challenges) -> None:
        await self.publish(challenges)
        await in_thread(self.quota.count_validation)

    async def await_in_dns(self, records: Mapping[str, Sequence[str]]) -> None:
        await wait_for_records(records, self.runtime)
        await in_thread(self.quota.count_validation)

    async def validated(self) -> None:
        await in_thread(self.quota.forgive_validation)

    async def keep(self, pem: bytes) -> None:
        """Serves a new certificate, even if the disk cannot take it yet. Raises UserError."""
        credentials = from_pem(pem, pem, "the authority's reply", "the new key")
        life = credentials.chain[0].not_valid_after_utc - credentials.chain[0].not_valid_before_utc
        await in_thread(lambda: self.quota.count_certificate(life.total_seconds()))
        if set(credentials.names) != set(self.job.settings.names):
            raise UserError("the authority has certified other names than we asked for")
        await in_thread(lambda: durable.save(self.job.file, pem))
        await self.issued()
