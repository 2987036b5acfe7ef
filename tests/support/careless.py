"""A small DNS server on TCP or TLS with faults to order, for showing that the benchmark sees them."""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager

import dns.asyncquery
import dns.message
import dns.rrset

from sheetbend.bench.plan import Destination
from transports.endpoint import parse_server


class Careless:
    """Answers after `delay`. With `drops`, the end of input ends the session and its work, as is usual.

    With `upstream` (a port) it forwards, and caches what comes back. After `answers_per_session` queries it closes
    its socket or, if it `lingers`, sends its FIN and reads on until the client has closed too.
    """

    def __init__(self, delay=0.0, drops=False, upstream=None, spoil=None, answers_per_session=None, lingers=False):
        self.delay, self.drops, self.upstream, self.spoil = delay, drops, upstream, spoil
        self.answers_per_session, self.lingers = answers_per_session, lingers
        self.stalled_until = 0
        self.questions = Counter()
        self.cache = {}

    @asynccontextmanager
    async def listening(self, tls=None):
        self.listener = listener = await asyncio.start_server(self._session, "127.0.0.1", 0, ssl=tls)
        url = f"{'tls' if tls else 'tcp'}://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        try:
            yield Destination(parse_server(url), "127.0.0.1", insecure=True, timeout=60)
        finally:
            listener.close()

    async def _session(self, reader, writer):
        work = []
        try:
            while len(work) != self.answers_per_session:
                query = dns.message.from_wire(await reader.readexactly(int.from_bytes(await reader.readexactly(2))))
                self.questions[query.question[0].to_text()] += 1
                work.append(asyncio.create_task(self._answer(query, writer)))
        except (asyncio.IncompleteReadError, OSError):
            await asyncio.sleep(0.01)  # lets the work begin
            for task in work if self.drops else []:
                task.cancel()
        await asyncio.gather(*work, return_exceptions=True)
        if self.lingers:
            writer.write_eof()
            await reader.read()
        writer.close()

    async def _answer(self, query, writer):
        name = query.question[0].name
        response = dns.message.make_response(query)
        if self.upstream and name not in self.cache:
            self.cache[name] = (await dns.asyncquery.udp(query, "127.0.0.1", port=self.upstream)).answer
        response.answer = self.cache.get(name) or [dns.rrset.from_text(name, 60, "IN", "A", "192.0.2.9")]
        await asyncio.sleep(max(self.delay, self.stalled_until - time.monotonic()))
        if self.spoil:
            self.spoil(response)
        writer.write(response.to_wire(prepend_length=True))
