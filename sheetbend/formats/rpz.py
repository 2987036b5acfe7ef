"""Response policy zones (draft-vixie-dnsop-dns-rpz): name and response-address triggers, and every action."""

from collections.abc import Iterable
from ipaddress import IPv6Network

from dns.rdatatype import RdataType

from resolver.stages.blocking.rules import Action, Rank, Reach, Rule, RuleTable, address_key
from resolver.stages.blocking.tally import UNSUPPORTED, Tally
from resolver.stages.records import DataError, Record
from resolver.wire.names import ROOT, WILDCARD, from_text, to_dnspython
from resolver.wire.writer import ASKED
from sheetbend.formats.masterfile import Run, read_runs
from sheetbend.formats.own_names import check_within

RECORDS_PER_TRIGGER = 100

_ACTIONS = {
    ROOT: Action.NXDOMAIN,
    from_text("*."): Action.NODATA,
    from_text("rpz-passthru."): Action.PASS,
    from_text("rpz-drop."): Action.DROP,
    from_text("rpz-tcp-only."): Action.TCP_ONLY,
}
_ADDRESS_TRIGGER = from_text("rpz-ip.")
_OTHER_TRIGGERS = (from_text("rpz-client-ip."), from_text("rpz-nsdname."), from_text("rpz-nsip."))
_NO_POLICY = {RdataType.SOA, RdataType.NS, RdataType.DNAME, RdataType.RRSIG, RdataType.NSEC, RdataType.NSEC3}


def read_rpz(lines: Iterable[str], tally: Tally, table: RuleTable, origin: bytes, ttl: int) -> None:
    """Raises DataError."""
    tags: dict[tuple[int, int, bytes], tuple[int, ...]] = {}
    apex = b""
    for run in read_runs(lines, tally.label, origin, ttl):
        apex = apex or (run.record.owner if run.record.rdtype == RdataType.SOA else origin)
        keys, numbers = _triggers(run, apex, tally, table)
        if not keys:
            continue
        _, rdtype, record_ttl, rdata = run.record
        if (effect := (rdtype, record_ttl, rdata)) not in tags:
            tags[effect] = tuple(table.tag(_rule(tally, reach, *effect)) for reach in (Reach.NAME, Reach.BELOW))
        for_name, for_wildcard = tags[effect]
        chosen = [for_wildcard if key.startswith(WILDCARD) else for_name for key in keys]
        target = rdata.lower() if rdtype == RdataType.CNAME else ROOT
        if target not in _ACTIONS and not target.startswith(WILDCARD) and target in keys:
            # The older spelling of rpz-passthru is a CNAME to the name itself.
            chosen[keys.index(target)] = table.tag(Rule(tally, Rank.RPZ, Reach.NAME, Action.PASS))
        keys = [key.removeprefix(WILDCARD) for key in keys]
        table.add(keys, chosen, numbers)
        tally.loaded += len(keys)
        if len(tags) > RECORDS_PER_TRIGGER:
            _check_crowding(keys, tally, table)


def _triggers(run: Run, apex: bytes, tally: Tally, table: RuleTable) -> tuple[list[bytes], list[int]]:
    """The keys of those that are supported, and their lines."""
    keys, lines = [], []
    is_policy, cut = run.record.rdtype not in _NO_POLICY, -len(apex)
    for line, owner in zip(run.lines, run.owners, strict=True):
        key = owner[:cut] + ROOT
        if not owner.endswith(apex):
            check_within(apex, run.record._replace(owner=owner), tally.place(line))
        if key == ROOT:
            continue
        if not is_policy or key.endswith(_OTHER_TRIGGERS):
            tally.skip(UNSUPPORTED, line)
            continue
        if key.endswith(_ADDRESS_TRIGGER):
            network = _network(key, tally.place(line))
            key = address_key(int(network.network_address), network.prefixlen)
            table.prefix_lengths.setdefault(tally, set()).add(network.prefixlen)
        keys.append(key)
        lines.append(line)
    return keys, lines


def _rule(tally: Tally, reach: Reach, rdtype: int, ttl: int, rdata: bytes) -> Rule:
    action = _ACTIONS.get(rdata.lower()) if rdtype == RdataType.CNAME else None
    return Rule(tally, Rank.RPZ, reach, action or Record(ASKED, rdtype, ttl, rdata))


def _check_crowding(keys: Iterable[bytes], tally: Tally, table: RuleTable) -> None:
    for key in dict.fromkeys(keys):
        lines = sorted(line for _, rule, line in table.find([key]) if rule.origin is tally)
        if len(lines) > RECORDS_PER_TRIGGER:
            cause = f"one trigger can have at most {RECORDS_PER_TRIGGER} records"
            raise DataError(tally.place(lines[RECORDS_PER_TRIGGER]), cause)


def _network(trigger: bytes, source: str) -> IPv6Network:
    """`24.0.2.0.192.rpz-ip` is 192.0.2.0/24, which is given mapped; `32.zz.db8.2001.rpz-ip` is 2001:db8::/32."""
    try:
        length, *parts = to_dnspython(trigger).to_text().split(".")[:-2]
        parts.reverse()
        if len(parts) == 4 and "zz" not in parts:
            if int(length) < 0:
                raise ValueError(f"{length} is not a prefix length")
            return IPv6Network(f"::ffff:{'.'.join(parts)}/{96 + int(length)}")
        address = ":".join(parts).replace("zz", "")
        return IPv6Network(f"{':' * (parts[:1] == ['zz'])}{address}{':' * (parts[-1:] == ['zz'])}/{length}")
    except ValueError as error:
        raise DataError(source, f"not an address trigger such as 24.0.2.0.192.rpz-ip ({error})") from None
