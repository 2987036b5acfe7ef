"""Middleware given in Python: what it can do, and what its faults cost."""

import asyncio
import logging
from contextvars import ContextVar
from functools import partial

import dns.flags
import dns.message
import dns.rcode
import dns.rrset
import pytest
from dns.rcode import NOERROR, NXDOMAIN, SERVFAIL

import sheetbend
from sheetbend.node.explanation import ExplainRequest
from tests.support.programs import PATIENCE
from tests.support.upstream import address_of, standard_reply


def serving(upstream, *middleware, local=None, **limits):
    config = {
        "listen": [],
        "forward": [{"upstreams": [upstream.url], "dnssec": False}],
        "limits": {"resolution_time": PATIENCE} | limits,
        "local": local or {},
    }
    return sheetbend.Server(config, middleware=middleware)


def addresses(reply):
    return [record.address for rrset in reply.answer for record in rrset]


def errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.002)


async def passing(request, call_next):
    return await call_next(request)


def asking(request, name, rdtype="A"):
    return sheetbend.Request(dns.message.make_query(name, rdtype), request.client)


class Held:
    """Its calls wait for `open`."""

    def __init__(self):
        self.open, self.begun, self.ended = asyncio.Event(), 0, []

    async def __call__(self, request, call_next):
        self.begun += 1
        try:
            await self.open.wait()
        except asyncio.CancelledError:
            self.ended.append("cancelled")
            raise
        self.ended.append("released")
        return await call_next(request)


class Unusual(BaseException):
    pass


async def raising(error, *_):
    raise error


async def returning(make, request, call_next):
    return make(request)


async def awaiting_the_cancelled(*_):
    (future := asyncio.Future()).cancel()
    await future


async def cancelling_itself(*_):
    asyncio.current_task().cancel()
    await asyncio.sleep(0)


def with_answer(request, *answer, rcode=0):
    reply = dns.message.make_response(request.message)
    reply.answer += answer
    reply.set_rcode(dns.rcode.Rcode.make(rcode))
    return reply


HUGE = dns.rrset.from_text_list("a.", 1, "IN", "TXT", [f"{number:0250}" for number in range(300)])
FAULTS = {
    "ZeroDivisionError": partial(raising, ZeroDivisionError),
    "SystemExit": partial(raising, SystemExit),
    "Unusual": partial(raising, Unusual),
    "BaseExceptionGroup": partial(raising, BaseExceptionGroup("both", [SystemExit(), ValueError()])),
    "CancelledError": awaiting_the_cancelled,
    "exceptions.CancelledError": cancelling_itself,
    "returned NoneType": partial(returning, lambda request: None),
    "returned bytes": partial(returning, lambda request: with_answer(request).to_wire()),
    "returned Request": partial(returning, lambda request: request),
    "AttributeError": partial(returning, lambda request: with_answer(request, "a. 60 IN A 10.0.0.1")),
    "too large": partial(returning, lambda request: with_answer(request, HUGE)),
    "response code 3000": partial(returning, lambda request: with_answer(request, rcode=3000)),
    "call_next takes the request": lambda request, call_next: call_next(request.message),
    "await": lambda request, call_next: with_answer(request),
}


async def test_a_fault_costs_its_query_a_servfail_and_one_log_line(upstream, caplog):
    layers = [sheetbend.Middleware(call, f"f{at}.example") for at, call in enumerate(FAULTS.values())]
    async with serving(upstream, *layers) as server:
        for at, cause in enumerate(FAULTS):
            caplog.clear()
            reply, other = await asyncio.gather(server.resolve(f"f{at}.example"), server.resolve("good.example"))
            assert (reply.rcode(), addresses(other)) == (SERVFAIL, [address_of("good.example")]), cause
            assert reply.extended_errors()[0].text == "a middleware failed; the server's log has the details"
            (line,) = errors(caplog)
            assert f"failed for f{at}.example. A" in line
            assert cause in caplog.text
    stats = await server.stats()
    assert stats["queries_accepted"] == stats["queries_answered"] == 2 * len(FAULTS)
    assert (stats["middleware_failures"], stats["middleware_calls"]) == (len(FAULTS), 0)


async def test_an_extended_rcode_is_not_cut_to_noerror_for_a_client_without_edns(upstream):
    async with serving(upstream, partial(returning, partial(with_answer, rcode=16))) as server:
        assert (await server.resolve("a.example")).rcode() == 16
        assert (await server.resolve(dns.message.make_query("a.example", "A"))).rcode() == SERVFAIL


async def test_a_call_that_misses_its_deadline_goes_on_and_holds_its_place(upstream, caplog):
    async with serving(upstream, held := Held(), resolution_time=0.05, middleware_calls=1, client_share=1) as server:
        assert (await server.resolve("a.localhost")).rcode() == SERVFAIL
        assert errors(caplog) == ["the middleware Held did not answer within 0.05 s for a.localhost. A"]
        assert "too many" in (await server.resolve("b.localhost")).extended_errors()[0].text
        assert (await server.stats())["middleware_calls"] == 1
        held.open.set()
        await until(lambda: not server._node.core.middleware.tasks)
    stats = await server.stats()
    assert (held.ended, len(errors(caplog)), stats["limits"]["resolution_time"]) == (["released"], 1, 1)
    assert (stats["queries_accepted"], stats["queries_answered"], stats["middleware_failures"]) == (2, 2, 1)


async def test_calls_are_bounded_for_each_middleware_and_each_client(upstream):
    held = Held()
    layers = sheetbend.Middleware(held, "held.example"), sheetbend.Middleware(other := Held(), "other.example")
    other.open.set()
    async with serving(upstream, *layers, middleware_calls=4, client_share=0.5) as server:
        asks = [asyncio.create_task(server.resolve("held.example", client=f"10.0.0.{n}")) for n in (1, 1, 1, 2, 2, 3)]
        refused = await asyncio.gather(asks[2], asks[5])
        assert [reply.rcode() for reply in refused] == [SERVFAIL] * 2
        stats = await server.stats()
        assert (stats["middleware_calls"], stats["queries_pending"], held.begun) == (4, 4, 4)
        assert (stats["limits"]["client_share"], stats["limits"]["middleware_calls"]) == (1, 1)
        assert addresses(await server.resolve("other.example", client="10.0.0.1"))  # though both are called Held
        held.open.set()
        assert [reply.rcode() for reply in await asyncio.gather(*asks)].count(NOERROR) == 4
        assert addresses(await server.resolve("held.example", client="10.0.0.1"))


async def test_a_burst_from_one_client_is_served(upstream):
    async with serving(upstream, partial(returning, with_answer)) as server:
        replies = await asyncio.gather(*(server.resolve("a.example") for _ in range(500)))
    assert {reply.rcode() for reply in replies} == {NOERROR}


async def test_the_calls_of_a_burst_do_not_all_begin_in_one_turn(upstream):
    async def noting(request, _):
        if not begun:
            asyncio.get_running_loop().call_soon(lambda: in_first_turn.append(len(begun)))
        begun.append(request)
        return with_answer(request)

    begun, in_first_turn = [], []
    async with serving(upstream, noting, queries_per_session=2000) as server:
        await asyncio.gather(*(server.resolve("a.example") for _ in range(2000)))
    assert in_first_turn[0] < len(begun) == 2000


async def test_a_call_that_waits_for_its_turn_keeps_the_context_of_its_own_query(upstream):
    async def outer(request, call_next):
        asked.set(request.message.question[0].name)
        return await call_next(request)

    async def inner(request, _):
        same.append(asked.get(None) == request.message.question[0].name)
        return with_answer(request)

    asked, same = ContextVar("asked"), []
    async with serving(upstream, outer, inner, queries_per_session=1000) as server:
        await asyncio.gather(*(server.resolve(f"n{number}.example") for number in range(1000)))
    assert same == [True] * 1000


async def test_a_program_that_asks_for_another_address_is_not_held_to_its_rate(upstream):
    async with serving(upstream, queries_per_second=10) as server:
        replies = await asyncio.gather(*(server.resolve("localhost", client="192.168.1.5") for _ in range(100)))
    assert {reply.rcode() for reply in replies} == {NOERROR}


@pytest.mark.plain
async def test_only_names_in_its_zones_leave_the_fast_path(upstream, monkeypatch):
    async def noting(request, call_next):
        seen.append(request.message.question[0].name.to_text().lower())
        return await call_next(request)

    seen, slow = [], []
    inside, outside = ["in.example.", "a.in.example.", "xn--bcher-kva.example."], ["example.", "notin.example."]
    async with serving(upstream, sheetbend.Middleware(noting, ["IN.example", "bücher.example."])) as server:
        for name in inside + outside:
            await server.resolve(dns.message.make_query(name.upper(), "A"))
        start = server._node.core._path.start
        monkeypatch.setattr(
            server._node.core._path, "start", lambda query, now: slow.append(query) or start(query, now)
        )
        for name in inside + outside:
            assert addresses(await server.resolve(name)) == [address_of(name)]
    assert (seen, len(slow)) == (inside * 2, len(inside))
    assert set(upstream.asked.values()) == {1}


async def test_layers_nest_in_order_and_one_sees_the_question_that_the_last_made(upstream):
    async def layer(label, request, call_next):
        events.append(f"{label} {request.message.question[0].name}")
        reply = await call_next(asking(request, f"{label}.example"))
        events.append(f"{label} done")
        return reply

    events = []
    inner = [
        sheetbend.Middleware(partial(layer, label), zone) for label, zone in [("x", "q.example"), ("b", "a.example")]
    ]
    async with serving(upstream, partial(layer, "a"), *inner) as server:
        assert addresses(await server.resolve("q.example")) == [address_of("b.example")]
    assert events == ["a q.example.", "b a.example.", "b done", "a done"]


async def test_call_next_may_be_called_never_or_many_times(upstream):
    async def many(request, call_next):
        name = request.message.question[0].name.to_text()
        if name == "never.example.":
            return with_answer(request, dns.rrset.from_text("never.example", 5, "IN", "A", "10.0.0.1"))
        requests = [request, request, asking(request, "second.example")]
        first, again, second = await asyncio.gather(*map(call_next, requests))
        assert first.answer == again.answer
        assert second.question[0].name.to_text() == "second.example."
        return first

    async with serving(upstream, many) as server:
        assert (await server.resolve("never.example")).answer[0].to_text() == "never.example. 5 IN A 10.0.0.1"
        assert addresses(await server.resolve("first.example")) == [address_of("first.example")]
    stats = await server.stats()
    assert upstream.asked == {"first.example.": 1, "second.example.": 1}
    assert (stats["queries_accepted"], stats["queries_answered"]) == (2, 2)
    assert stats["local_answers_by_stage"] == {"middleware": 1}  # the other was handed on unchanged


async def test_a_changed_reply_stays_out_of_the_cache(upstream):
    async def for_one_client(request, call_next):
        reply = await call_next(request)
        if request.client.address == "10.0.0.1":
            reply.answer[0].clear()
            reply.answer[0].update(dns.rrset.from_text("a.example.", 1, "IN", "A", "10.9.9.9"))
        return reply

    async with serving(upstream, for_one_client) as server:
        for _ in range(2):
            assert addresses(await server.resolve("a.example", client="10.0.0.1")) == ["10.9.9.9"]
            assert addresses(await server.resolve("a.example")) == [address_of("a.example")]
    assert upstream.asked == {"a.example.": 1}


async def test_a_changed_reply_is_no_longer_called_authentic(upstream):
    async def outer(request, call_next):
        reply = await call_next(request)
        match request.message.question[0].name.labels[0]:
            case b"changed":
                reply.answer.clear()
            case b"echo":
                return request.message
        return reply

    async def vouching(request, call_next):
        reply = standard_reply(request.message)
        reply.flags |= dns.flags.AD
        return reply

    async with serving(upstream, outer, vouching) as server:
        flags = [(await server.resolve(f"{label}.example")).flags for label in ("same", "changed", "echo")]
    assert [bool(each & dns.flags.AD) for each in flags] == [True, False, False]


async def test_allow_comes_before_it_and_the_lists_after_it(upstream, tmp_path):
    async def redirecting(request, call_next):
        seen.append(request.client.address)
        return await call_next(asking(request, "ads.example") if len(seen) > 2 else request)

    seen = []
    (tmp_path / "ads").write_text("ads.example")
    async with serving(upstream, redirecting, local={"blocklists": [tmp_path / "ads"]}) as server:
        assert (await server.resolve("a.example", client="203.0.113.1")).rcode() == dns.rcode.REFUSED
        assert (await server.resolve("a.example", "AXFR")).rcode() == dns.rcode.REFUSED
        assert not seen
        blocked = await server.resolve("ads.example")
        assert (blocked.rcode(), blocked.extended_errors()[0].code) == (NXDOMAIN, 15)
        assert (await server._node.explain(ExplainRequest("ads.example")))[
            0
        ] == "ads.example. A: blocked by a blocklist"
        assert (await server.resolve("a.example")).rcode() == NXDOMAIN
        lines = await server._node.explain(ExplainRequest("a.example"))
        headings = [line for line in lines if not line.startswith(" ")]
        assert headings == ["a.example. A: answered by a middleware", "ads.example. A: blocked by a blocklist"]
    assert not upstream.asked


async def test_giving_up_on_call_next_does_not_cancel_the_resolution(upstream):
    async def impatient(request, call_next):
        waiting = asyncio.create_task(call_next(request))
        await until(lambda: upstream.asked)
        waiting.cancel()
        return with_answer(request)

    upstream.hold()
    async with serving(upstream, impatient) as server:
        assert not (await server.resolve("a.example")).answer
        upstream.release()
    assert (await server.stats())["cache_entries"] == 1


async def test_a_call_runs_through_a_reload_and_a_stop(upstream):
    async with serving(upstream, held := Held()) as server:
        owed = asyncio.create_task(server.resolve("a.example"))
        await until(lambda: held.begun)
        await server.reload({"listen": [], "forward": [{"upstreams": [upstream.url], "dnssec": False}]})
        also_owed = asyncio.create_task(server.resolve("b.example"))
        await until(lambda: held.begun == 2)
        stopping = asyncio.create_task(server.stop())
        await until(lambda: server._stopping)
        held.open.set()
        assert addresses(await owed) + addresses(await also_owed) == [*map(address_of, ("a.example", "b.example"))]
        await stopping
    assert held.ended == ["released"] * 2


async def test_a_stop_answers_for_a_hung_call_and_leaves_no_task(upstream, monkeypatch):
    monkeypatch.setattr("sheetbend.node.node.ANSWERED_BY", 0.01)
    before = asyncio.all_tasks()
    async with serving(upstream, held := Held()) as server:
        owed = asyncio.create_task(server.resolve("a.example"))
        await until(lambda: held.begun)
    assert (await owed).extended_errors()[0].text == "the server is stopping"
    assert (held.ended, asyncio.all_tasks()) == (["cancelled"], before)


async def test_call_next_starts_nothing_after_the_stop(upstream):
    async def keeping(request, call_next):
        kept.append(partial(call_next, request))
        return with_answer(request)

    kept = []
    async with serving(upstream, keeping) as server:
        await server.resolve("a.example")
    assert (await kept[0]()).rcode() == SERVFAIL
    assert not upstream.asked


@pytest.mark.parametrize(
    ("middleware", "error", "message"),
    [
        ("passing", TypeError, "must be an `async def"),
        (lambda request: None, TypeError, "<lambda> must be an `async def"),
        (sheetbend.Middleware(passing, ["a..b"]), ValueError, "not a domain name"),
        (sheetbend.Middleware(passing, []), ValueError, "passing has no zones"),
    ],
)
def test_what_cannot_be_a_middleware_is_refused_at_once(middleware, error, message):
    with pytest.raises(error, match=message):
        sheetbend.Server({}, middleware=[middleware])
