"""A scripted upstream on real UDP and TCP sockets, in a thread of its own."""

import asyncio
import hashlib
import threading
from collections import Counter
from contextlib import suppress

import dns.exception
import dns.flags
import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset

from tests.support.programs import free_port


def address_of(name):
    """Each name has an address of its own, so that a test can tell whose answer it got."""
    digest = hashlib.sha256(str(name).lower().rstrip(".").encode()).digest()
    return f"198.{18 + digest[0] % 2}.{digest[1]}.{digest[2]}"


def standard_reply(query, ttl=300):
    """A first label that begins with `nx` does not exist, and one with `big` has 40 KB of TXT. Others have an A."""
    question = query.question[0]
    reply = dns.message.make_response(query, recursion_available=True)
    label = question.name.labels[0].lower()
    if label.startswith(b"big") and question.rdtype == dns.rdatatype.TXT:
        texts = [f"{number:03}{'x' * 197}" for number in range(190)]
        reply.answer.append(dns.rrset.from_text_list(question.name, ttl, "IN", "TXT", texts))
    elif question.rdtype == dns.rdatatype.A and not label.startswith(b"nx"):
        reply.answer.append(dns.rrset.from_text(question.name, ttl, "IN", "A", address_of(question.name)))
    else:
        reply.set_rcode(dns.rcode.NXDOMAIN if label.startswith(b"nx") else dns.rcode.NOERROR)
        reply.authority.append(dns.rrset.from_text(".", ttl, "IN", "SOA", f"ns. mail. 1 1 1 1 {ttl}"))
    return reply


class Upstream:
    """Assign `reply` (from query to message, or to None for silence) and `delay`, or `hold()` and `release()`."""

    def __init__(self):
        self.port = free_port()
        self.url = f"udp://127.0.0.1:{self.port}"
        self.reply = standard_reply
        self.delay = 0
        self.queries = []
        self.asked = Counter()
        """By name, in lower case and with its last dot."""
        self._holds_probes = True
        self._open = threading.Event()
        self._open.set()
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self):
        self._thread.start()
        assert self._ready.wait(60)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def hold(self, *, probes=True):
        """Queries are recorded, and their replies wait for `release`. Without `probes`, it still passes for alive."""
        self._holds_probes = probes
        self._open.clear()

    def release(self):
        self._open.set()

    async def _serve(self):
        self._loop, self._stop, self._tasks = asyncio.get_running_loop(), asyncio.Event(), set()
        protocol = type("Datagrams", (asyncio.DatagramProtocol,), {})()  # the base class has no attributes to set
        protocol.datagram_received = lambda wire, peer: self._spawn(wire, lambda data: udp.sendto(data, peer), True)
        udp, _ = await self._loop.create_datagram_endpoint(lambda: protocol, ("127.0.0.1", self.port))
        tcp = await asyncio.start_server(self._connection, "127.0.0.1", self.port)
        self._ready.set()
        await self._stop.wait()
        udp.close()
        tcp.close()

    async def _connection(self, reader, writer):
        def send(data):
            if not writer.is_closing():
                writer.write(len(data).to_bytes(2) + data)

        with suppress(EOFError, OSError, asyncio.CancelledError):
            while True:
                wire = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
                self._spawn(wire, send, False)
        writer.close()

    def _spawn(self, wire, send, datagram):
        task = self._loop.create_task(self._answer(dns.message.from_wire(wire), send, datagram))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, query, send, datagram):
        self.queries.append(query)
        self.asked[query.question[0].name.to_text().lower()] += 1
        await asyncio.sleep(self.delay)
        while not self._open.is_set() and (self._holds_probes or len(query.question[0].name) > 1):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        if reply := self.reply(query):
            send(reply.to_wire(max_size=max(512, query.payload) if datagram else 65535, prefer_truncation=True))
