import asyncio
from contextlib import suppress
from random import Random

import dns.rcode
import pytest
from dns.edns import EDECode

from resolver.dnssec.anchors import Anchors
from resolver.resolve.routing import Route
from resolver.result import ResolutionError
from tests.support.hierarchy import sample
from tests.support.hierarchy.internet import EPOCH, Cache, Internet, failure, in_virtual_time, name, resolve, texts


@pytest.fixture(scope="module")
def zones():
    return sample.build(EPOCH)


async def outcome(resolver, case):
    try:
        result = await resolve(resolver, case.name, case.rdtype)
    except ResolutionError:
        return case._replace(rcode="SERVFAIL", secure=False)
    return case._replace(rcode=dns.rcode.to_text(result.rcode), secure=result.secure)


@pytest.mark.parametrize("minimise", [True, False])
@in_virtual_time
async def test_every_question_from_a_cold_cache(zones, minimise):
    internet, settings = Internet(zones), {"qname_minimisation": minimise}
    assert [await outcome(internet.resolver(settings=settings), case) for case in sample.CASES] == sample.CASES


@in_virtual_time
async def test_every_question_at_once_and_then_from_the_cache(zones):
    resolver = Internet(zones).resolver()
    for _ in range(2):
        assert await asyncio.gather(*(outcome(resolver, case) for case in sample.CASES)) == sample.CASES


@in_virtual_time
async def test_every_question_through_a_forwarder(zones):
    internet = Internet(zones)
    resolver = internet.resolver(routes=[Route(name("."), Cache(zones))])
    assert [await outcome(resolver, case) for case in sample.CASES] == sample.CASES
    assert not internet.sent


@pytest.mark.parametrize("forwarded", [False, True])
@in_virtual_time
async def test_each_broken_zone_has_its_own_error(zones, forwarded):
    resolver = Internet(zones).resolver(routes=[Route(name("."), Cache(zones))] if forwarded else [])
    assert {zone: (await failure(resolver, f"www.{zone}")).code for zone in sample.BROKEN} == sample.BROKEN


@in_virtual_time
async def test_what_cannot_be_validated_says_why(zones):
    internet = Internet(zones)
    resolver = internet.resolver()
    assert (await resolve(resolver, "www.unknown.com")).error.code == EDECode.UNSUPPORTED_DNSKEY_ALGORITHM
    assert (await resolve(resolver, "no.costly.org")).error.code == EDECode.UNSUPPORTED_NSEC3_ITERATIONS_VALUE
    assert internet.limits["nsec3_iterations"]


@in_virtual_time
async def test_data_fetched_with_cd_is_validated_for_the_next_client(zones):
    resolver = Internet(zones).resolver()
    unchecked = await resolve(resolver, "www.forged.com", cd=True)
    assert (texts(unchecked.answer), unchecked.secure) == (["203.0.113.66"], False)
    assert (await failure(resolver, "www.forged.com")).code == EDECode.DNSSEC_BOGUS
    assert not (await resolve(resolver, "www.good.com", cd=True)).secure
    assert (await resolve(resolver, "www.good.com")).secure


@in_virtual_time
async def test_a_negative_anchor_covers_only_its_own_names(zones):
    resolver = Internet(zones).resolver(negative=["expired.com", "good.com"])
    assert not (await resolve(resolver, "www.expired.com")).secure
    assert not (await resolve(resolver, "www.sub.good.com")).secure
    assert (await resolve(resolver, "good.com", "DS")).secure
    assert (await failure(resolver, "www.early.com")).code == EDECode.SIGNATURE_NOT_YET_VALID


@in_virtual_time
async def test_an_anchor_secures_an_island(zones):
    internet = Internet(zones)
    anchors = Anchors({name("island.com"): [internet.zones["island.com."].ds().to_digestable()]}, [name("com")])
    resolver = internet.resolver(anchors=anchors)
    assert (await resolve(resolver, "www.island.com")).secure
    assert not (await resolve(resolver, "island.com", "DS")).secure
    assert not (await resolve(resolver, "www.hashed.org")).secure


@pytest.mark.parametrize("seed", range(3))
@in_virtual_time
async def test_damaged_replies_never_give_a_wrong_secure_answer_or_a_stray_exception(zones, seed):
    random, honest, damaged = Random(seed), Internet(zones), Internet(zones)

    def damage(_, reply):
        wire = bytearray(reply.to_wire())
        if random.random() < 0.3:
            wire[random.randrange(2, len(wire))] = random.choice([0, 1, 0xC0, random.randrange(256)])
        return bytes(wire)

    damaged.faults = {address: damage for zone in zones for address in zone.servers.values()}
    reference, secure = honest.resolver(), 0
    for case in random.sample(sample.CASES, 40):
        with suppress(ResolutionError):
            result = await resolve(damaged.resolver(), case.name, case.rdtype)
            if result.secure:
                secure += 1
                truth = await resolve(reference, case.name, case.rdtype)
                assert (result.rcode, data(result)) == (truth.rcode, data(truth)), case
    assert secure


def data(result):
    return {text.lower() for text in texts(result.answer)}
