"""What a client is told when a zone, a name server or a forwarder is slightly wrong."""

import dns.message
import pytest

from resolver.dnssec.anchors import Anchors
from resolver.forwarding.forwarder import Forwarder
from resolver.resolve.routing import Route
from resolver.result import ResolutionError
from tests.support.hierarchy.flaws import FAILS, FLAWS
from tests.support.hierarchy.internet import EPOCH, Internet, in_virtual_time, name, resolve, stub
from tests.support.hierarchy.zones import Zone

ROOT = Zone(".", {"a.root-servers.net.": "198.51.100.1"})
"""It is never asked, since each site has its own route and trust anchor."""


async def last_outcome(site, asks, mode):
    internet, origin = Internet([ROOT]), str(site.parent.origin)
    internet.reply = lambda address, request: site.reply(address, dns.message.from_wire(request))
    forwarder = Forwarder({"forwarder": internet.dial(site.forwarder, 53)})
    route = Route(name(origin), forwarder) if mode == "forwarding" else stub(origin, site.at_parent)
    resolver = internet.resolver(
        routes=[route], anchors=Anchors({name(origin): [site.parent.ds().to_digestable()]}, ())
    )
    for host, rdtype in map(str.split, asks.split(", ")):
        try:
            result = await resolve(resolver, str(site.shop.name(host)), rdtype)
        except ResolutionError:
            found = FAILS
        else:
            data = " ".join(str(rdata) for rrset in result.answer if rrset.rdtype.name == rdtype for rdata in rrset)
            found = f"{'secure' if result.secure else 'insecure'} {'NXDOMAIN' if result.rcode else data or 'NODATA'}"
    forwarder.close()
    return found


@pytest.mark.parametrize("flaw", FLAWS, ids=lambda flaw: flaw.title)
@in_virtual_time
async def test_the_outcome_when(flaw):
    site = flaw.site(1, EPOCH)
    assert {mode: await last_outcome(site, flaw.asks, mode) for mode in flaw.outcomes} == flaw.outcomes
