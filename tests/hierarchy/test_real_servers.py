"""The program on a signed hierarchy of real NSD servers, beside Unbound."""

import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import dns.flags
import dns.message
import dns.rcode
import pytest
from dns.edns import EDECode
from dns.rdatatype import NSEC, RRSIG, SOA

from sheetbend.control.control_socket import call
from tests.support.hierarchy import sample
from tests.support.hierarchy.internet import texts
from tests.support.hierarchy.real import served
from tests.support.hierarchy.sample import COM, DEEP, LEAF, ROOT, leaf
from tests.support.hierarchy.zones import DAY, Zone
from tests.support.programs import PATIENCE, wait_until
from tests.support.server import SHEETBEND


@pytest.fixture(scope="module")
def hierarchy(tmp_path_factory):
    now = time.time()
    brief = leaf("brief.com.", "www 86400 A 192.0.2.1")
    ghost = leaf("ghost.net.", "* A 192.0.2.66", DEEP, denial=None)
    zones = sample.build(now, [brief, ghost])
    brief.sign(now, until=3000)
    next(zone for zone in zones if str(zone.origin) == "net.").delegate(ghost, ttl=2)
    with served(tmp_path_factory.mktemp("hierarchy"), zones) as hierarchy:
        yield hierarchy


def outcome(reply):
    """An unanswered question's partial chain is left out, as resolvers differ in showing it."""
    failed = reply.rcode() == dns.rcode.SERVFAIL
    records = {(str(rrset.name).lower(), rdata) for rrset in reply.answer for rdata in rrset if not failed}
    return dns.rcode.to_text(reply.rcode()), bool(reply.flags & dns.flags.AD), records


def test_it_agrees_with_unbound_on_rcode_answer_and_ad(hierarchy):
    assert len(sample.CASES) > 150
    with hierarchy.sheetbend() as ours, hierarchy.unbound() as theirs:
        for case in sample.CASES:
            found = outcome(ours.ask(case.name, case.rdtype))
            assert found[:2] == (case.rcode, case.secure), case
            assert found == outcome(theirs.ask(case.name, case.rdtype)), case


def test_broken_zones_say_why_and_cd_gets_through(hierarchy):
    with hierarchy.sheetbend() as ours:
        for zone, code in sample.BROKEN.items():
            rcode, secure, records = outcome(ours.ask(f"www.{zone}", flags=dns.flags.CD))
            assert (rcode, secure, bool(records)) == ("NOERROR", False, True)
            reply = ours.ask(f"www.{zone}")
            assert (reply.rcode(), reply.answer) == (dns.rcode.SERVFAIL, [])
            assert [error.code for error in reply.extended_errors()] == [code]


def test_flags_and_ttls(hierarchy):
    with hierarchy.sheetbend() as ours:
        plain = ours.ask("one.wild.good.com", dnssec=False)
        assert (plain.flags & dns.flags.AD, len(plain.answer), plain.authority) == (0, 1, [])
        assert ours.ask("one.wild.good.com", dnssec=False, flags=dns.flags.AD).flags & dns.flags.AD
        assert [rrset.rdtype for rrset in ours.ask("one.wild.good.com").authority] == [NSEC, RRSIG]

        def is_about(ttl, expected):
            return expected - PATIENCE <= ttl <= expected

        alias, address = ours.ask("alias.good.com", dnssec=False).answer
        assert is_about(alias.ttl, 900) and is_about(address.ttl, 600)
        (soa,) = ours.ask("no.plain.com").authority
        assert soa.rdtype == SOA and is_about(soa.ttl, 300)
        address, signature = ours.ask("www.brief.com").answer
        assert is_about(address.ttl, signature[0].expiration - time.time() + 2) and address.ttl <= 3000


def test_a_revoked_delegation_expires(hierarchy):
    with hierarchy.sheetbend() as ours:
        assert ours.ask("ghost.net", "NS").answer[0].ttl > 3000
        net = hierarchy.zones["net."]
        net.remove("ghost")
        net.next_serial()
        hierarchy.publish(net)
        numbers = count()
        wait_until(lambda: ours.ask(f"n{next(numbers)}.ghost.net").rcode() == dns.rcode.NXDOMAIN, "the zone to vanish")


def test_names_on_the_wire_are_minimised(hierarchy):
    seen = {}
    with hierarchy.sheetbend() as ours, hierarchy.network.socket(socket.SOCK_RAW, socket.IPPROTO_UDP) as tap:
        assert texts(ours.ask("a.b.empty.plain.com").answer) == ["192.0.2.4"]
        tap.setblocking(False)
        with suppress(BlockingIOError):
            while packet := tap.recv(65535):
                if int.from_bytes(packet[22:24]) == 53:
                    question = dns.message.from_wire(packet[28:]).question[0]
                    seen.setdefault(socket.inet_ntoa(packet[16:20]), set()).add(str(question.name))
    assert seen == {
        ROOT: {".", "com."},
        COM: {"com.", "plain.com."},
        LEAF: {"a.b.empty.plain.com."},
    }


def test_private_zones_and_negative_anchors(hierarchy):
    tables = f'negative_anchors = ["Expired.com"]\n[[stub]]\nzone = "forged.com"\nservers = ["{LEAF}"]\ndnssec = false'
    with hierarchy.sheetbend(tables) as ours:
        for host in ("www.expired.com", "www.forged.com"):
            assert outcome(ours.ask(host))[:2] == ("NOERROR", False)
        assert ours.ask("www.early.com").rcode() == dns.rcode.SERVFAIL


def trace(hierarchy, *words):
    command = hierarchy.network.command(*SHEETBEND, "query", "--trace", *words)
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)


def test_a_trace_shows_referrals_and_links(hierarchy):
    done = trace(hierarchy, "www.sub.good.com", "--json", "--config", hierarchy.config()[0])
    report = json.loads(done.stdout)
    assert (done.returncode, report["rcode"], report["secure"]) == (0, "NOERROR", True)
    zones = ["com.", "good.com.", "sub.good.com."]
    assert [step["name"] for step in report["steps"] if step["kind"] == "referral"] == zones
    assert [step["name"] for step in report["steps"] if step["kind"] == "secure"] == [".", *zones, "www.sub.good.com."]


def test_a_trace_shows_where_the_chain_broke(hierarchy):
    done = trace(hierarchy, "www.wrongkey.com", "--config", hierarchy.config()[0])
    assert done.returncode == 1
    assert f"bogus     wrongkey.com.  {LEAF}: no DNSKEY of wrongkey.com. matches the parent's DS" in done.stdout
    assert f"EDE: {EDECode.DNSKEY_MISSING.value}" in done.stdout


def test_explain_shows_where_the_wait_went_unless_the_answer_was_cached(hierarchy):
    with hierarchy.sheetbend(), ThreadPoolExecutor() as pool:
        path = max(hierarchy.folder.glob("*.toml"))
        with hierarchy.suspended(ROOT):  # or it may reply within one tick of the loop's clock
            asking = pool.submit(call, path, "explain", "www.good.com")
            wait_until(lambda: call(path, "stats")["resolutions_pending"], "the resolution")
            time.sleep(0.02)
        first, second = asking.result(), call(path, "explain", "www.good.com")
    (wait,) = (line for line in first if line.startswith("wait: "))
    assert "for the root" in wait and any(line.startswith("  step: ") and "referral  com." in line for line in first)
    assert not any(line.startswith("wait: ") for line in second)


def test_a_trace_without_a_way_to_the_root_names_the_remedy(hierarchy):
    done = trace(hierarchy, "www.good.com")
    assert (done.returncode, "--forward" in done.stderr) == (1, True)


def test_a_machine_whose_clock_is_days_behind_finds_its_time_servers_and_says_what_is_wrong(tmp_path):
    hosts = leaf("org.", "0.debian.pool.ntp A 192.0.2.123\nwww A 192.0.2.1", COM)
    zones = sample.sign(time.time() + 9.5 * DAY, sample.delegate([Zone(".", {"a.root-servers.net.": ROOT}), hosts]))
    with served(tmp_path, zones) as hierarchy, hierarchy.sheetbend() as session:
        reply = session.ask("0.debian.pool.ntp.org")
        assert (texts(reply.answer), reply.answer[0].ttl, reply.flags & dns.flags.AD) == (["192.0.2.123"], 0, 0)
        assert session.ask("www.org").rcode() == dns.rcode.SERVFAIL
        wait_until(lambda: "8 days behind" in json.dumps(call(tmp_path / "8000.toml", "stats")), "health to say so")
