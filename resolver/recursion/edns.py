"""When to ask a server without EDNS (RFC 6891 §6.2.2 and §7). That costs the signatures, so it is never final."""

from collections.abc import Collection

import dns.rcode

from resolver.recursion.queries import OutgoingQuery
from resolver.recursion.servers import Servers
from resolver.rrcache.delegation import Address
from resolver.wire.requests import read_status

SILENCES_BEFORE_FALLBACK = 2

_REFUSALS = (dns.rcode.FORMERR, dns.rcode.NOTIMP, dns.rcode.BADVERS)


class EdnsChoice:
    """Chooses for the queries that put one question to one zone."""

    def __init__(self, servers: Servers, avoid: Collection[str], signed: bool) -> None:
        self._servers = servers
        self._avoid = avoid
        self._signed = signed
        self._suspects: set[Address] = set()
        """Silent, or refused EDNS with no OPT record, as a server that does not know it would."""

    def use(self, address: Address, silences: int) -> bool:
        """`silences` counts the question's unanswered queries, and is zero for the first query to this address."""
        if self._signed or self._needs_signatures(address):
            return True
        known = self._servers.stats(address).edns
        if known is None and silences >= SILENCES_BEFORE_FALLBACK and address not in self._suspects:
            self._suspects.add(address)
            return False
        return known is not False

    def is_refused(self, query: OutgoingQuery, reply: bytes) -> bool:
        """Whether an unusable reply says to ask again without EDNS."""
        if not query.edns or self._needs_signatures(query.address):
            return False
        rcode, knows_edns, _ = read_status(reply)
        ignorant = not knows_edns
        if rcode == dns.rcode.SERVFAIL:
            refused = ignorant and not self._signed and not self._servers.stats(query.address).edns
        else:
            refused = rcode in _REFUSALS
        if refused and ignorant:
            self._suspects.add(query.address)
        return refused

    def learn(self, query: OutgoingQuery) -> None:
        """Takes a query that got a usable reply."""
        if query.edns or query.address in self._suspects:
            self._servers.stats(query.address).edns = query.edns

    def _needs_signatures(self, address: Address) -> bool:
        return bool(self._avoid) and source(address, False) in self._avoid


def source(address: Address, edns: bool) -> str:
    """A server whose reply without EDNS was bogus still counts as untried with it."""
    return str(address) if edns else f"{address} without EDNS"
