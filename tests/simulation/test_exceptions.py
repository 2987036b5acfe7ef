"""Raises an exception from each stage, at each of its calls. It costs one question, one session or the process."""

import inspect
import itertools
import pkgutil
import re
from unittest.mock import patch

import pytest

from tests.simulation.schedule import ENDINGS, HTTP2, Ask, Schedule, Visit
from tests.simulation.world import World

pytestmark = pytest.mark.plain

ASKS = Ask(name="one"), Ask(name="absent"), Ask(name="one", after=500)


class Injected(Exception):
    pass


def schedule(kind="tcp", recursion=False):
    visits = [Visit(kind=kind, asks=ASKS), Visit(kind="udp" if kind == "tcp" else "tcp", asks=ASKS[:2], at=5)]
    return Schedule(visits=visits, recursion=recursion, shortcuts=False)


def runs_with_an_exception(target, schedule):
    """One world for each call of `target` that comes before the next client."""
    real = pkgutil.resolve_name(target)
    for nth in itertools.count(1):
        world, calls = World(schedule), itertools.count(1)
        raised = []

        def check(world=world, calls=calls, nth=nth, raised=raised):
            if next(calls) == nth and not world.upstreams.calm and world.shutdown_at is None:
                raised.append(nth)
                raise Injected

        async def awaited(*arguments, check=check, **options):
            check()
            return await real(*arguments, **options)

        def called(*arguments, check=check, **options):
            check()
            return real(*arguments, **options)

        with patch(target, awaited if inspect.iscoroutinefunction(real) else called):
            world.run()
        if not raised:
            assert nth > 1, f"{target} is never called"
            return
        yield world


def other_faults(world, expected):
    """The exception is logged, once. Returns the faults beyond that and `expected`."""
    (error,) = world.errors
    assert "Injected" in error
    return [fault for fault in world.faults if not re.search(f"an error was logged|{expected}", fault)]


@pytest.mark.parametrize(
    ("stage", "recursion"),
    [
        ("resolver.stages.policy.Policy.own_answer", False),
        ("resolver.resolve.chain.ChainResolver.resolve", False),
        ("resolver.forwarding.forwarder.Forwarder.ask", False),
        ("tests.simulation.upstreams.Upstreams.carry", False),  # an exchange
        ("resolver.recursion.zone_query.parse", True),
        ("resolver.dnssec.validator.Validator.validate", True),
        ("resolver.resolutions.Packer", False),
    ],
)
def test_an_exception_in_a_resolution_or_policy_is_a_servfail_and_no_more(stage, recursion):
    failures = 0
    for world in runs_with_an_exception(stage, schedule(recursion=recursion)):
        failed = [asked for asked in world.asked.values() if asked.answer and asked.answer[3] & 0xF == 2]
        failures += len(failed)
        # Under recursion two questions may share a lookup, such as of a zone's keys.
        assert recursion or len({asked.truth for asked in failed}) == 1
        assert all(asked.answer for asked in world.visitors[-1].asked) and world.visitors[-1] not in (
            asked.visitor for asked in failed
        )
        spared = "".join(f"|query {asked.number} .* did not get the answer that was cached" for asked in failed)
        assert other_faults(world, "got SERVFAIL|the cache holds a failure" + spared) == []
    assert failures


@pytest.mark.parametrize(
    "stage",
    [
        "resolver.stages.admission.Admission.meter_of",
        "resolver.stages.admission.Admission.check_client",
        "resolver.core.parse_query",
        "resolver.resolutions.Resolutions.look_up",
        "resolver.cache.table.Cache.get",
        "resolver.cache.table.Cache.put",
        "resolver.wire.answers.Shaper.shape",
    ],
)
def test_an_exception_in_the_cores_own_work_ends_the_core(stage):
    for world in runs_with_an_exception(stage, schedule()):
        assert world.faults[0] == "the core broke: Injected()"


DIALECTS = dict.fromkeys(("tcp", "dot"), "transports.server.prefixed.LengthPrefixed")
DIALECTS |= dict.fromkeys(("http1", "https1"), "transports.server.http1.Http1Application")
DIALECTS |= dict.fromkeys(HTTP2, "transports.server.http2.Http2Application")
SESSION_CODE = {kind: (f"{dialect}.receive", f"{dialect}.send") for kind, dialect in DIALECTS.items()} | {
    "udp": ("transports.server.datagram.DatagramLink.send",),
    "doq": ("transports.server.quic.doq.DoqApplication.query", "transports.server.quic.doq.DoqApplication.response"),
    "h3": (
        "transports.server.quic.http3.Http3Application.query",
        "transports.server.quic.http3.Http3Application.response",
    ),
}


@pytest.mark.parametrize("kind", ENDINGS)
def test_an_exception_in_a_transport_ends_that_session_and_no_other(kind):
    for target in SESSION_CODE[kind]:
        for world in runs_with_an_exception(target, schedule(kind)):
            assert sum(session.interrupted for session in world.sessions) == 1
            assert other_faults(world, "^$") == []
