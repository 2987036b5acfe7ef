"""The forwarder in virtual time, against exchanges that follow a script."""

import asyncio
import functools
import logging
from itertools import pairwise

import dns.edns
import dns.flags
import dns.message
import dns.name
import dns.rcode
import dns.rdatatype
import pytest
from dns.edns import EDECode

from boundary.exchange import Cause, Failure
from resolver.forwarding.forwarder import Forwarder
from resolver.result import ResolutionError
from resolver.wire.requests import matches, write_query
from tests.support import virtual
from tests.support.objects import Question
from tests.support.upstream import standard_reply


def in_virtual_time(test):
    return functools.wraps(test)(lambda *arguments, **options: virtual.run(test(*arguments, **options)))


def now():
    return asyncio.get_running_loop().time()


class Fake:
    """`script` maps a query to a message, a Failure or None, and `delay` maps its name to the time that takes."""

    capacity = 256

    def __init__(self, script=standard_reply, delay=0.01, encrypted=False):
        self.script, self.encrypted, self.closed = script, encrypted, False
        self.delay = delay if callable(delay) else lambda _: delay
        self.sent = []

    def send(self, request, deadline, accept, done):
        query = dns.message.from_wire(request)
        name = query.question[0].name.to_text()
        self.sent.append((round(now(), 2), name, query))
        outcome, due = self.script(query), now() + self.delay(name)
        if isinstance(outcome, dns.message.Message):
            outcome = outcome.to_wire()
            assert accept(outcome)
        if outcome is None or due > deadline:
            outcome, due = Failure(Cause.TIMEOUT), deadline
        if due == now():
            done(outcome)
        else:
            asyncio.get_running_loop().call_at(due, done, outcome)

    def close(self):
        self.closed = True

    def times(self, name="a.example."):
        return [when for when, asked, _ in self.sent if asked == name]


def silent(_):
    return None


def failing(cause, detail=""):
    return lambda _: Failure(cause, detail)


def declining(rcode, *options):
    def script(query):
        reply = dns.message.make_response(query)
        reply.use_edns(options=list(options))
        reply.set_rcode(rcode)
        return reply

    return script


def in_turn(*scripts):
    """The last one stays."""
    left = list(scripts)
    return lambda query: (left.pop(0) if len(left) > 1 else left[0])(query)


async def ask(forwarder, name="a.example.", **options):
    """Who answered, and how long it took."""
    began = now()
    reply = await forwarder.ask(Question(dns.name.from_text(name), dns.rdatatype.A).key, False, began + 5, **options)
    return reply.upstream, round(now() - began, 2)


async def failure(forwarder, **options):
    with pytest.raises(ResolutionError) as caught:
        await ask(forwarder, **options)
    return caught.value.error


def up(forwarder):
    return [each.up for each in forwarder.health()]


@in_virtual_time
async def test_one_request_to_the_first_upstream_and_nothing_else_ever():
    first, second = Fake(), Fake()
    forwarder = Forwarder({"a": first, "b": second})
    await asyncio.sleep(3600)
    assert await ask(forwarder) == ("a", 0.01)
    await asyncio.sleep(3600)
    assert (len(first.sent), second.sent) == (1, [])
    query = first.sent[0][2]
    assert (query.flags, query.ednsflags, query.payload, query.options) == (dns.flags.RD, dns.flags.DO, 1232, ())
    assert [each[:7] for each in forwarder.health()] == [
        ("a", True, pytest.approx(0.01), 1, 0, 1, 0),
        ("b", True, None, 0, 0, 0, 0),
    ]


@in_virtual_time
async def test_a_request_that_another_upstream_has_made_needless_is_abandoned():
    class OverUdp(Fake):
        def send(self, *request):
            super().send(*request)
            datagrams.append(virtual.Datagram(lambda: None))
            return datagrams[-1]

    datagrams = []
    asking = asyncio.create_task(ask(Forwarder({"a": OverUdp(silent), "b": Fake(delay=0.5)})))
    await asyncio.sleep(1.2)
    assert not datagrams[0].abandoned
    assert await asking == ("b", 1.5) and datagrams[0].abandoned


@pytest.mark.parametrize("length", range(1, 64))
def test_padding_fills_whole_blocks(length):
    name = dns.name.from_text(f"{'x' * length}.{'y' * 60}.")
    wire = write_query(Question(name, dns.rdatatype.A).key, dns.flags.RD | dns.flags.CD, padded=True)
    assert len(wire) == (128 if length <= 34 else 256)
    assert dns.message.from_wire(wire).flags == dns.flags.RD | dns.flags.CD


def test_which_replies_match():
    key = Question(dns.name.from_text("a.example."), dns.rdatatype.HTTPS).key

    def reply(name="a.example.", rdtype="HTTPS", rdclass="IN"):
        return dns.message.make_response(dns.message.make_query(name, rdtype, rdclass)).to_wire()

    def header(flags):
        return b"\0\0" + flags.to_bytes(2) + bytes(8)

    for wire in (reply(), reply("A.eXample."), header(0x8001), header(0x8200)):
        assert matches(key, wire)
    # Type 97 is what lower case makes of HTTPS, type 65.
    others = (reply("b.example."), reply(rdtype="TYPE97"), reply(rdclass="CH"), reply()[:20], b"")
    for wire in (*others, header(0x8000), header(0x8003), header(0xA001), write_query(key)):
        assert not matches(key, wire)


@pytest.mark.parametrize(("encrypted", "times"), [(False, [0, 1]), (True, [0])])
@in_virtual_time
async def test_an_upstream_that_is_slow_over_everything_answers_and_stays_up(encrypted, times):
    slow = Fake(delay=2.99, encrypted=encrypted)
    forwarder = Forwarder({"a": slow})
    assert await ask(forwarder) == ("a", 2.99)
    assert slow.times() == times
    for _ in range(100):
        await asyncio.sleep(0.1)
        assert up(forwarder) == [True]


@pytest.mark.parametrize(("encrypted", "time"), [(False, 1.01), (True, 4.01)])
@in_virtual_time
async def test_a_lost_request_is_sent_again(encrypted, time):
    assert await ask(Forwarder({"a": Fake(in_turn(silent, standard_reply), encrypted=encrypted)})) == ("a", time)


@in_virtual_time
async def test_the_first_is_still_listened_to_while_the_next_is_asked():
    second = Fake(silent, encrypted=True)
    assert await ask(Forwarder({"a": Fake(delay=1.5), "b": second})) == ("a", 1.5)
    assert second.times() == [1]


@in_virtual_time
async def test_one_slow_name_marks_nothing_down():
    forwarder = Forwarder({"a": Fake(delay=lambda name: 99 if name == "slow." else 0.01), "b": Fake()})
    for _ in range(5):
        assert await ask(forwarder, "slow.") == ("b", 1.01)
        await asyncio.sleep(5)
        assert await ask(forwarder) == ("a", 0.01)


async def keep_asking(forwarder, seconds):
    end = now() + seconds
    while now() < end - 1:
        await ask(forwarder, "busy.example.")
        await asyncio.sleep(0.99)
    await asyncio.sleep(end - now())


@in_virtual_time
async def test_a_silent_upstream_gets_three_datagrams_with_growing_pauses():
    await failure(Forwarder({"a": (upstream := Fake(silent))}))
    assert upstream.times() == [0, 1, 3]


@in_virtual_time
async def test_probes_of_a_dead_upstream_grow_rare_while_nobody_asks_and_resume_with_the_next_question():
    forwarder = Forwarder({"a": (first := Fake(silent)), "b": Fake()})
    await ask(forwarder)
    await asyncio.sleep(310)
    rounds = [later - earlier for earlier, later in pairwise(first.times(".")) if later - earlier > 1]
    assert rounds == sorted(rounds, key=round) and len(rounds) < 12 and rounds[-1] > 60
    first.script = standard_reply
    assert [await ask(forwarder), await ask(forwarder), await ask(forwarder)][::2] == [("b", 0.01), ("a", 0.01)]


@pytest.mark.parametrize("outage", [5, 6.5, 8, 9.5, 3600])
@pytest.mark.parametrize("script", [silent, failing(Cause.UNREACHABLE), failing(Cause.UNTRUSTED, "expired")])
@in_virtual_time
async def test_a_dead_upstream_is_skipped_probed_and_used_again(script, outage, caplog):
    caplog.set_level(logging.INFO)
    first = Fake(script)
    forwarder = Forwarder({"a": first, "b": Fake()})
    assert (await ask(forwarder))[0] == "b"
    await asyncio.sleep(2.6)
    assert await ask(forwarder, "b.example.") == ("b", 0.01)
    assert (up(forwarder), first.times("b.example.")) == ([False, True], [])
    await keep_asking(forwarder, outage)
    first.script = standard_reply
    await keep_asking(forwarder, 6.1)
    assert await ask(forwarder) == ("a", 0.01)
    cause = script(None) or "timed out"
    assert caplog.messages == [f"upstream a is down: {cause}", "upstream a is up again"]


@in_virtual_time
async def test_when_all_are_down_they_are_still_tried():
    second = Fake(silent)
    forwarder = Forwarder({"a": Fake(silent), "b": second})
    assert await failure(forwarder) == (EDECode.NO_REACHABLE_AUTHORITY, "upstream a: timed out; upstream b: timed out")
    assert (now(), up(forwarder)) == (5, [False, False])
    second.script = standard_reply
    assert await ask(forwarder) == ("b", 1.01)
    assert up(forwarder) == [False, True]


@pytest.mark.parametrize("rcode", ["SERVFAIL", "REFUSED", "NOTIMP", "BADVERS", "FORMERR"])
@in_virtual_time
async def test_an_error_goes_to_the_next_upstream_at_once(rcode):
    first = Fake(declining(dns.rcode.from_text(rcode)))
    forwarder = Forwarder({"a": first, "b": Fake()})
    assert await ask(forwarder) == ("b", 0.03 if rcode in ("FORMERR", "NOTIMP", "BADVERS") else 0.02)
    assert up(forwarder) == [True, True]


@in_virtual_time
async def test_an_upstreams_explanation_is_passed_on_without_waiting_for_the_dead():
    bogus = declining(dns.rcode.SERVFAIL, dns.edns.EDEOption(EDECode.DNSSEC_BOGUS, "bad\nsignature"))
    forwarder = Forwarder({"a": Fake(silent), "b": Fake(bogus)})
    await failure(forwarder)
    began = now()
    assert await failure(forwarder) == (EDECode.DNSSEC_BOGUS, "upstream b: answered SERVFAIL (bad?signature)")
    assert now() - began < 0.1


@pytest.mark.parametrize("rcode", [dns.rcode.FORMERR, dns.rcode.NOTIMP])
@in_virtual_time
async def test_a_server_that_refuses_edns_is_asked_again_without(rcode):
    old = Fake(lambda query: declining(rcode)(query) if query.edns >= 0 else standard_reply(query))
    assert await ask(Forwarder({"a": old})) == ("a", 0.02)


@pytest.mark.parametrize("cause", [cause for cause in Cause if cause is not Cause.TIMEOUT])
@in_virtual_time
async def test_a_failure_that_comes_at_once_is_reported_at_once(cause):
    broken = Fake(failing(cause), delay=0)
    forwarder = Forwarder({"a": broken})
    assert await failure(forwarder) == (EDECode.NETWORK_ERROR, f"upstream a: {cause}")
    assert (now(), up(forwarder)) == (0, [cause is Cause.EXHAUSTED])
    assert len(broken.times()) <= 4


@in_virtual_time
async def test_no_descriptor_for_a_repeat_does_not_lose_the_first_reply():
    tight = Fake(in_turn(standard_reply, failing(Cause.EXHAUSTED)), delay=lambda _: 0 if now() else 3)
    assert await ask(Forwarder({"a": tight})) == ("a", 3)


@in_virtual_time
async def test_the_name_in_a_certificate_is_not_told_to_clients():
    error = await failure(Forwarder({"a": Fake(failing(Cause.UNTRUSTED, "not valid for secret.example"))}))
    assert error.text == "upstream a: certificate not trusted"


@in_virtual_time
async def test_skip():
    forwarder = Forwarder({"a": Fake(), "b": Fake()})
    assert await ask(forwarder, skip=["a"]) == ("b", 0.01)
    assert "no upstream" in (await failure(forwarder, skip=["a", "b"])).text


@in_virtual_time
async def test_fastest_follows_a_change_of_fortune():
    first = Fake(delay=0.2)
    forwarder = Forwarder({"a": first, "b": Fake(delay=0.05)}, strategy="fastest")
    assert [(await ask(forwarder))[0] for _ in range(100)].count("b") >= 95
    first.delay = lambda _: 0.005
    assert [(await ask(forwarder))[0] for _ in range(250)][-50:].count("a") >= 48


@in_virtual_time
async def test_close_ends_probing_and_lets_questions_finish():
    first, second = Fake(silent), Fake()
    forwarder = Forwarder({"a": first, "b": second})
    await ask(forwarder)
    await asyncio.sleep(10)
    forwarder.close()
    sent = len(first.sent)
    assert await ask(forwarder) == ("b", 0.01)
    assert first.closed and second.closed
    await asyncio.sleep(5)
    assert len(first.sent) == sent
    assert all(timer.cancelled() for timer in asyncio.get_running_loop()._scheduled)


class Mirror(Fake):
    """Leads back to `worker`. Only the names that look for a loop get through; others join their own resolution."""

    def __init__(self, passes_errors_on):
        super().__init__(silent)
        self.passes_errors_on, self.worker, self.tasks = passes_errors_on, None, []

    def send(self, request, deadline, accept, done):
        query = dns.message.from_wire(request)
        if self.worker and query.question[0].name[0].startswith(b"loop-"):
            self.tasks.append(asyncio.create_task(self.reflect(query, done)))
        else:
            super().send(request, deadline, accept, done)

    async def reflect(self, query, done):
        error = await failure(self.worker, name=query.question[0].name.to_text().upper())
        options = [dns.edns.EDEOption(*error)] if self.passes_errors_on else []
        done(declining(dns.rcode.SERVFAIL, *options)(query).to_wire())


@pytest.mark.parametrize("same_worker", [True, False])
@in_virtual_time
async def test_a_loop_is_found_and_forgotten(same_worker, caplog):
    mirror = Mirror(passes_errors_on=not same_worker)
    forwarder = Forwarder({"a": mirror}, secret=b"shared")
    mirror.worker = forwarder if same_worker else Forwarder({"a": Fake(silent)}, secret=b"shared")
    assert "forwarding loop" in (await failure(forwarder)).text
    assert now() == 2
    await asyncio.sleep(600)
    assert "forwarding loop" in (await failure(forwarder)).text
    assert now() == 602
    assert len(caplog.messages) == (1 if same_worker else 2)
    mirror.worker, mirror.script = None, standard_reply
    await asyncio.sleep(13)
    assert await ask(forwarder) == ("a", 0.01)


@in_virtual_time
async def test_only_our_own_fresh_names_show_a_loop():
    slow = Fake(delay=lambda name: 1.5 if name == "a.example." else 0.01)
    forwarder = Forwarder({"a": slow}, secret=b"ours")
    await ask(forwarder)
    (name,) = [name for _, name, _ in slow.sent if name.startswith("loop-")]
    assert await ask(Forwarder({"a": Fake()}, secret=b"theirs"), name) == ("a", 0.01)
    await asyncio.sleep(10)
    assert await ask(forwarder, name) == ("a", 0.01)
