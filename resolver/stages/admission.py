"""Admission: who may ask, how often, and which messages are served."""

from collections import Counter
from collections.abc import Mapping, Sequence

import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from boundary.items import Client
from boundary.networks import Network, within
from resolver.cache.entry import Entry, failure
from resolver.resolutions import OVER_LIMIT
from resolver.stages.query import TRUNCATE, Answer
from resolver.verdict import Kind, Verdict
from resolver.wire.queries import Fault, QueryFlags
from resolver.wire.records import Key, split_key

METERED_CLIENTS = 262144
"""In one second. More can only be forged addresses, and they are sent to TCP."""


def _refusal(entry: Entry, source: str = "") -> Answer:
    return Answer(entry, Verdict(Kind.REFUSED, "admission", source))


def _unsupported(text: str, rcode: int) -> Answer:
    return _refusal(failure(EDECode.NOT_SUPPORTED, text, rcode))


NOT_ALLOWED = _refusal(
    failure(EDECode.PROHIBITED, "this address is not in the server's allow list", dns.rcode.REFUSED), "allow"
)
TOO_FAST = _refusal(
    failure(EDECode.OTHER, "too many queries a second from this client", dns.rcode.REFUSED), "queries_per_second"
)
USE_TCP = _refusal(TRUNCATE, "queries_per_second")
OVERLOADED = _refusal(OVER_LIMIT["overload"], "overload")
MALFORMED = _refusal(Entry(dns.rcode.FORMERR))
OTHER_CLASS = _unsupported("only class IN is resolved", dns.rcode.REFUSED)

_BY_FAULT = {
    Fault.MALFORMED: MALFORMED,
    Fault.OPCODE: _unsupported("only the QUERY opcode is supported", dns.rcode.NOTIMP),
    Fault.EDNS_VERSION: _refusal(Entry(dns.rcode.BADVERS)),
    Fault.TSIG: _unsupported("TSIG is not supported", dns.rcode.REFUSED),
}
# RFC 6895 §3.1: types 0 and 128 to 254 hold no data to look up.
_BY_TYPE: dict[int, Answer] = {
    **dict.fromkeys((0, *range(128, 255)), _unsupported("this query type is not supported", dns.rcode.NOTIMP)),
    **dict.fromkeys((RdataType.AXFR, RdataType.IXFR), _unsupported("zone transfers are not served", dns.rcode.REFUSED)),
    **dict.fromkeys((RdataType.OPT, RdataType.TSIG), MALFORMED),
}


class Admission:
    """Judges clients, by their address or name, and their rate."""

    def __init__(
        self,
        allow: Sequence[Network],
        deny: Sequence[Network],
        exempt: Sequence[Network],
        rate: int,
        rates: Mapping[str, int],
        acted: Counter[str],
    ) -> None:
        self._allow, self._deny, self._exempt = allow, deny, exempt
        self._rate, self._rates = rate, rates
        self._acted = acted
        self._second = 0
        self._asked: dict[str, int] = {}

    def meter_of(self, client: Client, network: str) -> str | None:
        """What `check_client` takes: None for a stranger, and an empty text for a client whose rate has no limit."""
        if within(client.address, self._deny) or not (client.name or within(client.address, self._allow)):
            return None
        if network in self._rates:
            return network if self._rates[network] else ""
        if not self._rate or within(client.address, self._exempt):
            return ""
        # Datagrams are counted apart, so that forged ones cannot use up an address's share of TCP.
        return f"udp {network}" if client.datagram else network

    def check_client(self, meter: str | None, datagram: bool, now: int) -> Answer | None:
        """Counts one query, and refuses it if it must."""
        if meter is None:
            self._acted["allow"] += 1
            return NOT_ALLOWED
        if not meter:
            return None
        if now != self._second:
            self._second = now
            self._asked.clear()
        asked = self._asked.get(meter, 0)
        if asked >= self._rates.get(meter, self._rate) or (
            not asked and datagram and len(self._asked) >= METERED_CLIENTS
        ):
            self._acted["queries_per_second"] += 1
            return USE_TCP if datagram else TOO_FAST
        self._asked[meter] = asked + 1
        return None


def check_message(key: Key, flags: QueryFlags, transport: str) -> Answer | None:
    """Refuses a message that is malformed, or that asks for what no resolver gives."""
    if flags.fault:
        return _BY_FAULT[flags.fault]
    if refusal := _BY_TYPE.get(split_key(key)[1]):
        return refusal
    return MALFORMED if flags.keepalive and transport == "quic" else None  # RFC 9250 §5.5.2
