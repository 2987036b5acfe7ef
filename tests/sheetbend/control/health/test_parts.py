"""The health covers each part that can stop working, and each reason for a client to reject our certificate."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network
from types import SimpleNamespace

import pytest
from cryptography import x509

import sheetbend
from sheetbend.control.health.conditions import CONDITIONS
from sheetbend.control.health.judgement import ServerHealth
from sheetbend.control.tls import selfmade
from sheetbend.control.tls.credentials import to_pem
from sheetbend.control.tls.problems import chain_faults
from tests.support.programs import PATIENCE, free_port
from tests.support.service import issue

NOW = datetime.now(UTC)


async def problems(server):
    async with asyncio.timeout(PATIENCE):
        while not (found := (await server.stats())["problems"]):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return " ".join(found)


@pytest.mark.parametrize(
    ("key", "words"),
    [
        (("limits", "sessions"), "raise limits.sessions"),
        (("limits", "descriptors"), "open files"),
        (("limits", "log_buffer"), "the log is being lost"),
        (("limits", "dnstap_write"), "dnstap"),
        (("limits", "dnstap_buffer"), "dnstap"),
        (("middleware_failures", "hello"), "A middleware keeps failing"),
    ],
)
def test_a_counter_that_means_trouble(key, words):
    health = ServerHealth(CONDITIONS)
    for now, count in (0, 0), (1, 3):
        health.judge(Counter({key: count, ("workers",): 1}), now)
    assert words in health.problems[0]
    health.judge(Counter({key: 3}), 20)
    assert health.state == "ok"


@pytest.mark.parametrize(
    ("function", "name"),
    [
        ("control.history.writer.HistoryWriter._write", "writing the history"),
        ("control.network.NetworkWatch._check_listeners", "following the network"),
        ("control.downloads.refresher.ListDownloads.wait", "list downloads"),
        ("console.timeline.Timeline._read_totals", "the console's timeline"),
    ],
)
async def test_a_background_task_that_dies(tmp_path, monkeypatch, function, name):
    monkeypatch.setattr(f"sheetbend.{function}", None)
    monkeypatch.setattr("sheetbend.control.history.writer.LOOK_SECONDS", 0.01)
    lists = {"blocklists": ["https://127.0.0.1:1/never-fetched"]} if "downloads" in function else {}
    config = {"listen": [], "history": {"keep": 60}, "admin": {"listen": f"127.0.0.1:{free_port()}"}, "local": lists}
    async with sheetbend.Server(config) as server, asyncio.timeout(PATIENCE):
        while f"has stopped working ({name})" not in await problems(server):  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def test_acme_names_that_lack_our_name():
    acme = {"names": ["dns.example.net"], "agree_to_terms": True, "directory": "https://127.0.0.1:1/dir"}
    config = {"listen": ["tls://127.0.0.1:0"], "tls": {"acme": acme}}
    async with sheetbend.Server(config | {"local": {"server_name": "dns.home.arpa"}}) as server:
        assert "No certificate is for local.server_name" in await problems(server)
        await server.reload(config | {"local": {"server_name": "dns.example.net"}})
        assert "local.server_name" not in await problems(server)


async def test_certificate_files_that_cannot_be_used_or_lack_our_name(tmp_path, monkeypatch):
    monkeypatch.setattr("sheetbend.control.reloader.POLL_SECONDS", 0.01)
    issue(tmp_path / "ca", tmp_path)
    config = {"listen": ["tls://127.0.0.1:0"], "tls": {"cert": tmp_path / "cert.pem", "key": tmp_path / "key.pem"}}
    async with sheetbend.Server(config | {"local": {"server_name": "dns.example.net"}}) as server:
        assert "No certificate is for local.server_name" in await problems(server)
        await server.reload(config)
        (tmp_path / "key.pem").write_text("")
        assert "The certificate's files cannot be used" in await problems(server)


async def test_an_address_that_an_old_ca_cannot_sign_is_reported_and_the_ca_stays(tmp_path):
    subtrees = [x509.DNSName("localhost"), *(x509.IPAddress(ip_network(each)) for each in ("127.0.0.1", "::1"))]
    now = datetime.now(UTC)
    old = to_pem(selfmade._issue(None, x509.NameConstraints(subtrees, None), now, now + selfmade.CA_LIFETIME))
    (tmp_path / "ca-key.pem").write_bytes(old)
    async with sheetbend.Server(config := {"listen": [], "state_dir": tmp_path}) as server:
        await server.reload(config | {"tls": {"names": ["192.168.1.2"]}})
        assert "delete ca-key.pem and reload" in await problems(server)
    assert (tmp_path / "ca-key.pem").read_bytes() == old


def certificate(begin, end, *extensions):
    dates = {"not_valid_before_utc": NOW + timedelta(begin), "not_valid_after_utc": NOW + timedelta(end)}
    return SimpleNamespace(extensions=[SimpleNamespace(value=each) for each in extensions], **dates)


@pytest.mark.parametrize(
    ("chain", "words"),
    [
        ([certificate(1, 90)], ["not valid before"]),
        ([certificate(-1, 90), certificate(-900, -1)], ["An issuer"]),
        ([certificate(-1, 90, x509.PrecertificateSignedCertificateTimestamps([]))], ["without its issuer"]),
        ([certificate(-1, 90, x509.PrecertificateSignedCertificateTimestamps([])), certificate(-9, 900)], []),
        ([certificate(-1, 90)], []),
    ],
)
def test_a_chain_that_clients_would_reject(chain, words):
    assert all(each in problem.text for each, problem in zip(words, chain_faults(chain, NOW), strict=True))
