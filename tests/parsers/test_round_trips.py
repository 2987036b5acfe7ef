"""What a client or a proxy writes correctly is read as it was meant."""

from base64 import urlsafe_b64encode
from ipaddress import ip_address
from urllib.parse import quote

import dns.flags
import dns.message
import dns.rdatatype
import hpack
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from boundary.items import Client
from resolver.wire.reader import parse
from resolver.wire.requests import matches, write_query
from tests.parsers import dns_targets
from tests.parsers.messages import NAMES, TYPES, queries, results
from tests.parsers.transport_targets import ORIGIN_FRAME, PROXIES, QUERY, proxy_header, served
from tests.support.clients import SCHEMES, make_client
from tests.support.objects import Question
from transports.endpoint import parse_server
from transports.h2_engine import ServerEngine
from transports.server import doh, proxy
from transports.server.frontend import Frontend

MESSAGES = st.binary(min_size=9, max_size=300).map(lambda rest: b"\0\0\1" + rest)
CLIENTS = st.ip_addresses().filter(lambda address: not proxy.within(str(address), PROXIES))


@given(NAMES, TYPES, st.data())
def test_a_query_is_read_as_dnspython_reads_it(name, rdtype, data):
    dns_targets.query.check(data.draw(queries(name, rdtype)).to_wire())


@given(NAMES, TYPES, st.data())
def test_a_reply_is_read_as_dnspython_reads_it(name, rdtype, data):
    result, reply = data.draw(results(name, rdtype)), dns.message.make_response(data.draw(queries(name, rdtype)))
    reply.answer, reply.authority, reply.additional = result.answer, result.authority, result.additional
    wire = reply.to_wire(max_size=65535, prefer_truncation=True, want_shuffle=False)
    parse(wire)
    dns_targets.reply_records.check(wire)


@given(NAMES, TYPES, st.booleans(), st.booleans(), st.data())
def test_a_request_to_an_upstream_is_the_one_that_dnspython_would_write(name, rdtype, unchecked, padded, data):
    key = Question(name, dns.rdatatype.from_text(rdtype)).key
    flags = dns.flags.RD | dns.flags.CD * unchecked
    slow = dns.message.make_query(name.canonicalize(), rdtype, flags=flags, id=0)
    slow.use_edns(ednsflags=dns.flags.DO, payload=1232, pad=128 * padded)
    assert write_query(key, flags, padded=padded) == slow.to_wire()

    other_name, other_type = data.draw(st.just(name) | NAMES), data.draw(st.just(rdtype) | TYPES)
    reply = dns.message.make_response(data.draw(queries(other_name, other_type)))
    assert matches(key, reply.to_wire()) == ((other_name, other_type) == (name, rdtype))


@settings(max_examples=150)
@given(st.sampled_from(["tcp", "http1", "h2c"]), st.lists(MESSAGES, min_size=1, max_size=4), st.data())
def test_a_session_accepts_the_same_queries_however_its_bytes_are_cut(kind, wires, data):
    client = make_client(kind)
    for wire in wires:
        client.ask(wire, **{} if kind == "tcp" else {"method": data.draw(st.sampled_from(["GET", "POST"]))})
    (sent,) = client.outgoing(0)
    cuts = sorted(data.draw(st.sets(st.integers(1, len(sent) - 1), max_size=12)))
    pieces = [sent[start:end] for start, end in zip([0, *cuts], [*cuts, len(sent)], strict=True)]
    assert [wire[2:] for wire in served(SCHEMES[kind], pieces)] == [wire[2:] for wire in wires]


@given(MESSAGES, st.sampled_from([lambda text: text.rstrip("="), str, quote]), st.sampled_from(["", "ct&", "xdns=A&"]))
def test_the_dns_parameter_is_base64url_with_or_without_padding(wire, spell, before):
    target = f"/dns-query?{before}dns={spell(urlsafe_b64encode(wire).decode())}&after".encode()
    headers = [(b":method", b"GET"), (b":path", target)]
    assert (
        doh.DohRequest(headers, Client("::1", "https"), parse_server("https://h"), Frontend(gate=None)).message()
        == wire
    )


@given(
    st.lists(st.lists(st.tuples(st.binary(min_size=1), st.binary(max_size=300)), max_size=5), max_size=3), st.booleans()
)
def test_header_blocks_are_decoded_across_requests(blocks, huffman):
    encoder, decoder = hpack.Encoder(), ServerEngine(1, 16384).decoder
    for headers in blocks * 2:
        assert decoder.decode(encoder.encode(headers, huffman)) == headers


@given(st.ip_addresses(), st.binary(), st.binary())
def test_a_proxy_protocol_header_gives_its_source(address, extensions, rest):
    found, left = proxy.read_header(proxy_header(address, extensions) + rest)
    assert (ip_address(found), left) == (address, rest)


@given(CLIENTS, st.binary(), st.booleans(), st.booleans(), st.integers(0, 2))
def test_what_a_client_claims_before_its_proxy_adds_its_address_is_ignored(client, claim, standard, port, proxies):
    assume(claim)
    node = f"[{client}]" if client.version == 6 and (standard or port) else str(client)
    hops = [node + ":443" * port, *["10.0.0.1"] * proxies]
    value = b", ".join([claim, *((f'proto=https;For="{hop}"' if standard else hop).encode() for hop in hops)])
    assert proxy.forwarded_client([(b"forwarded" if standard else b"x-forwarded-for", value)], PROXIES) == str(client)


def test_an_origin_frame_is_ignored():
    client = make_client("h2c")
    client.write(ORIGIN_FRAME)
    client.ask(QUERY)
    assert served("http", client.outgoing(0)) == [QUERY]
