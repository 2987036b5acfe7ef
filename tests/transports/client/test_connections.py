"""Every kind of connection to an upstream, through every way in which one goes wrong."""

import asyncio
import os
import resource
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime, timedelta

import dns.edns
import dns.message
import dns.name
import dns.rdatatype
import pytest
import uvloop
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from h2.settings import SettingCodes
from hyperframe.frame import DataFrame, HeadersFrame

from boundary.aged import Aged
from boundary.exchange import Cause, Failure, ask
from resolver.forwarding.forwarder import Forwarder
from resolver.result import ResolutionError
from tests.support.objects import Question
from tests.support.programs import PATIENCE, free_port
from tests.support.scripted import Call, Identity, Scripted, until
from tests.support.upstream import address_of, standard_reply
from transports.client import multiplex
from transports.client.schemes import exchanges_with
from transports.client.trust import CertificateTrust, pin_of
from transports.endpoint import parse_server

ENCRYPTED = ["tls", "https", "quic", "h3"]
ALL = ["tcp", "http", *ENCRYPTED]
STREAMED = ["https", "quic", "h3"]


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    return Identity(tmp_path_factory.mktemp("identity"))


@pytest.fixture(autouse=True)
async def no_error_in_a_callback(monkeypatch):
    """A busy machine must not pass for a silent server either."""
    monkeypatch.setattr(multiplex, "SILENCE", PATIENCE)
    monkeypatch.setattr(multiplex, "CONNECT_TIMEOUT", PATIENCE)
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    yield
    assert not errors


def exchange_for(url, trust):
    server = parse_server(url)
    return exchanges_with(server, trust)(server.host)


@asynccontextmanager
async def forwarding(scheme, identity, suffix="", **options):
    async with Scripted(scheme, identity, **options) as server:
        exchange = exchange_for(server.url + suffix, CertificateTrust(identity.ca_file.read_text()))
        forwarder = Forwarder({"first": exchange}, streams=["first"])
        try:
            yield server, forwarder
        finally:
            forwarder.close()


def far():
    return asyncio.get_running_loop().time() + PATIENCE


async def resolve(forwarder, name, rdtype=dns.rdatatype.A):
    reply = await forwarder.ask(Question(dns.name.from_text(name), rdtype).key, False, far())
    return dns.message.from_wire(reply.wire)


async def check(forwarder, *names):
    replies = await asyncio.gather(*(resolve(forwarder, name) for name in names))
    assert [reply.answer[0][0].address for reply in replies] == [address_of(name) for name in names]


def names(count):
    return [f"n{number}.example." for number in range(count)]


def holding(server, count):
    """Holds back the next `count` calls for such names, and answers all others."""
    held = []
    server.script = lambda call: held.append(call) if call.name[0] == "n" and len(held) < count else call.answer()
    return held


async def once(exchange, seconds=PATIENCE):
    query = dns.message.make_query("a.example", "A", id=77)
    deadline = asyncio.get_running_loop().time() + seconds
    return await ask(exchange, query.to_wire(), deadline, lambda wire: wire[12:23] == query.to_wire()[12:23])


@pytest.mark.parametrize("scheme", ALL)
async def test_requests_share_one_connection_and_are_answered_in_any_order(scheme, identity):
    async with forwarding(scheme, identity) as (server, forwarder):
        held = holding(server, 50)
        work = asyncio.create_task(check(forwarder, *names(50)))
        await until(lambda: len(held) == 50)
        for call in reversed(held):
            call.answer()
        await work
        assert len((await resolve(forwarder, "big.example", dns.rdatatype.TXT)).answer[0]) == 190
        assert len(server.links) == 1


@pytest.mark.parametrize("scheme", ALL)
async def test_what_a_request_looks_like(scheme, identity):
    async with forwarding(scheme, identity, "/own?x=1" if "h" in scheme else "") as (server, forwarder):
        await check(forwarder, "a.example.")
        call = server.calls[0]
        assert [option.otype for option in call.query.options] == [dns.edns.PADDING] * (scheme in ENCRYPTED)
        assert (len(call.wire) == 128) == (scheme in ENCRYPTED)
        assert call.query.id == 0 or scheme in ("tcp", "tls")
        if call.headers:
            assert call.headers[b":path"] == b"/own?x=1"
            assert call.headers[b":authority"] == b"127.0.0.1:%d" % server.port


@pytest.mark.parametrize("scheme", ["tls", *STREAMED])
async def test_more_requests_than_a_connection_takes_are_spread(scheme, identity):
    # The HTTP/2 server allows 100 streams, and aioquic 128. This fails if aioquic's private field for that changes.
    count = {"tls": multiplex.IN_FLIGHT, "https": 100}.get(scheme, 128) + 10
    async with Scripted(scheme, identity, h2_settings={SettingCodes.MAX_CONCURRENT_STREAMS: 100}) as server:
        exchange = exchange_for(server.url, CertificateTrust(identity.ca_file.read_text()))
        server.script = lambda call: None
        work = asyncio.gather(*(once(exchange) for _ in range(count)))
        await until(lambda: len(server.calls) == count)
        assert 2 <= len(server.links) <= 5
        for call in server.calls:
            call.answer()
        assert {outcome[:2] for outcome in await work} == {(77).to_bytes(2)}
        exchange.close()


@pytest.mark.parametrize("scheme", ALL)
async def test_after_an_idle_close_the_session_is_resumed(scheme, identity):
    async with forwarding(scheme, identity) as (server, forwarder):
        for name in names(3):
            await check(forwarder, name)
            server.links[-1].hang_up()
        assert [link.resumed for link in server.links] == [False, scheme in ENCRYPTED, scheme in ENCRYPTED]
        assert forwarder.health()[0].up


@pytest.mark.parametrize("ending", ["hang_up", "reset"])
@pytest.mark.parametrize("scheme", ALL)
async def test_requests_outlive_their_connection(scheme, ending, identity):
    async with forwarding(scheme, identity) as (server, forwarder):
        held = holding(server, 10)
        work = asyncio.create_task(check(forwarder, *names(10)))
        await until(lambda: len(held) == 10)
        getattr(server.links[0], ending)()
        await work
        assert len(server.links) == 2


@pytest.mark.parametrize("scheme", ENCRYPTED)
async def test_a_reply_and_the_end_arrive_together_while_the_next_request_is_made(scheme, identity):
    async with Scripted(scheme, identity) as server:
        exchange = exchange_for(server.url, CertificateTrust(identity.ca_file.read_text()))
        server.script = lambda call: (call.answer(), call.link.hang_up())
        wire, outcomes = dns.message.make_query("a.example", "A").to_wire(), []
        exchange.send(wire, far(), bool, lambda _: exchange.send(wire, far(), bool, outcomes.append))
        await until(lambda: outcomes)
        assert isinstance(outcomes[0], bytes) or outcomes[0].cause is Cause.INTERRUPTED
        exchange.close()


async def test_a_server_that_answers_once_for_each_connection(identity):
    async with forwarding("tls", identity) as (server, forwarder):
        server.script = lambda call: (call.answer(), call.link.hang_up())
        await check(forwarder, *names(12))


@pytest.mark.parametrize("scheme", ["http", "https", "h3"])
async def test_goaway_finishes_the_covered_and_asks_the_rest_again(scheme, identity):
    async with forwarding(scheme, identity) as (server, forwarder):
        held = holding(server, 10)
        work = asyncio.create_task(check(forwarder, *names(10)))
        await until(lambda: len(held) == 10)
        held.sort(key=lambda call: call.stream)
        server.links[0].go_away(held[3].stream)

        def repeated():
            return {call.name for call in server.calls if call.link is not held[0].link and call.name[0] == "n"}

        await until(lambda: len(repeated()) >= 6)
        for call in held[:4]:
            call.answer()
        await work
        assert repeated() == {call.name for call in held[4:]}
        await until(lambda: server.links[0].ended)


@pytest.mark.parametrize("scheme", STREAMED)
async def test_a_reset_stream_is_asked_again_on_the_same_connection(scheme, identity):
    async with forwarding(scheme, identity) as (server, forwarder):
        server.script = lambda call: call.link.reset_stream(call.stream) if len(server.calls) == 1 else call.answer()
        await check(forwarder, "a.example.")
        assert len(server.links) == 1


@pytest.mark.parametrize("scheme", ENCRYPTED)
async def test_a_silent_connection_is_replaced(scheme, identity, monkeypatch):
    async with forwarding(scheme, identity) as (server, forwarder):
        await check(forwarder, "a.example.")
        monkeypatch.setattr(multiplex, "SILENCE", 0.3)
        server.script = lambda call: call.link is server.links[0] or call.answer()
        await check(forwarder, *names(3))
        await until(lambda: server.links[0].ended)


async def test_quic_is_kept_alive_past_a_short_idle_timeout(identity):
    async with forwarding("quic", identity, idle_timeout=1) as (server, _):
        exchange = exchange_for(server.url, CertificateTrust(identity.ca_file.read_text()))
        server.script = lambda call: asyncio.get_running_loop().call_later(1.5, call.answer)
        for _ in range(5):  # a machine that stalls for a second does end the connection
            if isinstance(outcome := await once(exchange), bytes):
                break
        exchange.close()
        assert isinstance(outcome, bytes)


@pytest.mark.parametrize("scheme", ALL)
async def test_a_timeout_leaves_the_connection_usable(scheme, identity):
    async with Scripted(scheme, identity) as server:
        exchange = exchange_for(server.url, CertificateTrust(identity.ca_file.read_text()))
        await once(exchange)
        server.script = lambda call: None
        assert await once(exchange, 0.05) == Failure(Cause.TIMEOUT)
        server.script = Call.answer
        assert isinstance(await once(exchange), bytes)
        assert len(server.links) == 1
        exchange.close()


@pytest.mark.parametrize("scheme", ALL)
async def test_close_waits_for_requests_and_leaves_nothing(scheme, identity):
    async with forwarding(scheme, identity) as (server, forwarder):
        held = holding(server, 1)
        work = asyncio.create_task(check(forwarder, "n.example."))
        await until(lambda: held)
        forwarder.close()
        held[0].answer()
        await work
        await check(forwarder, "later.example.")
        await until(lambda: all(link.ended for link in server.links))
        assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize("scheme", ALL)
async def test_a_closed_port_fails_at_once(scheme, identity):
    exchange = exchange_for(f"{scheme}://127.0.0.1:{free_port()}", CertificateTrust(identity.ca_file.read_text()))
    assert await once(exchange) == Failure(Cause.UNREACHABLE, "Connection refused")


@pytest.mark.parametrize("fault", ["stranger", "system", "name", "expired", "pin"])
@pytest.mark.parametrize("scheme", ENCRYPTED)
async def test_no_query_goes_to_a_server_that_is_not_verified(scheme, fault, identity, tmp_path):
    other = Identity(tmp_path, days_left=-1)
    trust = {
        "system": CertificateTrust(),
        "name": CertificateTrust(identity.ca_file.read_text()),
        "pin": CertificateTrust(identity.ca_file.read_text(), (pin_of(other.certificate),)),
    }.get(fault, CertificateTrust(other.ca_file.read_text()))
    async with Scripted(scheme, other if fault == "expired" else identity) as server:
        exchange = exchange_for(server.url + "#other.example" * (fault == "name"), trust)
        for _ in range(2):  # the second must not slip through on a resumed session
            assert (await once(exchange)).cause is Cause.UNTRUSTED
        assert not server.calls


@pytest.mark.parametrize("scheme", ["tls", "quic"])
async def test_a_self_signed_certificate_that_is_marked_as_a_ca_can_be_trusted(scheme, tmp_path):
    """`openssl req -x509` makes these, and aioquic's own verifier refuses them."""
    identity, name = Identity(tmp_path), x509.Name.from_rfc4514_string("CN=dns.example")
    key, now = load_pem_private_key(identity.key_file.read_bytes(), None), datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("dns.example")]), False)
    certificate = builder.add_extension(x509.BasicConstraints(True, None), True).sign(key, SHA256())
    identity.cert_file.write_bytes(certificate.public_bytes(Encoding.PEM))
    async with Scripted(scheme, identity) as server:
        exchange = exchange_for(server.url + "#dns.example", CertificateTrust(identity.cert_file.read_text()))
        assert isinstance(await once(exchange), bytes)
        exchange.close()


@pytest.mark.parametrize("scheme", ENCRYPTED)
async def test_the_system_store_a_name_and_a_pin(scheme, identity, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(identity.ca_file))
    async with Scripted(scheme, identity) as server:
        exchange = exchange_for(server.url + "#dns.example", CertificateTrust(pins=(pin_of(identity.certificate),)))
        exchange.close()
        for _ in range(2):
            assert isinstance(await once(exchange), bytes)
        assert [link.resumed for link in server.links] == [False, True]


@pytest.mark.parametrize("scheme", ["https", "h3"])
async def test_an_http_error_is_explained_without_the_path(scheme, identity):
    async with forwarding(scheme, identity, "/secret") as (server, forwarder):
        server.script = lambda call: call.answer(b"Not here", status=404)
        with pytest.raises(ResolutionError, match=r"^upstream first: bad reply: HTTP status 404$"):
            await resolve(forwarder, "a.example")
        server.script = Call.answer
        await check(forwarder, "a.example.")


@pytest.mark.parametrize("scheme", ALL)
async def test_the_answer_to_another_question_is_not_taken(scheme, identity):
    def script(call):
        call.answer(standard_reply(dns.message.make_query("b.example", "A", id=call.query.id)).to_wire())
        if call.stream is None:
            call.answer()

    async with Scripted(scheme, identity) as server:
        exchange = exchange_for(server.url, CertificateTrust(identity.ca_file.read_text()))
        server.script = script
        outcome = await once(exchange)
        exchange.close()
    if scheme in ("tcp", "tls"):
        assert dns.message.from_wire(outcome).answer[0][0].address == address_of("a.example")
    else:
        assert outcome.cause is Cause.BAD_REPLY


async def test_http2_flow_control_both_ways(identity):
    async with forwarding("https", identity, h2_settings={SettingCodes.INITIAL_WINDOW_SIZE: 16}) as (_, forwarder):
        await check(forwarder, *names(5))
        for _ in range(4):
            assert len((await resolve(forwarder, "big.example", dns.rdatatype.TXT)).answer[0]) == 190


@pytest.mark.parametrize("scheme", ENCRYPTED)
async def test_a_pin_of_an_authority_counts_only_in_the_verified_chain(scheme, tmp_path):
    own, other = Identity(tmp_path / "own"), Identity(tmp_path / "other", name="Other")
    own.cert_file.write_text(own.cert_file.read_text() + other.ca_file.read_text())
    async with Scripted(scheme, own) as server:
        for pinned in own, other:
            pin = pin_of(x509.load_pem_x509_certificate(pinned.ca_file.read_bytes()))
            exchange = exchange_for(
                server.url, CertificateTrust(own.ca_file.read_text() + other.ca_file.read_text(), (pin,))
            )
            exchange.close()
            for _ in range(2):
                outcome = await once(exchange)
                assert isinstance(outcome, bytes) if pinned is own else "matches no pin" in outcome.detail


@pytest.mark.parametrize("scheme", ["https", "h3"])
async def test_the_age_of_a_response_travels_with_the_reply(scheme, identity):
    ages = {(): None, (b"250",): 250, (b"0",): None, (b"7, 9",): 7, (b"7", b"9"): 7, (b"0" * 20 + b"5",): 5}
    ages |= {(b"-5",): None, (b"1.5",): None, (b"soon",): None, (b"9" * 5000,): 2**31}

    def script(call):
        engine = call.link.h3 if scheme == "h3" else call.link.h2
        fields = [(b"age", value) for value in list(ages)[len(server.calls) - 1]]
        engine.send_headers(call.stream, [(b":status", b"200"), *fields])
        engine.send_data(call.stream, standard_reply(call.query).to_wire(), end_stream=True)

    async with Scripted(scheme, identity) as server:
        exchange = exchange_for(server.url, CertificateTrust(identity.ca_file.read_text()))
        server.script = script
        replies = [await once(exchange) for _ in ages]
        exchange.close()
    assert [reply.age if isinstance(reply, Aged) else None for reply in replies] == list(ages.values())
    assert {dns.message.from_wire(reply).id for reply in replies} == {77}


@pytest.mark.parametrize("scheme", ["http", "quic", "h3"])
async def test_requests_that_time_out_give_their_streams_back(scheme, identity, monkeypatch):
    monkeypatch.setattr(multiplex, "CONNECTIONS", 1)
    async with Scripted(scheme, identity, h2_settings={SettingCodes.MAX_CONCURRENT_STREAMS: 100}) as server:
        exchange = exchange_for(server.url, CertificateTrust(identity.ca_file.read_text()))
        await once(exchange)
        capacity = exchange.capacity
        assert capacity == (99 if scheme == "http" else 126)
        server.script = lambda call: None
        outcomes = await asyncio.gather(*(once(exchange, 0.2) for _ in range(capacity + 1)))
        assert [outcome.cause for outcome in outcomes] == [Cause.TIMEOUT] * capacity + [Cause.EXHAUSTED]
        await until(lambda: exchange.capacity >= capacity // 2)  # aioquic gives credit in batches
        server.script = Call.answer
        outcomes = await asyncio.gather(*(once(exchange) for _ in range(exchange.capacity)))
        assert all(isinstance(outcome, bytes) for outcome in outcomes)
        assert len(server.links) == 1
        exchange.close()


@contextmanager
def descriptors_left(count):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    free = [os.open(os.devnull, os.O_RDONLY) for _ in range(count + 1)]
    for descriptor in free:
        os.close(descriptor)
    resource.setrlimit(resource.RLIMIT_NOFILE, (free[-1], limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("loop", [None, uvloop.new_event_loop])
@pytest.mark.parametrize("scheme", ["udp", *ALL])
def test_no_descriptor_for_a_socket_is_our_own_lack(scheme, loop, caplog):
    async def main():
        exchange = exchange_for(f"{scheme}://127.0.0.1:{free_port()}", CertificateTrust())
        dns.message.make_query("a.example", "A").to_wire()  # it imports as it goes
        with descriptors_left(0):
            return await once(exchange)

    with asyncio.Runner(loop_factory=loop) as runner:
        assert runner.run(main()) == Failure(Cause.EXHAUSTED, "Too many open files")
    assert not caplog.records


@pytest.mark.parametrize("scheme", ["quic", "h3"])
async def test_no_descriptor_for_the_system_store_is_our_own_lack(scheme, identity, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(identity.ca_file))
    async with Scripted(scheme, identity) as server:
        exchange, other = (exchange_for(server.url, CertificateTrust()) for _ in range(2))
        await once(other)
        with descriptors_left(1):
            assert await once(exchange) == Failure(Cause.EXHAUSTED, "Too many open files")
        assert isinstance(await once(exchange), bytes)
        exchange.close()
        other.close()


@pytest.mark.parametrize("block", [b"\x88\0\3Age\x011", b"\x88\x88", b"\x08\x042000", b"\x88\x0f\x06\x02 1"])
async def test_a_malformed_http2_response_fails_its_request_alone(block, identity):
    def script(call):
        call.link.write(HeadersFrame(call.stream, block, flags=["END_HEADERS"]).serialize())
        call.link.write(DataFrame(call.stream, standard_reply(call.query).to_wire(), flags=["END_STREAM"]).serialize())

    async with Scripted("http", identity) as server:
        exchange = exchange_for(server.url, CertificateTrust())
        server.script = script
        assert await once(exchange) == Failure(Cause.BAD_REPLY, "a malformed HTTP/2 response")
        server.script = Call.answer
        assert isinstance(await once(exchange), bytes)
        assert len(server.links) == 1
        exchange.close()
