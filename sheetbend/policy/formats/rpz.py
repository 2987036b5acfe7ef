"""Response policy zones (draft-vixie-dnsop-dns-rpz): name and response-address triggers, and every action.

The zone is someone else's, so a line that is wrong is skipped and counted.
"""

from collections.abc import Iterable
from functools import cache, partial
from ipaddress import IPv6Network

import dns.rdata
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType

from resolver.stages.blocking.rules import Action, Rank, Reach, Rule
from resolver.stages.blocking.tally import JUNK, UNSUPPORTED, Tally
from resolver.stages.records import Record
from resolver.wire.names import ROOT, WILDCARD, from_text, to_dnspython, within
from resolver.wire.writer import ASKED
from sheetbend.config.zone_file import Run, read_runs
from sheetbend.policy.table import RuleTable

OUTSIDE = "outside the zone"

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


def read_rpz(
    lines: Iterable[str], tally: Tally, table: RuleTable, origin: bytes, ttl: int, trusted: bool = True
) -> None:
    """Adds a zone's rules to the table.

    `origin` is a guess, for a file that gives none. Unless the zone is `trusted`, a rule that gives records of its own
    blocks instead.
    """
    tags_of = cache(partial(_tags, tally, table, trusted))
    for run in read_runs(lines, tally.label, origin, ttl, skip=partial(tally.skip, JUNK)):
        if run.record.rdtype == RdataType.SOA:
            tally.apex = to_dnspython(run.apex).to_text()
        keys, numbers = _triggers(run, tally, table)
        if not keys:
            continue
        _, rdtype, record_ttl, rdata = run.record
        for_name, for_wildcard = tags_of(rdtype, record_ttl, rdata)
        chosen = [for_wildcard if key.startswith(WILDCARD) else for_name for key in keys]
        target = rdata.lower() if rdtype == RdataType.CNAME else ROOT
        if target not in _ACTIONS and not target.startswith(WILDCARD) and target in keys:
            # The older spelling of rpz-passthru is a CNAME to the name itself.
            chosen[keys.index(target)] = table.tag(Rule(tally, Rank.RPZ, Reach.NAME, Action.PASS, "\0 CNAME \0."))
        tally.untrusted += sum(table.rules[tag].action is Action.BLOCK for tag in chosen)
        table.add([key.removeprefix(WILDCARD) for key in keys], chosen, numbers)


def _triggers(run: Run, tally: Tally, table: RuleTable) -> tuple[list[bytes], list[int]]:
    """Returns the keys of a run's supported triggers, and their line numbers."""
    keys, lines = [], []
    is_policy, cut = run.record.rdtype not in _NO_POLICY, -len(run.apex)
    for line, owner in zip(run.lines, run.owners, strict=True):
        key = owner[:cut] + ROOT
        if not within(owner, run.apex):
            tally.skip(OUTSIDE, line)
        elif key == ROOT:
            continue
        elif not is_policy or key.endswith(_OTHER_TRIGGERS):
            tally.skip(UNSUPPORTED, line)
        elif key.endswith(_ADDRESS_TRIGGER) and not (key := _address_key(key, table)):
            tally.skip(JUNK, line)
        else:
            keys.append(key)
            lines.append(line)
    return keys, lines


def _tags(tally: Tally, table: RuleTable, trusted: bool, rdtype: int, ttl: int, rdata: bytes) -> tuple[int, int]:
    """Returns the table's tags for a record's action: one for an exact name, and one for a wildcard."""
    action = (_ACTIONS.get(rdata.lower()) if rdtype == RdataType.CNAME else None) or Record(ASKED, rdtype, ttl, rdata)
    data = dns.rdata.from_wire(RdataClass.IN, RdataType.make(rdtype), rdata, 0, len(rdata))
    form = f"\0 {RdataType.to_text(rdtype)} {data}"
    rule = Rule(tally, Rank.RPZ, Reach.NAME, action if trusted or isinstance(action, Action) else Action.BLOCK, form)
    return table.tag(rule), table.tag(rule._replace(reach=Reach.BELOW, form=f"*.{form}"))


def _address_key(trigger: bytes, table: RuleTable) -> bytes:
    """Returns the key of an address trigger, or empty bytes if it is malformed.

    `24.0.2.0.192.rpz-ip` is 192.0.2.0/24, and `32.zz.db8.2001.rpz-ip` is 2001:db8::/32.
    """
    try:
        length, *parts = to_dnspython(trigger).to_text().split(".")[:-2]
        parts.reverse()
        if len(parts) == 4 and "zz" not in parts and length.isdigit():
            return table.address_key(IPv6Network(f"::ffff:{'.'.join(parts)}/{96 + int(length)}"))
        address = ":".join(parts).replace("zz", "")
        address = f"{':' * (parts[:1] == ['zz'])}{address}{':' * (parts[-1:] == ['zz'])}"
        return table.address_key(IPv6Network(f"{address}/{length}"))
    except ValueError:
        return b""
