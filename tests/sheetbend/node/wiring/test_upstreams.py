import asyncio
import subprocess
import sys
from types import SimpleNamespace

import dns.message
import dns.name
import dns.rdatatype
import dns.rrset
import pytest
from pydantic import ValidationError

from resolver.result import ResolutionError
from sheetbend.base.errors import ConfigError
from sheetbend.config.forward import ForwardZone
from sheetbend.node.wiring.upstreams import build_forwarders
from tests.support.objects import Question
from tests.support.programs import PATIENCE
from tests.support.scripted import Identity, Scripted
from tests.support.upstream import standard_reply
from transports.client.trust import pin_of
from transports.endpoint import parse_listener

ROOT = dns.name.root


def build(*tables, listen="127.0.0.1:8053", previous=None):
    config = SimpleNamespace(forward=[ForwardZone(**table) for table in tables], listen=parse_listener(listen))
    return build_forwarders(config, b"secret", previous)


async def ask(forwarders):
    question = Question(dns.name.from_text("a.example"), dns.rdatatype.A)
    try:
        return await forwarders[ROOT].ask(question.key, False, asyncio.get_running_loop().time() + PATIENCE)
    finally:
        forwarders.close()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"upstreams": []}, "at least one"),
        ({"upstreams": ["tls://dns.example.net"]}, "write tls://ADDRESS#dns.example.net with"),
        ({"upstreams": ["https://dns.example.net:444/x"]}, "write https://ADDRESS:444/x#dns.example.net with"),
        ({"upstreams": ["tls://192.0.2.1#a..b"]}, "not a host name"),
        ({"upstreams": ["tls://a.example"], "bootstrap": ["b.example"]}, "must be an IP address"),
        ({"upstreams": ["tls://192.0.2.1"], "pins": ["abcd"]}, "SHA-256"),
        ({"upstreams": ["192.0.2.1"], "pins": ["A" * 43 + "="]}, "no upstream is encrypted"),
    ],
)
def test_mistakes_in_a_table(table, message):
    with pytest.raises(ValidationError, match=message):
        ForwardZone(**table)


@pytest.mark.parametrize(
    ("listen", "url"),
    [
        ("127.0.0.1:5353", "127.0.0.1:5353"),
        ("127.0.0.1:5353", "tcp://localhost:5353"),
        ("127.0.0.1:5353", "0.0.0.0:5353"),
        ("tls://0.0.0.0", "tls://127.0.0.9"),
        ("quic://[::]", "quic://[::1]"),
    ],
)
def test_our_own_listener_is_no_upstream(listen, url):
    with pytest.raises(ConfigError, match="forwarding loop"):
        build({"upstreams": [url]}, listen=listen)


@pytest.mark.parametrize(
    ("listen", "url"), [("127.0.0.1", "127.0.0.2"), ("0.0.0.0", "192.0.2.1"), ("tls://127.0.0.1", "quic://127.0.0.1")]
)
def test_a_neighbour_is(listen, url):
    assert list(build({"upstreams": [url]}, listen=listen)) == [ROOT]


def test_names_hold_no_secret_and_differ():
    forwarder = build({"upstreams": ["https://192.0.2.1/one#me.example", "https://192.0.2.1/two"]})[ROOT]
    assert [each.name for each in forwarder.health()] == ["https://192.0.2.1:443", "https://192.0.2.1:443 (2)"]


def test_a_reload_keeps_what_has_not_changed(tmp_path):
    secure = {"upstreams": ["tls://192.0.2.1"], "ca_file": Identity(tmp_path).ca_file}
    first = build(secure, {"zone": "a", "upstreams": ["192.0.2.1"]})
    second = build(secure, {"zone": "a", "upstreams": ["192.0.2.2"]}, previous=first)
    assert [second[zone] is first[zone] for zone in first] == [True, False]
    Identity(tmp_path)
    assert build(secure, previous=second)[ROOT] is not second[ROOT]


@pytest.mark.parametrize(("content", "message"), [(None, "No such file"), ("", "PEM"), ("words", "PEM")])
def test_a_bad_ca_file(tmp_path, content, message):
    if content is not None:
        (tmp_path / "ca.pem").write_text(content)
    with pytest.raises(ConfigError, match=f"ca.pem: .*{message}"):
        build({"upstreams": ["tls://192.0.2.1"], "ca_file": tmp_path / "ca.pem"})


@pytest.mark.parametrize("scheme", ["tls", "https", "quic", "h3"])
async def test_a_host_name_is_found_through_bootstrap(scheme, upstream, tmp_path):
    def reply(query):
        response = dns.message.make_response(query)
        if query.question[0].rdtype == dns.rdatatype.A:
            response.answer.append(dns.rrset.from_text("dns.example.", 60, "IN", "CNAME", "host.example."))
            response.answer.append(dns.rrset.from_text("host.example.", 60, "IN", "A", "127.0.0.2", "127.0.0.1"))
        return response

    upstream.reply = reply
    identity = Identity(tmp_path)
    as_saved_on_windows = f"\ufeff# Autorité\n{identity.ca_file.read_text()}\n".replace("\n", "\r\n")
    identity.ca_file.write_bytes(as_saved_on_windows.encode())
    async with Scripted(scheme, identity) as server:
        table = {"upstreams": [f"{scheme}://DNS.example.:{server.port}"], "bootstrap": [upstream.url]}
        await ask(build(table | {"ca_file": identity.ca_file, "pins": [f"sha256//{pin_of(identity.certificate)}"]}))
    assert server.calls[0].name == "a.example."
    assert upstream.asked["dns.example."] >= 2
    assert not upstream.asked["a.example."]


async def test_a_host_name_that_does_not_exist(upstream):
    upstream.reply = standard_reply
    with pytest.raises(ResolutionError, match=r"bootstrap: nx\.example\. has no address"):
        await ask(build({"upstreams": ["tls://nx.example"], "bootstrap": [upstream.url]}))


def test_plain_and_tls_upstreams_import_neither_h2_nor_aioquic():
    program = """
import sys, types
from sheetbend.config.forward import ForwardZone
from sheetbend.node.wiring.upstreams import build_forwarders
build_forwarders(types.SimpleNamespace(listen=[], forward=[ForwardZone(upstreams=["::1", "tls://[::1]"])]), b"")
assert not {"h2", "aioquic"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=PATIENCE)
