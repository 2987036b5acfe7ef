"""A reload from A to B gives the server that starting with B gives, and rebuilds nothing else."""

import asyncio
import operator
import tempfile
from pathlib import Path

import dns.edns
import dns.message
import dns.rcode
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import sheetbend
from tests.support.local import rrsets
from tests.support.programs import PATIENCE
from tests.support.upstream import Upstream, standard_reply

ALIASES = {"to-onion.example.": "x.onion.", "to-corp.example.": "www.corp.example.", "to-ads.example.": "ads.example."}
QUESTIONS = [
    *((name, "A") for name in (*ALIASES, *ALIASES.values(), "www.example.", "nas.lan.", "nx.example.")),
    ("www.example.", "AAAA"),
    ("_dns.resolver.arpa.", "SVCB"),
]
CHOICES = {
    "root": [0, 1],
    "corp": [None, 0, 1],
    "onion": [None, 1],
    "special_use": [True, False],
    "max_ttl": [86400, 200],
    "min_ttl": [0, 150],
    "blocked": ["", "ads.example", "www.example"],
    "group": [False, True],
    "hosts": ["", "10.0.0.1 nas.lan", "10.0.0.2 nas.lan"],
    "dns64": [False, True],
    "rebinding_protection": [False, True],
    "nsid": ["", "b"],
    "allow": [["127.0.0.0/8", "10.0.0.0/8"], ["127.0.0.0/8"]],
    "sessions": [100, 200],
}
USUAL = {key: values[0] for key, values in CHOICES.items()}
choices = st.fixed_dictionaries({key: st.sampled_from(values) for key, values in CHOICES.items()})


@pytest.fixture(scope="module")
def upstreams():
    """Each gives its own address. An alias comes bare, so that its target takes its own route."""

    def reply(query, number):
        message, question = standard_reply(query), query.question[0]
        if target := ALIASES.get(str(question.name).lower()):
            message.answer, message.authority = rrsets(f"{question.name} 300 CNAME {target}"), []
        elif message.answer:
            message.answer = rrsets(f"{question.name} {('300 A 198.18.0.1', '100 A 192.168.0.1')[number]}")
        return message

    with Upstream() as first, Upstream() as second:
        first.reply, second.reply = (lambda query: reply(query, 0)), (lambda query: reply(query, 1))
        yield first, second


def configured(folder, upstreams, choice):
    """Writes the files, whose names never change."""
    (folder / "ads").write_text(choice["blocked"])
    (folder / "hosts").write_text(choice["hosts"])
    zones = {".": choice["root"], "corp.example": choice["corp"], "onion": choice["onion"]}
    return {
        "listen": [],
        "allow": choice["allow"],
        "forward": [{"zone": zone, "upstreams": [upstreams[at].url]} for zone, at in zones.items() if at is not None],
        "dnssec": {"validate": False},
        "cache": {"min_ttl": choice["min_ttl"], "max_ttl": choice["max_ttl"], "save_interval": 0},
        "limits": {"sessions": choice["sessions"], "resolution_time": PATIENCE},
        "local": {key: choice[key] for key in ("special_use", "dns64", "rebinding_protection", "nsid")}
        | {"blocklists": [folder / "ads"], "hosts": [folder / "hosts"]}
        | {"groups": [{"name": "free", "networks": ["10.0.0.0/8"]}] * choice["group"]},
    }


async def answers(server):
    """The content and the TTLs of each. TTLs are rounded up to 50 s, since they age meanwhile."""

    async def answer(name, rdtype, client):
        query = dns.message.make_query(name, rdtype, options=[dns.edns.NSIDOption(b"")])
        reply = await server.resolve(query, client=client)
        records = [(str(each.name), sorted(map(str, each))) for each in reply.answer]
        content = dns.rcode.to_text(reply.rcode()), records, [option.to_text() for option in reply.options]
        return content, [-(-each.ttl // 50) for each in reply.answer]

    return {(*each, client): await answer(*each, client) for each in QUESTIONS for client in ("127.0.0.1", "10.0.0.9")}


@settings(max_examples=15)
@given(choices, st.dictionaries(st.sampled_from(list(CHOICES)), st.integers(1, 2), min_size=1, max_size=3))
@example(USUAL | {"special_use": False}, {"special_use": 1})
@example(USUAL, {"special_use": 1})
@example(USUAL, {"max_ttl": 1})
@example(USUAL | {"max_ttl": 200}, {"max_ttl": 1})
@example(USUAL | {"root": 1}, {"min_ttl": 1})
@example(USUAL | {"root": 1, "min_ttl": 150}, {"min_ttl": 1})
def test_a_then_b_equals_b(upstreams, a, steps):
    b = a | {key: CHOICES[key][(CHOICES[key].index(a[key]) + step) % len(CHOICES[key])] for key, step in steps.items()}

    async def main(folder):
        async with sheetbend.Server(configured(folder, upstreams, a)) as reloaded:
            await answers(reloaded)
            await reloaded.reload(config := configured(folder, upstreams, b))
            async with sheetbend.Server(config) as fresh:
                got, expected = await answers(reloaded), await answers(fresh)
                for question, (content, ttls) in expected.items():
                    assert got[question][0] == content, question
                    # An answer that was cached with a shorter TTL stays: it is as right as one that has aged.
                    assert all(map(operator.le, got[question][1], ttls)), question
                await reloaded.flush()
                assert await answers(reloaded) == expected
                assert reloaded._node.gate.limits == fresh._node.gate.limits

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))


async def test_an_alias_target_stays_here_once_special_use_is_on(tmp_path, upstreams):
    async with sheetbend.Server(configured(tmp_path, upstreams, USUAL | {"special_use": False})) as server:
        for name in ("to-onion.example", "www.example"):
            assert (await server.resolve(name)).rcode() == dns.rcode.NOERROR
        await server.reload(configured(tmp_path, upstreams, USUAL))
        assert (await server.stats())["cache_entries"] == 1
        upstreams[0].asked.clear()
        for rdtype in ("A", "AAAA"):
            assert (await server.resolve("to-onion.example", rdtype)).rcode() == dns.rcode.NXDOMAIN
        assert not upstreams[0].asked["x.onion."]


@pytest.mark.parametrize(
    ("change", "rebuilt"),
    [
        ({}, set()),
        ({"sessions": 200}, {"components"}),
        ({"hosts": "10.0.0.1 nas.lan"}, {"components", "local"}),
        ({"blocked": "ads.example"}, {"components", "local", "lists"}),
        ({"max_ttl": 200}, {"components", "resolver"}),
        ({"special_use": False}, {"components", "resolver", "local"}),
        ({"root": 1}, {"components", "resolver", "forwarder"}),
    ],
)
async def test_a_part_is_rebuilt_exactly_when_its_spec_differs(tmp_path, upstreams, change, rebuilt):
    def parts():
        now = server._node.running.components
        (forwarder,) = now.forwarders.values()
        return dict(components=now, forwarder=forwarder, resolver=now.resolver, local=now.local, lists=now.local.lists)  # noqa: C408

    async with sheetbend.Server(configured(tmp_path, upstreams, USUAL)) as server:
        before = parts()
        await server.reload(configured(tmp_path, upstreams, USUAL | change))
        assert {name for name, part in parts().items() if part is not before[name]} == rebuilt
