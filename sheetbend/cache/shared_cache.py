"""Redis or Valkey as the second cache level. One task talks to it, in batches, and queries never depend on it."""

import asyncio
import logging
import math
from collections import Counter
from contextlib import suppress
from typing import cast

import dns.exception
import dns.name
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from boundary.tasks import Tasks
from resolver.cache import stored
from sheetbend.cache.flushes import Flushes
from sheetbend.errors import ConfigError
from sheetbend.wiring.specs import SharedCacheSpec

log = logging.getLogger(__name__)

GIVE_UP_SECONDS = 5
"""A server that is silent so long is down. Queries stop waiting for it much sooner."""
RETRY_SECONDS = 1
FLUSH_SECONDS = 2
"""After that, deleting goes on in the background."""
QUEUED_WRITES = 4096

Read = tuple[bytes, asyncio.Future[bytes | None]]


def check_url(url: str) -> None:
    try:
        _client(url).connection_pool.make_connection()  # type: ignore[no-untyped-call]
    except (ValueError, TypeError) as error:
        raise ConfigError(f"cache.shared: {error}") from None


class RedisCache:
    """A resolver.stages.SharedCache."""

    def __init__(self, spec: SharedCacheSpec, flushes: Flushes, limits: Counter[str]) -> None:
        self.up = True
        self._client = _client(spec.url)
        self._prefix = f"sheetbend:{stored.VERSION}:{spec.fingerprint[:16].hex()}:".encode()
        self._patience = spec.timeout
        self._flushes = flushes
        self._limits = limits
        self._reads: list[Read] = []
        self._writes: dict[bytes, tuple[bytes, int]] = {}
        self._work = asyncio.Event()
        self._busy_since = math.inf
        self._tasks = Tasks()
        self._talking = self._tasks.spawn(self._talk(), "shared cache")

    async def get(self, key: bytes, deadline: float) -> bytes | None:
        loop = asyncio.get_running_loop()
        now = loop.time()
        if not self.up or now - self._busy_since > self._patience:
            self._limits["shared_timeout"] += 1
            return None
        reply: asyncio.Future[bytes | None] = loop.create_future()
        self._reads.append((key, reply))
        self._work.set()
        await asyncio.wait([reply], timeout=min(self._patience, (deadline - now) / 2))
        if not reply.done():
            self._limits["shared_timeout"] += 1
            return None
        data = reply.result()
        return None if not data or self._flushes.forbid(key, data) else data

    def put(self, key: bytes, value: bytes, ttl: int) -> None:
        if len(self._writes) >= QUEUED_WRITES:
            self._limits["shared_writes"] += 1
        elif self.up:
            self._writes[key] = value, ttl
            self._work.set()

    async def remove(self, top: dns.name.Name) -> None:
        """Deletes the answers at and below a name for all machines, as far as the server allows."""
        await asyncio.wait([self._tasks.spawn(self._remove(top), "flushing the shared cache")], timeout=FLUSH_SECONDS)

    async def _remove(self, top: dns.name.Name) -> None:
        try:
            cursor = None
            while self.up and cursor != 0:
                cursor, keys = await self._client.scan(cursor or 0, match=self._prefix + b"*", count=512)
                if doomed := [key for key in keys if _below(cast(bytes, key)[len(self._prefix) :], top)]:
                    await self._client.unlink(*doomed)
        except Exception as error:
            log.warning("cannot flush the shared cache: %s", error)

    async def close(self) -> None:
        self.up = False
        self._talking.cancel()
        await self._tasks.finished()
        with suppress(Exception):
            await self._client.aclose()

    async def _talk(self) -> None:
        """Whatever goes wrong with the server, or with a thing that is no Redis at all, means that it is down."""
        while True:
            try:
                await self._client.ping()
                if not self.up:
                    log.info("the shared cache is back")
                self.up = True
                while await self._work.wait():
                    self._work.clear()
                    await self._exchange()
            except Exception as error:
                if self.up:
                    log.warning("the shared cache is down, and queries go on without it: %s", error)
                self.up = False
                _settle(self._reads, [])
                self._reads, self._writes = [], {}
                await asyncio.sleep(RETRY_SECONDS)

    async def _exchange(self) -> None:
        reads, writes, self._reads, self._writes = self._reads, self._writes, [], {}
        pipeline = self._client.pipeline(transaction=False)
        if reads:
            pipeline.mget([self._prefix + key for key, _ in reads])
        for key, (value, ttl) in writes.items():
            pipeline.set(self._prefix + key, value, ex=ttl)
        self._busy_since = asyncio.get_running_loop().time()
        results = []
        try:
            results = await pipeline.execute(raise_on_error=False)
        finally:
            self._busy_since = math.inf
            _settle(reads, results[0] if results and isinstance(results[0], list) else [])
        # A server that is full or read-only refuses writes, and is still worth reading.
        self._limits["shared_writes"] += sum(isinstance(result, Exception) for result in results[bool(reads) :])


def _client(url: str) -> Redis:
    client: Redis = Redis.from_url(
        url,
        socket_timeout=GIVE_UP_SECONDS,
        socket_connect_timeout=GIVE_UP_SECONDS,
        retry=Retry(NoBackoff(), 1),  # for a connection that the server closed while it was idle
        protocol=2,
    )
    return client


def _settle(reads: list[Read], values: list[bytes | None]) -> None:
    for at, (_, reply) in enumerate(reads):
        reply.set_result(values[at] if at < len(values) else None)


def _below(slot: bytes, top: dns.name.Name) -> bool:
    try:
        return dns.name.from_wire(slot, 0)[0].is_subdomain(top)
    except dns.exception.DNSException:
        return True
