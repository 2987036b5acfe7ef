"""Response policy zones (draft-vixie-dnsop-dns-rpz): name and response-address triggers, and every action."""

from collections.abc import Iterable
from ipaddress import IPv6Network

from dns.rdatatype import RdataType

from resolver.local.masterfile import read_records
from resolver.local.names import ROOT, WILDCARD, to_name, wire
from resolver.local.records import ASKED, DataError, Record
from resolver.local.rules import Action, Rank, Reach, Rule, RuleTable, address_key
from resolver.local.sources import check_within
from resolver.local.tally import UNSUPPORTED, Tally

RECORDS_PER_TRIGGER = 100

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
    tags: dict[tuple[bool, int, int, bytes], tuple[int, bool]] = {}
    apex = b""
    for line, record in read_records(lines, tally.label, origin, ttl):
        owner, rdtype, record_ttl, rdata, _ = record
        apex = apex or (owner if rdtype == RdataType.SOA else origin)
        if not owner.endswith(apex):
            check_within(apex, record, tally.place(line))
        if owner == apex:
            continue
        key = owner[: -len(apex)] + ROOT
        if rdtype in _NO_POLICY or key.endswith(_OTHER_TRIGGERS):
            tally.skip(UNSUPPORTED, line)
            continue
        if rdtype == RdataType.CNAME and rdata.lower() == key and key not in _ACTIONS:
            rdata = wire("rpz-passthru.")  # the older spelling
        if below := key.startswith(WILDCARD):
            key = key[len(WILDCARD) :]
        elif key.endswith(_ADDRESS_TRIGGER):
            network = _network(key, tally.place(line))
            key = address_key(int(network.network_address), network.prefixlen)
            table.prefix_lengths.setdefault(tally, set()).add(network.prefixlen)
        kind = below, rdtype, record_ttl, rdata
        if kind not in tags:
            action = _ACTIONS.get(rdata.lower()) if rdtype == RdataType.CNAME else None
            reach = Reach.BELOW if below else Reach.NAME
            rule = Rule(tally, Rank.RPZ, reach, action or Record(ASKED, rdtype, record_ttl, rdata))
            tags[kind] = table.tag(rule), action is None
        tag, is_data = tags[kind]
        if is_data and len(table.find([key])) >= RECORDS_PER_TRIGGER:
            raise DataError(tally.place(line), f"one trigger can have at most {RECORDS_PER_TRIGGER} records")
        table.add([key], [tag], [line])
        tally.loaded += 1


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
