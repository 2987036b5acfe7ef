"""The session through which `Server.resolve` asks, so that its queries are served and counted like any client's."""

import asyncio
from collections import deque
from ipaddress import ip_address

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.rdatatype

from boundary.gate import Gate
from boundary.items import Answer, Client, Query
from boundary.session import Session
from boundary.states import Ending
from resolver.resolutions import LIBRARY
from resolver.stages.middleware import IN_MIDDLEWARE
from sheetbend.config.fields import parse_name
from transports.framing import is_query


class LocalSession:
    """A boundary.session.SessionLink whose tickets are futures. It opens at the first query.

    Like any session it has `limits.queries_per_session` in flight at most. Further callers wait for their turn.
    """

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._session: Session | None = None
        self._waiting: set[asyncio.Future[bytes]] = set()
        self._unsent: deque[Query] = deque()

    async def ask(self, query: bytes, address: str, name: str = "", group: str = "") -> bytes:
        client = Client(str(ip_address(address)), LIBRARY, name=name, group=group)
        if not is_query(query):
            raise ValueError("the message is a response, not a query")
        self._session = self._session or self._gate.open_permanent(self, LIBRARY)
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        if name or IN_MIDDLEWARE.get():  # the queries in flight may be waiting for this one
            self._submit((reply, query, client))
        else:
            self._unsent.append((reply, query, client))
            self._fill(self._gate.limits.queries_per_session)
        return await reply

    def send(self, answers: list[Answer]) -> None:
        assert self._session
        for reply, wire, _ in answers:
            self._waiting.remove(reply)
            if reply.cancelled():
                self._session.withheld(1, Ending.CANCELLED)
            else:
                reply.set_result(wire)
                self._session.answered(1)
        self._fill(self._gate.limits.queries_per_session)

    def stop_input(self) -> None:
        assert self._session
        self._fill(len(self._waiting) + len(self._unsent))
        self._session.end_input()

    def finish(self) -> None:
        assert self._session
        self._session.close(Ending.SHUTDOWN)

    def release(self) -> None:
        waiting, self._waiting, self._session = self._waiting, set(), None
        waiting.update(reply for reply, _, _ in self._unsent)
        self._unsent.clear()
        for reply in waiting:
            if not reply.cancelled():
                reply.set_exception(RuntimeError("the server ended before it answered"))

    def _fill(self, most: int) -> None:
        while self._unsent and len(self._waiting) < most:
            if not (query := self._unsent.popleft())[0].cancelled():
                self._submit(query)

    def _submit(self, query: Query) -> None:
        assert self._session
        self._waiting.add(query[0])
        self._session.submit([query])


def name_text(name: object) -> str:
    if not isinstance(name, str | dns.name.Name):  # as text, None or bytes would pass for a name
        raise ValueError(f"{name!r} is not a str or a dns.name.Name")
    return str(name)


def make_query(name: str | dns.name.Name, rdtype: str | int) -> dns.message.Message:
    """Builds a query whose reply tells if it is validated (AD, RFC 6840 §5.7), or why it failed (EDNS, RFC 8914)."""
    try:
        kind = dns.rdatatype.RdataType.make(rdtype)
        return dns.message.make_query(parse_name(name_text(name)), kind, use_edns=0, flags=dns.flags.RD | dns.flags.AD)
    except dns.rdatatype.UnknownRdatatype:
        raise ValueError(f"{rdtype!r} is not a record type") from None
