"""Zones and forwarders that are slightly wrong, in ways that it is safe to forgive."""

import dns.dnssec
import dns.rcode
import dns.rdatatype
import pytest

from tests.support.hierarchy.forgery import forge, genuine
from tests.support.hierarchy.internet import EPOCH, Internet, in_virtual_time, outcome
from tests.support.hierarchy.sample import LEAF, leaf
from tests.support.hierarchy.zones import DAY, SigningKey


def world(**options):
    return Internet.of(leaf("shop.com.", "www A 192.0.2.1\na.empty A 192.0.2.2", **options))


@pytest.mark.parametrize("denial", ["nsec", "nsec3"])
@pytest.mark.parametrize("host", ["www.shop.com.", "empty.shop.com."])
@in_virtual_time
async def test_nxdomain_with_a_proof_that_the_name_exists_is_no_data(host, denial):
    internet = world(denial=denial)
    proof = genuine(internet.zones["shop.com."], host, "AAAA").authority
    forge(internet, LEAF, f"{host} AAAA", authority=proof, code=dns.rcode.NXDOMAIN)
    assert await outcome(internet.resolver(), host, "AAAA") == "secure NODATA"


@in_virtual_time
async def test_a_stronger_ds_for_a_key_that_is_gone_does_not_hide_the_present_keys():
    internet = world()
    com, shop = internet.zones["com."], internet.zones["shop.com."]
    gone = dns.dnssec.make_ds(shop.origin, SigningKey(13, "a key that is gone", 257).dnskey, "SHA256")
    com.remove("shop", "DS")
    com.add(f"shop DS {shop.ds('SHA1')}\nshop DS {gone}")
    com.sign(EPOCH)
    assert await outcome(internet.resolver(), "www.shop.com") == "secure 192.0.2.1"


def between_two_providers(bad_type, repaired):
    """A forwarder that has one type from a provider with expired signatures. Without CD it may find the other's."""
    good, bad = world(), world()
    bad.zones["shop.com."].sign(EPOCH, since=-9 * DAY, until=-2 * DAY)
    route, stale = good.forward(), bad.forward().forwarder
    honest, asked = route.forwarder.ask, []

    async def ask(key, checking_disabled, deadline, skip):
        spoilt = key.endswith(b"\4shop\3com\0" + bad_type.to_bytes(2) + b"\0\1")
        asked.extend([checking_disabled] * (spoilt and not skip))
        return await (stale.ask if spoilt and (checking_disabled or not repaired) else honest)(
            key, checking_disabled, deadline, skip
        )

    route.forwarder.ask = ask
    return good.resolver(routes=[route]), asked


@pytest.mark.parametrize("bad_type", [dns.rdatatype.A, dns.rdatatype.DNSKEY])
@pytest.mark.parametrize(("repaired", "expected"), [(True, "secure 192.0.2.1"), (False, "SIGNATURE_EXPIRED")])
@in_virtual_time
async def test_after_bogus_data_a_forwarder_is_asked_without_cd_and_still_checked(bad_type, repaired, expected):
    resolver, asked = between_two_providers(bad_type, repaired)
    assert await outcome(resolver, "www.shop.com") == expected
    assert asked == [True, False]


@in_virtual_time
async def test_a_forwarder_that_counts_an_opt_record_and_leaves_it_out():
    def without_opt(_, reply):
        wire = reply.to_wire()
        assert wire[11] == 1 and wire[-11:-8] == b"\0\0\x29"
        return wire[:-11]

    internet = world()
    resolver = internet.resolver(routes=[internet.forward(fault=without_opt)])
    assert await outcome(resolver, "www.shop.com") == "secure 192.0.2.1"
    assert await outcome(resolver, "no.shop.com") == "secure NXDOMAIN"
