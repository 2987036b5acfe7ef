"""Blocklists, hosts files and zone files."""

from contextlib import suppress

import dns.name
import dns.rdata

from resolver.stages.blocking.tally import Tally
from resolver.stages.records import DataError
from resolver.wire.names import from_text, host_name, lineage
from sheetbend.config.zone_file import read_records
from sheetbend.policy.formats.lists import read_list
from sheetbend.policy.formats.rpz import read_rpz
from sheetbend.policy.table import RuleTable
from tests.parsers.targets import target

ORIGIN = from_text("example.")
ZONE = b"""$TTL 1h
@ IN SOA ns admin ( 1 2 3 ; serial
  4 5 )
www 60 IN A 192.0.2.1
  TXT "a;(b" \\059
*.wild CNAME www
$ORIGIN sub.example.
a\\.b MX 1 @
$GENERATE 1-3 h$ A 192.0.2.$
"""
POLICY = b"""@ SOA ns admin 1 2 3 4 5
bad.test CNAME .
*.bad.test CNAME rpz-drop.
24.0.2.0.192.rpz-ip CNAME *.
48.zz.db8.2001.rpz-ip A 192.0.2.1
ns.test.rpz-nsdname CNAME rpz-passthru.
"""


def _lines(data):
    return data.decode(errors="replace").split("\n")


@target(b"Ads.example.", "bücher.example".encode(), b"_a-1." + b"x" * 63)
def host_names(data):
    text = data.decode(errors="replace")
    if name := host_name(text):
        assert name == dns.name.from_text(text, idna_codec=dns.name.IDNA_2008_Practical).to_digestable()


@target(
    "0.0.0.0 a.test b.test # x\n||c.test^$important\n@@|d.test|\n*.é.test\n! no\ne.test##.ad\r\nf.test ;x".encode(),
    b"/^x[a-z]*\\./$dnstype=~A|MX,client='a b'|10.0.0.0/8\n||x*.test^$denyallow=a.test,badfilter\n||192.0.2.1^",
    b"||c.test^$dnsrewrite=NOERROR;MX;1 a.test\n@@||c.test^$dnsrewrite\n||c.test^$dnsrewrite=NOERROR;TXT;a\\,b",
    b'address=/a.test/*.b.test/#\nserver=/c.test/\nlocal-zone: "c.test" redirect\nlocal-data: "c.test A 192.0.2.1"',
)
def blocklist(data):
    tally, lines = Tally("blocklist", "list"), _lines(data)
    read_list(lines, tally, table := RuleTable(len(data)))
    table.seal()
    assert all(table.spell(hit) for hit in table.by_name(lineage(from_text("x.c.test."))))
    assert tally.skipped.total() <= len(lines) and tally.loaded <= len(data)


@target(ZONE)
def zone_file(data):
    with suppress(DataError):
        for _, record in read_records(_lines(data), "zone", ORIGIN, 60):
            assert dns.name.from_wire(record.owner, 0)[0].to_digestable() == record.owner and 0 <= record.ttl < 2**31
            assert dns.rdata.from_wire("IN", record.rdtype, record.rdata, 0, len(record.rdata)) is not None


@target(POLICY)
def policy_zone(data):
    tally = Tally("rpz", "policy")
    read_rpz(_lines(data), tally, RuleTable(len(data)), ORIGIN, 60)
    assert tally.loaded <= len(_lines(data)) or b"$generate" in data.lower()
