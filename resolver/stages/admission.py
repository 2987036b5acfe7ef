"""Admission: who may ask, how often, and which messages are served."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from boundary.items import Client
from boundary.networks import Network, within
from boundary.pauses import recent_pause
from resolver.cache.entry import Entry, failure
from resolver.resolutions import LIBRARY
from resolver.stages.query import TRUNCATE, Answer
from resolver.verdict import Kind, Verdict
from resolver.wire.queries import Fault, QueryFlags
from resolver.wire.records import Key

METERED_CLIENTS = 262144
"""In one second. More can only be forged addresses, and they are sent to TCP."""


def _refusal(entry: Entry, source: str = "") -> Answer:
    return Answer(entry, Verdict(Kind.REFUSED, "admission", source))


def _unsupported(text: str, rcode: int) -> Answer:
    return _refusal(failure(EDECode.NOT_SUPPORTED, text, rcode))


NOT_ALLOWED = _refusal(
    failure(EDECode.PROHIBITED, "the server's allow or deny list excludes this address", dns.rcode.REFUSED), "allow"
)
TOO_FAST = _refusal(
    failure(EDECode.OTHER, "too many queries a second from this client", dns.rcode.REFUSED), "queries_per_second"
)
USE_TCP = _refusal(TRUNCATE, "queries_per_second")
MALFORMED = _refusal(Entry(dns.rcode.FORMERR))
BAD_COOKIE = _refusal(Entry(dns.rcode.BADCOOKIE))
OTHER_CLASS = _unsupported("only class IN is resolved", dns.rcode.REFUSED)

_BY_FAULT = {
    Fault.MALFORMED: MALFORMED,
    Fault.OPCODE: _unsupported("only the QUERY opcode is supported", dns.rcode.NOTIMP),
    Fault.EDNS_VERSION: _refusal(Entry(dns.rcode.BADVERS)),
    Fault.COOKIE_ONLY: Answer(Entry(dns.rcode.NOERROR), Verdict(Kind.LOCAL, "identity")),
    Fault.TSIG: _unsupported("TSIG is not supported", dns.rcode.REFUSED),
}
# RFC 6895 §3.1: types 0 and 128 to 254 hold no data to look up.
_BY_TYPE: dict[int, Answer] = {
    **dict.fromkeys((0, *range(128, 255)), _unsupported("this query type is not supported", dns.rcode.NOTIMP)),
    **dict.fromkeys((RdataType.AXFR, RdataType.IXFR), _unsupported("zone transfers are not served", dns.rcode.REFUSED)),
    **dict.fromkeys((RdataType.OPT, RdataType.TSIG), MALFORMED),
}


@dataclass(frozen=True, kw_only=True)
class Access:
    allow: Sequence[Network]
    deny: Sequence[Network] = ()
    exempt: Sequence[Network] = ()
    """Free of the limit on queries a second."""
    rates: Mapping[str, int] = field(default_factory=dict)
    """Queries a second, by `ClientState.network`, for the clients with a limit of their own."""
    cookies: Callable[[bytes, str, int], tuple[bytes, bool]] = lambda *_: (b"", False)
    """From a query's cookie, its address and the time: the answer's cookie, and whether the query's is valid."""


class Admission:
    """Judges clients, by their address or name, and their rate."""

    def __init__(self, access: Access, rate: int, acted: Counter[str]) -> None:
        self._access, self._rate, self._rates = access, rate, access.rates
        self._acted = acted
        self._second = 0
        self._seconds = 1.0
        """Whose queries are counted in this one. After a pause they are several."""
        self._asked: dict[str, int] = {}

    def meter_of(self, client: Client, network: str) -> str | None:
        """What `check_client` takes: None for a stranger, and an empty text for a client whose rate has no limit."""
        access = self._access
        if within(client.address, access.deny) or not (client.name or within(client.address, access.allow)):
            return None
        if client.transport == LIBRARY:
            return ""
        if network in self._rates:
            return network if self._rates[network] else ""
        if not self._rate or within(client.address, access.exempt):
            return ""
        # Datagrams are counted apart, so that forged ones cannot use up an address's share of TCP.
        return f"udp {network}" if client.datagram else network

    def check_query(self, meter: str | None, client: Client, flags: QueryFlags, now: int) -> Answer | None:
        """Returns the refusal of this client's query, or None. A valid cookie proves the address, as TCP does."""
        if not flags.cookie:
            return self.check_client(meter, client.datagram, now)
        if (meter or flags.fault) and self._access.cookies(flags.cookie, client.address, now)[1]:
            return self.check_client(meter and meter.removeprefix("udp "), False, now)
        tested = flags.fault is Fault.COOKIE_ONLY and len(flags.cookie) > 8  # RFC 7873 §5.4
        return self.check_client(meter, client.datagram, now) or (BAD_COOKIE if tested else None)

    def check_client(self, meter: str | None, datagram: bool, now: int) -> Answer | None:
        """Counts one query, and refuses it if it must."""
        if meter is None:
            self._acted["allow"] += 1
            return NOT_ALLOWED
        if not meter:
            return None
        if now != self._second:
            self._second, self._seconds = now, 1 + recent_pause()
            self._asked.clear()
        asked = self._asked.get(meter, 0)
        crowded = not asked and datagram and len(self._asked) >= METERED_CLIENTS
        if crowded or asked >= self._rates.get(meter, self._rate) * self._seconds:
            self._acted["queries_per_second"] += 1
            return USE_TCP if datagram else TOO_FAST
        self._asked[meter] = asked + 1
        return None


def check_message(key: Key, flags: QueryFlags, transport: str) -> Answer | None:
    """Refuses a message that is malformed, or that asks for what no resolver gives."""
    if flags.fault:
        return _BY_FAULT[flags.fault]
    if refusal := _BY_TYPE.get(key[-4] << 8 | key[-3]):
        return refusal
    return MALFORMED if flags.keepalive and transport == "quic" else None  # RFC 9250 §5.5.2
