"""`[[clients]]` against the real program. Loopback is not in `allow`, so every client here is a stranger."""

import json
import ssl
from datetime import UTC, datetime

import dns.message
import pytest
from dns.rcode import NOERROR, NXDOMAIN, REFUSED

from sheetbend.base.errors import ConfigError
from sheetbend.config.document import Document
from sheetbend.config.load import parse
from sheetbend.control.tls.credentials import read_credentials
from sheetbend.control.tls.selfmade import self_made
from tests.support.clients.sockets import connect
from tests.support.programs import wait_until
from tests.support.queries import new_name, query
from tests.support.server import Server
from tests.support.service import command, issue, stats
from tests.support.upstream import Upstream

NAME, PHONE, SLOW = "dns.example.net", "k7x2m9qd4w", "s1owcl1ent"
ENCRYPTED = ["dot", "h2", "https1", "doq", "h3"]
TOP = 'allow = ["127.0.0.2/31"]\ndeny = ["127.0.0.3"]'
TABLES = f"""
[tls]
names = ["{NAME}"]
[history]
keep = 600
[log]
queries = true
level = "debug"
[local]
groups = [{{name = "kids", blocklists = ["games"]}}, {{name = "private", by_path = false, blocklists = ["games"]}}]
[[middleware]]
call = "who.py:who"
zones = ["who.example.com."]
[[clients]]
name = "phone"
id = "{PHONE}"
group = "kids"
[[clients]]
name = "laptop"
cert = "laptop/cert.pem"
group = "private"
[[clients]]
name = "slow"
id = "{SLOW}"
queries_per_second = 3
"""
WHO = """
import dns.message, dns.rrset
async def who(request, call_next):
    reply = dns.message.make_response(request.message)
    reply.answer.append(dns.rrset.from_text("who.example.com.", 0, "IN", "TXT", f'"{request.client}"'))
    return reply
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roaming")
    for device in ("laptop", "stranger"):
        issue(folder / "devices", folder / device)
    (folder / "games").write_text("games.example.com")
    (folder / "who.py").write_text(WHO)
    schemes = ("udp", "tls", "https", "http", "quic", "h3")
    with Upstream() as upstream, Server(folder, upstream.url, schemes, top=TOP, tables=TABLES) as running:
        yield running


def ask(connection, name=None):
    return dns.message.from_wire(connection.exchange(query(name or new_name())))


def rcodes(connection):
    """Of a name that the groups block, and of another."""
    return ask(connection, "games.example.com.").rcode(), ask(connection).rcode()


def by_path(server, kind, last, **options):
    connection = connect(server, kind, **options)
    connection.client.path = b"/dns-query/" + last.encode()
    return connection


def showing(server, kind, device, version=None):
    """The options of a client with this device's certificate."""
    files = server.folder / device / "cert.pem", server.folder / device / "key.pem"
    if kind in ("doq", "h3"):
        credentials = read_credentials(*files)
        return {"certificate": credentials.chain[0], "private_key": credentials.key}
    context = ssl.create_default_context(cafile=server.ca_file)
    context.maximum_version = version or context.maximum_version
    context.set_alpn_protocols([{"dot": "dot", "h2": "h2", "https1": "http/1.1"}[kind]])
    context.load_cert_chain(*files)
    return {"context": context}


@pytest.mark.parametrize("kind", ENCRYPTED)
def test_by_tls_name_which_the_self_made_certificate_covers(server, kind):
    with connect(server, kind, server_name=f"{PHONE.upper()}.{NAME}") as connection:
        assert rcodes(connection) == (NXDOMAIN, NOERROR)
    for name in (NAME, f"x{PHONE}.{NAME}", f"kids.{NAME}", f"phone.{NAME}"):
        with connect(server, kind, server_name=name) as connection:
            assert ask(connection).rcode() == REFUSED


@pytest.mark.parametrize("kind", ["h2", "https1", "h3", "http1"])
def test_by_path(server, kind):
    with by_path(server, kind, PHONE) as connection:
        assert rcodes(connection) == (NXDOMAIN, NOERROR)
        seen = ask(connection, "who.example.com.").answer[0].to_text()
        assert "name='phone'" in seen and PHONE not in seen
        connection.client.path = b"/dns-query"
        assert ask(connection).rcode() == REFUSED
    with by_path(server, kind, "kids") as connection:
        assert ask(connection).rcode() == REFUSED
    with by_path(server, kind, PHONE[:-1]) as connection:
        connection.ask(query(new_name()))
        connection.wait_for(1)
        assert list(connection.failures.values()) == [("status", 404)]


@pytest.mark.parametrize(("kind", "version"), [*((kind, None) for kind in ENCRYPTED), ("dot", ssl.TLSVersion.TLSv1_2)])
@pytest.mark.parametrize("shows", ["certificate", "name"])
def test_a_client_is_known_again_when_it_resumes(server, kind, version, shows):
    options = showing(server, kind, "laptop" if shows == "certificate" else "stranger", version)
    options["server_name"] = NAME if shows == "certificate" else f"{PHONE}.{NAME}"
    quic = kind in ("doq", "h3")
    with connect(server, kind, **options) as first:
        assert rcodes(first) == (NXDOMAIN, NOERROR)
        options |= {"session_ticket": first.session_tickets[0]} if quic else {"session": first.tls.ssl.session}
    with connect(server, kind, **options) as second:
        assert rcodes(second) == (NXDOMAIN, NOERROR)
        assert second.resumed if quic else second.tls.ssl.session_reused


@pytest.mark.parametrize("kind", ENCRYPTED)
def test_another_certificate_of_the_same_issuer_is_a_strangers(server, kind):
    with connect(server, kind, **showing(server, kind, "stranger")) as connection:
        assert ask(connection).rcode() == REFUSED


def test_deny_comes_before_allow_and_before_an_id(server):
    for source, rcode in {"127.0.0.2": NOERROR, "127.0.0.3": REFUSED}.items():
        with connect(server, "udp", source=source) as plain, by_path(server, "h2", PHONE, source=source) as known:
            assert ask(plain).rcode() == ask(known).rcode() == rcode


def test_its_rate_is_its_own(server):
    def refusals(client_id):
        with by_path(server, "h2", client_id) as connection:
            for _ in range(40):
                connection.ask(query("localhost."))
            connection.wait_for(40)
            return sum(dns.message.from_wire(wire).rcode() == REFUSED for wire in connection.answers.values())

    assert refusals(SLOW) > 0
    assert refusals(PHONE) == 0


def test_a_changed_id_ends_the_service_of_an_open_session(server):
    with connect(server, "dot", server_name=f"{SLOW}.{NAME}") as connection:
        wait_until(lambda: ask(connection).rcode() == NOERROR)
        server.configure(top=TOP, tables=TABLES.replace(SLOW, "another-id"))
        command(server, "reload")
        reply = dns.message.from_wire(connection.exchange(query("localhost.", use_edns=0)))
        assert reply.extended_errors()[0].code.name == "PROHIBITED"
    server.configure(top=TOP, tables=TABLES)
    command(server, "reload")


def test_its_sessions_are_limited_across_addresses_and_transports(server):
    server.configure(top=TOP, tables=f"{TABLES}[limits]\nsessions_per_client = 1\nexempt = []")
    command(server, "reload")
    with connect(server, "dot", server_name=f"{PHONE}.{NAME}", source="127.0.0.5") as first:
        assert ask(first).rcode() == NOERROR
        with by_path(server, "h3", PHONE, source="127.0.0.6") as second:
            assert ask(second).rcode() == NOERROR
            assert stats(server)["limits"]["sessions_per_client"] == 1
    server.configure(top=TOP, tables=TABLES)
    command(server, "reload")


def test_a_secret_path_is_in_neither_banner_nor_stats(tmp_path):
    server = Server(tmp_path, None, ["https"])
    server.config.write_text(server.config.read_text().replace('"]', '/hunter2"]', 1))
    with server:
        assert stats(server)["listeners"] == [f"{server.url('https')}/..."]
    assert "hunter2" not in server.log


def test_setup_makes_a_client_that_is_served_at_once(server):
    made = server.command("setup", "android", "--name", 'Zoë\'s "tablet"', "--group", "private")
    with connect(server, "dot", server_name=made.stdout.split()[-1]) as connection:
        assert rcodes(connection) == (NXDOMAIN, NOERROR)
    assert "will not work" not in made.stderr
    client_id = made.stdout.split()[-1].removesuffix(f".{NAME}")
    assert f"/dns-query/{client_id}" in server.command("setup", "apple", "--name", 'Zoë\'s "tablet"').stdout
    assert [
        path.read_text().count(client_id) > 0 for path in (server.config, server.folder / "state" / "settings.json")
    ] == [
        False,
        True,
    ]


def test_ids_are_published_nowhere(server):
    with by_path(server, "h2", PHONE) as connection:
        ask(connection, f"{PHONE.upper()}.{NAME}.")
        discovery = dns.message.from_wire(connection.exchange(query("_dns.resolver.arpa.", "SVCB"))).to_text()
    wait_until(lambda: f"xxxxxxxxxx.{NAME}" in server.log, "the phone's own name in the query log")
    names = self_made(server.folder / "state", [NAME, f"*.{NAME}"], datetime.now(UTC)).names
    assert "dohpath" in discovery and names == stats(server)["certificate_names"]
    history = wait_until(lambda: json.loads(server.command("history", "--json", "--name", "xxxxxxxxxx").stdout))
    assert "phone" in history[0].values()
    assert PHONE not in f"{server.log} {discovery} {stats(server)} {server.command('history').stdout}".lower()


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"clients": [{"name": "a"}]}, "needs an id, a cert"),
        ({"clients": [{"name": "a", "id": "short"}]}, r"clients\[1\].id: must be 8 to 63"),
        ({"clients": [{"name": "a", "id": f"{PHONE}.x"}]}, "must be 8 to 63"),
        ({"clients": [{"name": "a\nb", "id": PHONE}]}, "printable"),
        ({"clients": [{"name": "a", "id": PHONE}, {"name": "b", "id": PHONE.upper()}]}, r"^clients\[2\].id: another"),
        ({"clients": [{"name": "a", "id": PHONE}, {"name": "a", "id": SLOW}]}, "two clients are named a"),
        ({"clients": [{"name": "a", "id": PHONE, "group": "kids"}]}, "no group 'kids'"),
        ({"clients": [{"name": "a", "id": "children"}], "local": {"groups": [{"name": "Children"}]}}, "must be secret"),
        ({"clients": [{"name": "a", "id": PHONE}], "tls": {"names": [f"{PHONE}.{NAME}"]}}, "would publish it"),
    ],
)
def test_faults_are_named_without_the_id(document, cause):
    with pytest.raises(ConfigError, match=cause) as fault:
        parse(Document(values=document))
    assert PHONE not in str(fault.value)
