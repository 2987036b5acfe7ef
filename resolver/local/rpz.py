"""Response policy zones (draft-vixie-dnsop-dns-rpz): name and response-address triggers, and every action."""

from collections.abc import Iterable, Iterator
from ipaddress import IPv6Network
from itertools import islice

from dns.rdatatype import RdataType

from resolver.local.masterfile import read_records
from resolver.local.names import ROOT, WILDCARD, to_name, wire
from resolver.local.records import ASKED, DataError, Record
from resolver.local.rules import Action, Rank, Reach, Rule, RuleTable, address_key
from resolver.local.sources import check_within
from resolver.local.tally import UNSUPPORTED, Tally

RECORDS_PER_TRIGGER = 100
CHUNK_RECORDS = 128

Effect = tuple[bool, int, int, bytes]
"""All of a line but its name: whether that is a wildcard, and the record's type, TTL and data."""

_ACTIONS = {
    ROOT: Action.NXDOMAIN,
    wire("*."): Action.NODATA,
    wire("rpz-passthru."): Action.PASS,
    wire("rpz-drop."): Action.DROP,
    wire("rpz-tcp-only."): Action.TCP_ONLY,
}
_ADDRESS_TRIGGER = wire("rpz-ip.")
_OTHER_TRIGGERS = (wire("rpz-client-ip."), wire("rpz-nsdname."), wire("rpz-nsip."))
_NO_POLICY = {RdataType.SOA, RdataType.NS, RdataType.DNAME, RdataType.RRSIG, RdataType.NSEC, RdataType.NSEC3}


def read_rpz(lines: Iterable[str], tally: Tally, table: RuleTable, origin: bytes, ttl: int) -> None:
    """Raises DataError."""
    tags: dict[Effect, int] = {}
    triggers = _triggers(read_records(lines, tally.label, origin, ttl), tally, table, origin)
    while chunk := list(islice(triggers, CHUNK_RECORDS)):
        keys, kinds, numbers = zip(*chunk, strict=True)
        for kind in set(kinds) - tags.keys():
            tags[kind] = table.tag(_rule(tally, *kind))
        table.add(keys, [tags[kind] for kind in kinds], numbers)
        tally.loaded += len(chunk)
        if len(tags) > RECORDS_PER_TRIGGER:
            _check_crowding(keys, tally, table)


def _triggers(
    records: Iterable[tuple[int, Record]], tally: Tally, table: RuleTable, origin: bytes
) -> Iterator[tuple[bytes, Effect, int]]:
    apex = b""
    for line, record in records:
        owner, rdtype, ttl, rdata, _ = record
        apex = apex or (owner if rdtype == RdataType.SOA else origin)
        if not owner.endswith(apex):
            check_within(apex, record, tally.place(line))
        if owner == apex:
            continue
        key = owner[: -len(apex)] + ROOT
        if rdtype in _NO_POLICY or key.endswith(_OTHER_TRIGGERS):
            tally.skip(UNSUPPORTED, line)
            continue
        if rdata.lower() == key and rdtype == RdataType.CNAME and key not in _ACTIONS:
            rdata = wire("rpz-passthru.")  # the older spelling
        if below := key.startswith(WILDCARD):
            key = key[len(WILDCARD) :]
        elif key.endswith(_ADDRESS_TRIGGER):
            network = _network(key, tally.place(line))
            key = address_key(int(network.network_address), network.prefixlen)
            table.prefix_lengths.setdefault(tally, set()).add(network.prefixlen)
        yield key, (below, rdtype, ttl, rdata), line


def _rule(tally: Tally, below: bool, rdtype: int, ttl: int, rdata: bytes) -> Rule:
    action = _ACTIONS.get(rdata.lower()) if rdtype == RdataType.CNAME else None
    return Rule(tally, Rank.RPZ, Reach.BELOW if below else Reach.NAME, action or Record(ASKED, rdtype, ttl, rdata))


def _check_crowding(keys: Iterable[bytes], tally: Tally, table: RuleTable) -> None:
    for key in dict.fromkeys(keys):
        lines = sorted(line for _, rule, line in table.find([key]) if rule.origin is tally)
        if len(lines) > RECORDS_PER_TRIGGER:
            cause = f"one trigger can have at most {RECORDS_PER_TRIGGER} records"
            raise DataError(tally.place(lines[RECORDS_PER_TRIGGER]), cause)


def _network(trigger: bytes, source: str) -> IPv6Network:
    """`24.0.2.0.192.rpz-ip` is 192.0.2.0/24, which is given mapped; `32.zz.db8.2001.rpz-ip` is 2001:db8::/32."""
    try:
        length, *parts = to_name(trigger).to_text().split(".")[:-2]
        parts.reverse()
        if len(parts) == 4 and "zz" not in parts:
            if int(length) < 0:
                raise ValueError(f"{length} is not a prefix length")
            return IPv6Network(f"::ffff:{'.'.join(parts)}/{96 + int(length)}")
        address = ":".join(parts).replace("zz", "")
        return IPv6Network(f"{':' * (parts[:1] == ['zz'])}{address}{':' * (parts[-1:] == ['zz'])}/{length}")
    except ValueError as error:
        raise DataError(source, f"not an address trigger such as 24.0.2.0.192.rpz-ip ({error})") from None
