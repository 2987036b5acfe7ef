"""The fast path changes no answer."""

import asyncio

import dns.name
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resolver.path import QueryPath
from resolver.stages.middleware import Layer
from tests.parsers.messages import queries
from tests.support import virtual
from tests.support.core import DOT, TCP, UDP, Rig, with_rig
from tests.support.local import SOA, Home, data
from tests.support.terse import Terse

RECORDS = (
    "a.example. 20 A 198.18.0.1",
    "b.example. 100 CNAME a.example.",
    "c.example. 100 CNAME ads.example.",
    "d.example. 100 CNAME nas.lan.",
    "ads.example. 100 A 198.18.0.2",
    "tcp.example. 100 A 198.18.0.3",
    "private.example. 5 A 10.0.0.1",
    "hook.example. 100 A 198.18.0.4",
)
FILES = {"ads": "ads.example", "allow": "c.example", "rpz": SOA + "tcp.example CNAME rpz-tcp-only."}
LOCALS = (
    "",
    'dns64 = true\nblocklists = ["ads"]\nrpz = ["rpz"]\nrecords = ["nas.lan A 10.0.0.5", "own.lan CNAME b.example"]',
    'rebinding_protection = true\nblocklists = ["ads"]\n'
    'groups = [{name = "g", networks = ["192.0.2.9"], allowlists = ["allow"], inherit = true}]',
)
NAMES = [*(line.split()[0] for line in RECORDS), "own.lan.", "none.example.", "silent.example."]
CLIENTS = [
    UDP,
    TCP,
    DOT,
    DOT._replace(transport="quic"),
    UDP._replace(address="192.0.2.9"),
    UDP._replace(address="::2"),
]
QUERIES = st.tuples(st.sampled_from(NAMES), st.sampled_from(["A", "A", "AAAA"])).flatmap(
    lambda pair: queries(dns.name.from_text(pair[0]), pair[1])
)
CHANGES = st.sampled_from([0.4, 1, 4, 18, 90, "flush", "move", 0, 1, 2]).map(str) | st.sampled_from(range(len(LOCALS)))


@pytest.fixture(scope="module")
def policies(tmp_path_factory):
    return [Home(tmp_path_factory.mktemp("home"), local, FILES).local.groups.of for local in LOCALS]


async def counting(request, call_next):
    response = await call_next(request)
    for rrset in response.answer:
        rrset.ttl = int(asyncio.get_running_loop().time())
    return response


@settings(max_examples=200)
@given(st.lists(QUERIES, min_size=1, max_size=3), st.sampled_from(range(len(LOCALS))), st.data())
def test_the_same_bytes_verdicts_and_counts_with_it_off(policies, asked, first, data):
    batch = st.lists(st.tuples(st.sampled_from(asked), st.sampled_from(CLIENTS)), min_size=1, max_size=4)
    steps = data.draw(st.lists(st.tuples(batch, CHANGES), min_size=2, max_size=6))

    async def run(fast):
        rig, upstream, seen = Rig(), Terse(*RECORDS, silent=["silent.example."]), []
        layers = [Layer("hook", counting, frozenset([b"\4hook\7example\0"]))]
        fixed = {"resolver": upstream.resolver(rig.clock), "middleware": layers, "limits": {"queries_per_second": 5}}
        rig.configure(policies=policies[first], **fixed)
        rig.core.fastpath = rig.core.fastpath if fast else None
        for pairs, change in steps:
            for _ in range(2):
                seen += await asyncio.gather(*(rig.send(query.to_wire(), client) for query, client in pairs))
            if isinstance(change, int):
                rig.configure(policies=policies[change], **fixed)
            elif change == "flush":
                rig.core.flush()
            elif change == "move":
                upstream.records[0], upstream.records[6] = "a.example. 20 A 10.0.0.2", "private.example. 5 A 198.18.0.9"
            else:
                await asyncio.sleep(float(change))
        return (
            seen,
            rig.verdicts,
            rig.core.counters,
            rig.limits,
            upstream.asked,
            [slot for slot, _ in rig.core.cache.items()],
        )

    assert virtual.run(run(fast=True)) == virtual.run(run(fast=False))


@pytest.mark.plain
@with_rig
async def test_only_the_first_query_of_a_view_goes_through_the_stages(rig, monkeypatch):
    started, start = [], QueryPath.start
    monkeypatch.setattr(QueryPath, "start", lambda *arguments: started.append(1) or start(*arguments))
    for _ in range(3):
        await rig.ask()
        await asyncio.sleep(2)
    assert (len(started), [verdict.kind for verdict in rig.verdicts]) == (1, ["resolved", "cached", "cached"])


@pytest.mark.parametrize("client", [UDP, TCP, DOT])
@pytest.mark.parametrize("before", ["10.0.0.1", "198.18.0.1"])
@with_rig
async def test_a_dns64_answer_follows_its_a_record(rig, tmp_path, client, before):
    upstream = Terse(f"a.example. 10 A {before}")
    rig.configure(policies=Home(tmp_path, "dns64 = true").local.groups.of, resolver=upstream.resolver(rig.clock))
    for _ in range(3):
        await rig.ask(rdtype="AAAA", client=client)
    upstream.records = ["a.example. 10 A 198.18.0.2"]
    await asyncio.sleep(11)
    assert data(await rig.ask(rdtype="AAAA", client=client)) == ["64:ff9b::c612:2"]
