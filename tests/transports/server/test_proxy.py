"""The real client behind a proxy is the one that `allow` judges."""

import socket
from ipaddress import ip_network

import dns.message
import dns.rcode
import pytest

from tests.contract.endings import STREAMS
from tests.support.clients.base import MEDIA_TYPE, PATH
from tests.support.queries import assert_serves, new_name, query
from tests.support.rig import Rig
from transports.server.proxy import forwarded_client, read_header

BALANCER, FRONT = "127.0.0.2", "127.0.0.3"
SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
SERVED, REFUSED = dns.rcode.NOERROR, dns.rcode.REFUSED


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    top, proxy = 'allow = ["127.0.0.0/8", "192.0.2.0/24", "2001:db8::/64"]', {"protocol_from": [BALANCER]}
    with Rig(tmp_path_factory.mktemp("proxy"), top=top, proxy=proxy | {"headers_from": [FRONT]}) as rig:
        yield rig


@pytest.fixture
def rig(proxied):
    with proxied.case():
        yield proxied


def header(address):
    """The addresses in it are only claims; nothing is sent to them."""
    family, code = (socket.AF_INET6, 0x21) if ":" in address else (socket.AF_INET, 0x11)
    body = socket.inet_pton(family, address) * 2 + bytes(4) + b"\x04\0\2xx"
    return SIGNATURE + bytes([0x21, code]) + len(body).to_bytes(2) + body


def rcode(wire):
    return dns.message.from_wire(wire).rcode()


CLIENTS = {"192.0.2.1": SERVED, "198.51.100.1": REFUSED, "2001:db8::1": SERVED, "2001:db8:1::1": REFUSED}


@pytest.mark.parametrize("kind", STREAMS)
def test_proxy_protocol(rig, kind):
    for address, expected in CLIENTS.items():
        connection = rig.connect(kind, source=BALANCER)
        connection.unsent += header(address)
        assert rcode(connection.exchange(query(new_name()))) == expected


def test_proxy_protocol_in_datagrams(rig):
    for address, expected in CLIENTS.items():
        connection = rig.connect("udp", source=BALANCER)
        connection.write(header(address) + query(new_name()))
        connection.wait_for(1)
        assert list(map(rcode, connection.answers.values())) == [expected]


def test_a_health_check_speaks_for_the_proxy_itself(rig):
    connection = rig.connect("dot", source=BALANCER)
    for byte in SIGNATURE + b"\x20\0\0\0":
        connection.socket.send(bytes([byte]))
        rig.stats()
    assert_serves(connection)


def test_a_proxy_must_send_the_header_and_nobody_else_is_believed(rig):
    connection = rig.connect("tcp", source=BALANCER)
    connection.ask(query(new_name()))
    connection.wait_closed()
    assert rig.counters().limits == {"proxy_protocol": 1}

    impostor = rig.connect("dot")
    impostor.unsent += header("192.0.2.1")
    impostor.wait_closed()
    assert_serves(rig.connect("dot"))
    assert rig.counters().accepted == 1


@pytest.mark.parametrize("kind", ["http1", "h2c", "h3"])
@pytest.mark.parametrize(
    ("source", "field", "expected"),
    [
        (FRONT, (b"x-forwarded-for", b"192.0.2.1"), SERVED),
        (FRONT, (b"x-forwarded-for", b"198.51.100.1"), REFUSED),
        (FRONT, (b"x-forwarded-for", b"192.0.2.1, 198.51.100.1, 127.0.0.3"), REFUSED),
        (FRONT, (b"forwarded", b'for=192.0.2.1, proto=https;For="[2001:db8:1::1]:4711"'), REFUSED),
        (FRONT, (b"forwarded", b'for="192.0.2.1:80"'), SERVED),
        ("127.0.0.4", (b"x-forwarded-for", b"198.51.100.1"), SERVED),
    ],
)
def test_forwarding_headers(rig, kind, source, field, expected):
    connection = rig.connect(kind, source=source)
    connection.request(
        b"POST", PATH, [(b"content-type", MEDIA_TYPE), (b"content-length", b"29"), field], query("example.com.")
    )
    connection.wait_for(1)
    assert rcode(connection.answers[0]) == expected


@pytest.mark.parametrize("kind", ["http1", "h2c", "h3"])
def test_forwarded_without_a_client_leaves_it_to_the_other_header(rig, kind):
    connection = rig.connect(kind, source=FRONT)
    for address in CLIENTS:
        fields = [(b"content-length", b"29"), (b"forwarded", b"proto=https"), (b"x-forwarded-for", address.encode())]
        connection.request(b"POST", PATH, [(b"content-type", MEDIA_TYPE), *fields], query("example.com."))
    connection.wait_for(len(CLIENTS))
    assert [rcode(connection.answers[ticket]) for ticket in range(len(CLIENTS))] == list(CLIENTS.values())


def client_of(forwarded, x_forwarded_for):
    """A `|` begins another field of the same name."""
    texts = {b"forwarded": forwarded, b"x-forwarded-for": x_forwarded_for}
    headers = [(name, value.encode()) for name, text in texts.items() if text is not None for value in text.split("|")]
    return forwarded_client(headers, [ip_network("10.0.0.0/8")])


@pytest.mark.parametrize(
    ("forwarded", "x_forwarded_for", "client"),
    [
        ("proto=https;by=10.0.0.1", None, None),
        ("", "", None),
        ("for=Unknown", "unknown", None),
        ('for="_hidden:_port"', "192.0.2.1", "192.0.2.1"),
        ("for=198.51.100.1, for=_hidden", None, None),
        ("for=198.51.100.1, proto=https", None, None),
        ("for=198.51.100.1, for=unknown, for=10.0.0.1", None, "10.0.0.1"),
        ('FOR="192.0.2.1:_a-b.c"', None, "192.0.2.1"),
        ('for="[2001:DB8::1]"', "2001:db8:0::1", "2001:db8::1"),
        ('for="[::ffff:192.0.2.1]:53"', "192.0.2.1:4711", "192.0.2.1"),
        (r'for="192.0.2\.1"', None, "192.0.2.1"),
        ('host="a;for=198.51.100.1";for=192.0.2.1', None, "192.0.2.1"),
        ('for=192.0.2.1;host="a,for=198.51.100.1"', None, "192.0.2.1"),
        (r'for=192.0.2.1; host="a\",for=198.51.100.1;b=\\"', None, "192.0.2.1"),
        ('for="198.51.100.1, for=192.0.2.1', None, "192.0.2.1"),
        ("for=198.51.100.1|for=192.0.2.1;,|for=10.0.0.1", "junk|192.0.2.1,,|10.0.0.2", "192.0.2.1"),
        ("for=10.0.0.1", "192.0.2.1, 10.0.0.1", "192.0.2.1"),
    ],
)
def test_the_client_in_a_chain(forwarded, x_forwarded_for, client):
    assert client_of(forwarded, x_forwarded_for) == client


@pytest.mark.parametrize(
    ("forwarded", "x_forwarded_for"),
    [
        ("for=192.0.2.1", "192.0.2.2"),
        ("for=192.0.2.1;for=192.0.2.2", None),
        ('for="192.0.2.1', None),
        ("for=", None),
        ("for=example.com", None),
        (None, "192.0.2.256"),
    ],
)
def test_a_chain_that_is_malformed_or_ambiguous(forwarded, x_forwarded_for):
    with pytest.raises(ValueError):
        client_of(forwarded, x_forwarded_for)


def test_each_value_of_the_proxy_protocols_command_and_family():
    def outcome(command, family):
        try:
            return read_header(SIGNATURE + bytes([command, family, 0, 216]) + bytes(216))[0]
        except ValueError:
            return "refused"

    addresses = dict.fromkeys([0x11, 0x12], "0.0.0.0") | dict.fromkeys([0x21, 0x22], "::")
    assigned = dict.fromkeys(16 * kind + transport for kind in range(4) for transport in range(3)) | addresses
    for value in range(256):
        assert outcome(0x20, value) is None
        assert outcome(0x21, value) == assigned.get(value, "refused")
        assert (outcome(value, 0x11) == "refused") == (value not in (0x20, 0x21))
