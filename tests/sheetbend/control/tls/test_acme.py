"""`[tls.acme]` against Pebble. Every configuration here names its directory, so no public authority is asked."""

import asyncio
import ssl
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from itertools import cycle
from types import SimpleNamespace

import dns.flags
import dns.message
import dns.query
import dns.rdatatype
import dns.rrset
import pytest
from cryptography import x509

import sheetbend
from sheetbend.base.errors import ConfigError
from sheetbend.config.document import Document
from sheetbend.config.load import load, parse
from sheetbend.console.admin_port import console_url
from sheetbend.control.devices.target import SetupTarget
from sheetbend.control.startup import check
from sheetbend.control.tls.acme import propagation
from sheetbend.control.tls.acme.attempt import _until_next_attempt
from sheetbend.control.tls.acme.authority import Authority
from sheetbend.control.tls.acme.job import Job
from sheetbend.control.tls.acme.quota import Quota
from sheetbend.control.tls.acme.renewer import pause_after
from sheetbend.control.tls.credentials import new_key
from sheetbend.control.tls.selfmade import _issue
from tests.support.authority import HOST, Front, pebble
from tests.support.clients.sockets import connect
from tests.support.disks import small_disk
from tests.support.programs import PATIENCE, free_port, wait_until
from tests.support.queries import assert_serves
from tests.support.server import Server
from tests.support.service import stats
from tests.support.upstream import Upstream, standard_reply

NAME = "dns.example.net"
NOW = datetime.now(UTC)
HALF_HOUR = timedelta(minutes=30)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    with pebble(tmp_path_factory.mktemp("pebble")) as running:
        yield running


@pytest.fixture
def configured(authority, tmp_path, upstream):
    def config(listen=None, **acme):
        table = {"names": [NAME], "agree_to_terms": True, "ca_file": authority.ca_file}
        return {
            "listen": listen or [f"https://127.0.0.1:{authority.tls_port}"],
            "state_dir": tmp_path / "state",
            "forward": [{"zone": ".", "upstreams": [upstream.url], "dnssec": False}],
            "tls": {"acme": table | {"directory": f"https://127.0.0.1:{authority.port}/dir"} | acme},
        }

    return config


async def until(server, condition):
    async with asyncio.timeout(PATIENCE):
        while not condition(current := await server.stats()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return current


async def certified(server):
    await until(server, lambda now: NAME in now["certificate_names"] and not now["problems"])


async def problem(server):
    (text,) = (await until(server, lambda now: now["problems"]))["problems"]
    return text


async def served(server, authority, name=NAME):
    """The certificate of the first listener, verified."""
    port = int(server.urls[0].split("/")[2].split(":")[1])
    trust = ssl.create_default_context(cafile=authority.root)
    _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=trust, server_hostname=name)
    certificate = writer.get_extra_info("ssl_object").getpeercert(True)
    writer.transport.abort()
    return x509.load_der_x509_certificate(certificate)


async def test_http_01_with_no_resolver_but_the_server_which_does_not_even_allow_loopback(configured, authority):
    listen = ["https://127.0.0.1:0", f"http://127.0.0.1:{authority.http_port}"]
    config = configured(listen, directory=f"https://{HOST}:{authority.port}/dir", email="me@example.net")
    async with sheetbend.Server(config | {"allow": [], "local": {"records": [f"{HOST} A 127.0.0.1"]}}) as server:
        await certified(server)
        await served(server, authority)


async def test_dns_01_waits_for_a_late_secondary_and_covers_the_clients_ids_with_a_wildcard(configured, authority):
    config = configured(["tls://127.0.0.1:0"], names=[NAME, f"*.{NAME.upper()}."], dns_hook=authority.hook)
    with Upstream() as primary, Upstream() as secondary:

        def from_the_zone(query):
            of_the_hook = query.question[0].rdtype == dns.rdatatype.TXT
            reply = (
                dns.query.udp(query, "127.0.0.1", PATIENCE, authority.dns_port)
                if of_the_hook
                else standard_reply(query)
            )
            reply.flags |= dns.flags.AA
            return reply

        def asked_for_txt():
            return [each for each in secondary.queries if each.question[0].rdtype == dns.rdatatype.TXT]

        def late(query):
            reply = from_the_zone(query)
            reply.answer = reply.answer if len(asked_for_txt()) > 1 else []
            return reply

        primary.reply, secondary.reply = from_the_zone, late
        config["stub"] = [
            {
                "zone": "example.net",
                "dnssec": False,
                "servers": [f"127.0.0.1:{each.port}" for each in (primary, secondary)],
            }
        ]
        async with sheetbend.Server(config) as server:
            await certified(server)
            await served(server, authority, f"k7x2m9qd4w.{NAME}")
        assert len(asked_for_txt()) == 2
    calls = authority.hook.with_suffix(".log").read_text().splitlines()
    assert calls == [f"{action} _acme-challenge.{NAME}." for action in ("present", "present", "cleanup", "cleanup")]


async def test_a_restart_orders_nothing_until_the_authority_advises_it(configured, authority):
    with Front(authority) as front:
        front.due, config = [], configured(directory=front.directory)
        async with sheetbend.Server(config) as server:
            await certified(server)
            first = await served(server, authority)
        front.asked_about.clear()
        async with sheetbend.Server(config) as server:
            assert await served(server, authority) == first
            await until(server, lambda _: front.asked_about)
        assert len(front.orders) == 1
        front.due = front.asked_about[:1]
        async with sheetbend.Server(config) as server:
            await until(server, lambda _: len(set(front.asked_about)) > 1)
            assert await served(server, authority) != first
    assert [order.get("replaces") for order in front.orders] == [None, front.asked_about[0]]
    assert {path.stat().st_mode & 0o777 for path in config["state_dir"].glob("acme-1/*/*")} == {0o600}


async def test_it_serves_while_the_authority_is_down_and_recovers(configured, authority):
    port = free_port()
    async with sheetbend.Server(configured(directory=f"https://127.0.0.1:{port}/dir")) as server:
        assert "127.0.0.1 cannot be reached: Connection refused" in await problem(server)
        assert (await server.resolve("site.example")).answer
        with Front(authority, port):
            await certified(server)


async def test_failed_validations_show_the_authoritys_reasons_until_acme_is_turned_off(configured):
    async with sheetbend.Server(config := configured(["https://127.0.0.1:0", "http://127.0.0.1:0"])) as server:
        text = await problem(server)
        await server.reload(config | {"tls": {}})
        assert not (await server.stats())["problems"]
    assert f"http-01 for {NAME} failed" in text and f"tls-alpn-01 for {NAME} failed" in text
    assert "connection refused" in text


@pytest.mark.parametrize("header", ["7200", formatdate(time.time() + 7200, usegmt=True)], ids=["seconds", "date"])
async def test_retry_after_outlasts_a_reload_and_a_restart(configured, authority, header):
    with Front(authority) as front:
        front.retry_after = header
        for _ in range(2):
            async with sheetbend.Server(configured(directory=front.directory)) as server:
                text = await problem(server)
                await server.reload()
            assert "too many certificates (rateLimited)" in text
            assert datetime.fromisoformat(text[-21:-5] + "Z") > NOW + timedelta(minutes=110)
    assert len(front.orders) == 1


async def test_a_failing_hook_keeps_its_output_out_of_the_health(configured, tmp_path):
    (hook := tmp_path / "hook").write_text("#!/bin/sh\necho token=secret\nexit 3")
    hook.chmod(0o755)
    async with sheetbend.Server(configured(dns_hook=hook)) as server:
        text = await problem(server)
    assert "dns_hook ended with status 3" in text and "secret" not in text


def test_a_stop_during_an_order_takes_the_record_back(tmp_path, upstream, authority):
    (hook := tmp_path / "hook").write_text('#!/bin/sh\necho $1 >> "$0.log"\n[ $1 = cleanup ] || exec sleep 60')
    hook.chmod(0o755)
    tables = f'[tls.acme]\nnames = ["{NAME}"]\nagree_to_terms = true\nca_file = "{authority.ca_file}"\n'
    tables += f'directory = "https://127.0.0.1:{authority.port}/dir"\ndns_hook = "hook"'
    with Server(tmp_path, upstream.url, ("tls",), tables=tables) as server:
        wait_until((calls := tmp_path / "hook.log").exists, "the hook")
    wait_until(lambda: calls.read_text() == "present\ncleanup\n", "the cleanup")
    assert server.process.returncode == 0 and "Traceback" not in server.log


def test_a_clock_in_the_past_orders_nothing(configured):
    job = Job.of(parse(Document(values=configured(names=["localhost"], directory=f"https://127.0.0.1:{free_port()}/"))))
    names = x509.SubjectAlternativeName([x509.DNSName("localhost")])
    for days, due in {5: False, -70: True}.items():
        begin = NOW + timedelta(days)
        certificate = _issue(None, names, begin, begin + timedelta(90)).chain[0]
        assert (not _until_next_attempt(Authority(job, new_key()), certificate)) == due


def test_tls_alpn_01_with_several_workers_and_a_renewal_under_load(tmp_path, upstream):
    with pebble(tmp_path / "pebble", lifetime=9) as authority:
        tables = f'[tls.acme]\nnames = ["{NAME}"]\nagree_to_terms = true\nca_file = "{authority.ca_file}"\n'
        tables += f'directory = "https://127.0.0.1:{authority.port}/dir"'
        server = Server(tmp_path, upstream.url, ("tls", "https", "quic", "h3"))
        server.ports["https"], server.ca_file = authority.tls_port, None  # it lives too briefly for a slow machine
        server.configure(top="workers = 3", tables=tables)
        with server, connect(server, "dot") as lasting:
            kinds, seen = cycle(["dot", "doq", "h2", "h3"]), set()

            def renewed_everywhere():
                assert_serves(lasting)
                with connect(server, kind := next(kinds), server_name=NAME) as fresh:
                    assert_serves(fresh)
                    fresh.until(lambda: not stats(server)["queries_pending"], "the answers to be acknowledged")
                    if kind in ("doq", "h3"):
                        certificate = fresh.quic.tls._peer_certificate
                    else:
                        certificate = x509.load_der_x509_certificate(fresh.tls.ssl.getpeercert(True))
                if "Pebble" in certificate.issuer.rfc4514_string():
                    seen.add((kind, certificate.serial_number))
                return len(seen) >= 8

            wait_until(renewed_everywhere, "a second certificate on every transport")
            assert stats(server)["queries_undeliverable"] == 0
            assert "could be obtained" not in server.log


def test_the_domain_flag_needs_no_file():
    config = load(None, domains=["DNS.example.net."])
    assert (config.tls.acme.names, config.allow) == ((NAME,), load(None).allow)
    assert {(each.scheme, each.port) for each in config.listen} == {
        ("tls", 853),
        ("quic", 853),
        ("https", 443),
        ("h3", 443),
    }
    with pytest.raises(ConfigError, match=r"^--domain: "):
        load(None, domains=[f"https://{NAME}"])


async def test_restarts_and_reloads_never_bring_a_fifth_failed_validation(configured, authority):
    with Front(authority) as front:
        config = configured(["https://127.0.0.1:0", "http://127.0.0.1:0"], directory=front.directory)
        async with sheetbend.Server(config) as server:
            await problem(server)
            await server.reload()
            await until(server, lambda now: datetime.fromisoformat(now["problems"][0][-21:-5] + "Z") > NOW + HALF_HOUR)
        async with sheetbend.Server(config) as server:
            assert "limit on failed validations" in await problem(server)
    assert len(front.orders) == 4


async def test_a_certificate_that_the_disk_cannot_take_is_served_and_never_ordered_again(configured, authority):
    with Front(authority) as front, small_disk() as disk:
        config = configured(directory=front.directory) | {"state_dir": disk.path / "state"}
        config["state_dir"].mkdir()
        disk.fill()
        async with sheetbend.Server(config) as server:
            seen = await until(server, lambda now: NAME in now["certificate_names"])
            assert "certificate.pem" in seen["problems"][0] and "No space left" in seen["problems"][0]
            first = await served(server, authority)
        async with sheetbend.Server(config) as server:
            assert await served(server, authority) == first
            disk.make_room()
            await certified(server)
        assert len(front.orders) == len(list(disk.path.glob("state/acme-1/*/certificate.pem"))) == 1


async def test_an_authority_that_needs_an_external_account(configured, tmp_path):
    (tmp_path / "key").write_text(f"\ufeff{'c2VjcmV0' * 6}\r\n")
    with pebble(tmp_path / "pebble", accounts={"me": "c2VjcmV0" * 6}) as strict:
        place = {"directory": f"https://127.0.0.1:{strict.port}/dir", "ca_file": strict.ca_file}
        listen = [f"https://127.0.0.1:{strict.tls_port}"]
        async with sheetbend.Server(configured(listen, **place)) as server:
            assert "set eab_key_id and eab_key_file" in await problem(server)
            await server.reload(configured(listen, **place, eab_key_id="me", eab_key_file=tmp_path / "key"))
            await certified(server)


async def test_the_authority_must_have_a_trusted_certificate(configured):
    async with sheetbend.Server(configured(ca_file=None)) as server:
        assert "CERTIFICATE_VERIFY_FAILED" in await problem(server)


@pytest.mark.parametrize(("names", "orders"), [([NAME], 4), ([NAME, f"*.{NAME}"], 2)])
def test_the_quota_lets_validation_fail_four_times_an_hour(tmp_path, monkeypatch, names, orders):
    clock = SimpleNamespace(time=lambda: 0)
    monkeypatch.setattr("sheetbend.control.tls.acme.quota.time", clock)
    for _ in range(orders):
        quota = Quota(tmp_path, names)
        assert quota.wait() == (0, "")
        quota.count_validation()
    for now, wait in {0: 3600, 3599: 1, 3600: 0, -(10**8): 3600}.items():
        clock.time = lambda now=now: now
        assert Quota(tmp_path, names).wait()[0] == wait


@pytest.mark.parametrize(("days", "every", "held_up"), [(90, 0.1, True), (1, 2 / 3, False)])
def test_the_quota_stops_a_fifth_certificate_in_a_week_but_no_regular_renewal(
    tmp_path, monkeypatch, days, every, held_up
):
    monkeypatch.setattr("sheetbend.control.tls.acme.quota.time", clock := SimpleNamespace())
    for number in range(4):
        clock.time = lambda number=number: number * every * 86400
        Quota(tmp_path, [NAME]).count_certificate(days * 86400)
    assert bool(Quota(tmp_path, [NAME]).wait()[0]) == held_up
    assert not Quota(tmp_path, ["other.example.net"]).wait()[0]


async def test_the_records_are_awaited_in_the_zone_to_which_an_alias_leads():
    records = {
        (f"_acme-challenge.{NAME}.", "SOA"): ("CNAME", "x.acme.example.org."),
        ("acme.example.org.", "NS"): ("NS", "ns1.example.org.", "ns2.example.org."),
    }

    async def resolve(name, rdtype):
        reply = dns.message.make_response(dns.message.make_query(name, rdtype))
        if found := records.get((name, rdtype)):
            reply.answer.append(dns.rrset.from_text(name, 60, "IN", *found))
        return dns.message.from_wire(reply.to_wire(want_shuffle=False))

    async def addresses(host):
        return [f"127.0.0.{host[2]}"]

    owner = dns.name.from_text(f"_acme-challenge.{NAME}")
    nodes, config = SimpleNamespace(resolve=resolve), SimpleNamespace(stub=())
    owner, servers = await propagation._servers(owner, SimpleNamespace(nodes=nodes, addresses=addresses, config=config))
    assert (str(owner), servers) == ("x.acme.example.org.", [("127.0.0.1", 53), ("127.0.0.2", 53)])


def test_pauses_are_bounded():
    assert (pause_after(1000, reached=True), pause_after(1000, reached=False)) == (6 * 3600, 3600)


@pytest.mark.parametrize(
    ("acme", "cause"),
    [
        ({"agree_to_terms": False}, "agree_to_terms = true"),
        ({"names": []}, "at least one"),
        ({"names": ["*.example.net"]}, "needs dns_hook"),
        ({"names": ["192.0.2.1"]}, "not an address"),
        ({"challenge": "HTTP-01"}, "no challenge can be answered"),
        ({"challenge": "dns-01"}, "go together"),
        ({"eab_key_id": "me"}, "go together"),
        ({"eab_key_id": "me", "eab_key_file": __file__}, "HMAC key"),
        ({"dns_hook": "/nowhere"}, "a program that we may run"),
        ({"directory": "http://127.0.0.1/dir"}, "https://host/path"),
    ],
)
def test_check_refuses_what_could_get_no_certificate(configured, acme, cause):
    with pytest.raises(ConfigError, match=cause):
        check(parse(Document(values=configured(**acme))))


def test_nothing_of_it_is_imported_when_it_is_off():
    code = "import sys, sheetbend.daemon.start, sheetbend.daemon.worker; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "sheetbend.control.tls.keeper" in modules and not [
        name for name in modules if "acme" in name or name == "requests"
    ]


@pytest.mark.parametrize(("own", "kept"), [("dns.home.arpa", False), (NAME, True), (f"a.{NAME}", False)])
def test_the_domain_flag_overrides_a_name_that_its_certificate_lacks(tmp_path, own, kept):
    file = tmp_path / "home.toml"
    file.write_text(f'local.server_name = "{own}"\nadmin = {{listen = "https://0.0.0.0:8080", hosts = ["{own}"]}}')
    config = load(file, domains=[NAME])
    assert bool(config.local.server_name) == kept
    assert console_url(config) == f"https://{NAME}:8080/"
    assert SetupTarget(config, "192.0.2.1", None, None, None).reach("tls").server_name == NAME


def test_setup_says_that_the_certificate_lacks_the_servers_name(tmp_path):
    file = tmp_path / "home.toml"
    file.write_text(f'local.server_name = "dns.home.arpa"\ntls.acme = {{names = ["{NAME}"], agree_to_terms = true}}')
    target = SetupTarget(load(file), "192.0.2.1", None, None, None)
    target.reach("tls")
    assert "until the certificate has the name dns.home.arpa" in str(target.needs)
