"""A machine whose clock is wrong."""

import pytest
from dns.edns import EDECode

from resolver.result import ResolutionError
from sheetbend.config.recursion import DnssecConfig
from tests.support.hierarchy.forgery import forge, record, signed
from tests.support.hierarchy.internet import EPOCH, Internet, in_virtual_time, name, outcome, resolve
from tests.support.hierarchy.sample import DEEP, LEAF, leaf
from tests.support.hierarchy.zones import DAY

EARLY = "SIGNATURE_NOT_YET_VALID"


def board(error=0, *, forwarded=False):
    """`internet.error` is the number of seconds by which the resolver's clock is ahead."""
    pool = leaf("time.com.", "pool A 192.0.2.1\nalias CNAME www.other.com.")
    internet = Internet.of(pool, leaf("other.com.", address=DEEP))
    internet.error = error
    return internet, internet.resolver(
        clock=lambda: internet.clock() + internet.error,
        time_servers=[name("time.com")],
        routes=[internet.forward()] * forwarded,
        min_ttl=600,
    )


@pytest.mark.parametrize("forwarded", [False, True])
@in_virtual_time
async def test_only_time_servers_resolve_until_the_clock_is_set(forwarded):
    internet, resolver = board(-9 * DAY, forwarded=forwarded)
    result = await resolve(resolver, "pool.time.com")
    assert (result.secure, result.error.code, result.expires) == (False, EDECode[EARLY], EPOCH - 9 * DAY)
    assert await outcome(resolver, "alias.time.com") == "insecure www.other.com. 192.0.2.1"
    assert await outcome(resolver, "www.other.com") == EARLY
    assert resolver.clock_error == -8 * DAY
    internet.error = 0
    assert resolver.clock_error == 0
    assert await outcome(resolver, "pool.time.com") == await outcome(resolver, "www.other.com") == "secure 192.0.2.1"


@in_virtual_time
async def test_a_clock_that_is_behind_only_for_the_time_servers_own_zone():
    internet, resolver = board()
    internet.zones["time.com."].sign(EPOCH, since=DAY)
    assert await outcome(resolver, "pool.time.com") == "insecure 192.0.2.1"
    assert resolver.clock_error == 0


@in_virtual_time
async def test_expired_signatures_excuse_nothing_and_setting_the_clock_back_drops_what_was_kept():
    internet, resolver = board(40 * DAY)
    assert await outcome(resolver, "pool.time.com") == "SIGNATURE_EXPIRED"
    assert resolver.clock_error == 10 * DAY
    internet.error = 0
    assert await outcome(resolver, "pool.time.com") == "secure 192.0.2.1"
    assert resolver.clock_error == 0


@in_virtual_time
async def test_a_forged_date_excuses_nothing():
    internet, resolver = board()
    true = signed(internet.zones["time.com."], "pool.time.com. 60 A 192.0.2.1", inception=EPOCH + DAY // 2)
    forge(internet, LEAF, "pool.time.com. A", [record("pool.time.com. 60 A 203.0.113.66"), true[1]])
    assert await outcome(resolver, "pool.time.com") == "DNSSEC_BOGUS"


@in_virtual_time
async def test_nor_does_a_forwarders_word():
    internet, _ = board()
    route = internet.forward()
    honest, errors = route.forwarder.ask, [ResolutionError(EDECode[EARLY], "so the upstream says")]

    async def ask(*arguments):
        if errors:
            raise errors.pop()
        return await honest(*arguments)

    route.forwarder.ask = ask
    assert await outcome(internet.resolver(routes=[route], time_servers=[name("time.com")]), "pool.time.com") == EARLY


@pytest.mark.parametrize("forwarded", [False, True])
@in_virtual_time
async def test_the_time_servers_that_systems_come_with_resolve_thirty_days_behind(forwarded):
    internet = Internet.of(*(leaf(f"{label}.com.", "* A 192.0.2.1") for label in ("ubuntu", "google", "apple")))
    resolver = internet.resolver(
        clock=lambda: internet.clock() - 30 * DAY,
        time_servers=[zone.to_digestable() for zone in DnssecConfig().time_servers],
        routes=[internet.forward()] * forwarded,
    )
    for host in ("ntp-bootstrap.ubuntu", "1.ntp.ubuntu", "time1.google", "time4.google", "time.euro.apple"):
        assert await outcome(resolver, f"{host}.com") == "insecure 192.0.2.1"
    assert await outcome(resolver, "www.google.com") == EARLY
