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
from redis.exceptions import AskError, ResponseError

from boundary.tasks import Tasks
from resolver.cache import stored
from sheetbend.base.errors import ConfigError
from sheetbend.node.cache.flushes import Flushes
from sheetbend.node.wiring.specs import SharedCacheSpec

log = logging.getLogger(__name__)

GIVE_UP_SECONDS = 5
"""A server that is silent so long is down. Queries stop waiting for it much sooner."""
RETRY_SECONDS = 1
FLUSH_SECONDS = 2
"""How long a flush waits for the server. After that, deleting goes on in the background."""
QUEUED_WRITES = 4096
PROBE_KEYS = 32
"""The keys that are read to test the server. They are so many that a cluster keeps some on another node."""

Read = tuple[bytes, asyncio.Future[bytes | None]]


def check_url(url: str) -> None:
    try:
        pool = _client(url).connection_pool
        if pool.connection_kwargs.get("decode_responses"):
            raise ValueError("decode_responses cannot be set, as entries are not text")
        pool.make_connection()  # type: ignore[no-untyped-call]
    except (ValueError, TypeError) as error:
        raise ConfigError(f"cache.shared: {error}") from None


class RedisCache:
    """The core's `SharedCache`, on a Redis or Valkey server."""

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
        self._refuses_writes = False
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
                pipeline = self._client.pipeline(transaction=False)
                for key in keys:
                    if _below(cast(bytes, key)[len(self._prefix) :], top):
                        pipeline.unlink(key)
                await pipeline.execute()
        except Exception as error:
            log.warning("cannot flush the shared cache: %s", error)

    async def close(self) -> None:
        self.up = False
        self._talking.cancel()
        await self._tasks.finished()
        with suppress(Exception):
            await self._client.aclose()

    async def _talk(self) -> None:
        """Sends the queued commands, and reconnects. After any error, the server counts as down until a probe works."""
        while True:
            try:
                await self._exchange([b"probe%d" % number for number in range(PROBE_KEYS)], {})
                if not self.up:
                    log.info("the shared cache is back")
                self.up = True
                while await self._work.wait():
                    self._work.clear()
                    await self._serve_queued()
            except Exception as error:
                if self.up:
                    log.warning("the shared cache is down, and queries go on without it: %s", error)
                self.up = False
                _settle(self._reads, [])
                self._reads, self._writes = [], {}
                await asyncio.sleep(RETRY_SECONDS)

    async def _serve_queued(self) -> None:
        reads, writes, self._reads, self._writes = self._reads, self._writes, [], {}
        self._busy_since = asyncio.get_running_loop().time()
        values = []
        try:
            values = await self._exchange([key for key, _ in reads], writes)
        finally:
            self._busy_since = math.inf
            _settle(reads, values)

    async def _exchange(self, keys: list[bytes], writes: dict[bytes, tuple[bytes, int]]) -> list[bytes | None]:
        """Reads and writes in one round trip, and returns the values. Each command has one key, as clusters demand."""
        pipeline = self._client.pipeline(transaction=False)
        for key in keys:
            pipeline.get(self._prefix + key)
        for key, (value, ttl) in writes.items():
            pipeline.set(self._prefix + key, value, ex=ttl)
        results = await pipeline.execute(raise_on_error=False)
        if writes:
            self._note_refusals([result for result in results[len(keys) :] if isinstance(result, Exception)])
        return list(map(_value, results[: len(keys)]))

    def _note_refusals(self, refusals: list[Exception]) -> None:
        """Counts refused writes, and logs the first. A server that is full or read-only is still worth reading."""
        self._limits["shared_writes"] += len(refusals)
        if refusals and not self._refuses_writes:
            self._refuses_writes = True
            log.warning("the shared cache refuses a write; `shared_writes` counts any more: %s", refusals[0])


def _value(reply: object) -> bytes | None:
    """Returns the value in a reply to GET, or None for a miss. Raises ResponseError if the server refuses to read."""
    if isinstance(reply, AskError):  # MOVED is one too
        raise ResponseError("it is one node of a Redis Cluster, which is not supported; give a single server")
    if isinstance(reply, ResponseError) and not str(reply).startswith("WRONGTYPE"):
        raise ResponseError(f"it refuses GET: {reply}")
    return reply if isinstance(reply, bytes) else None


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
