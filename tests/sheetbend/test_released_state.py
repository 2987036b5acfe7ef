"""What release 0.1.0 stored still opens whole."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import dns.flags
import dns.message
import dns.rcode
import pytest

import sheetbend
from resolver.dnssec.keys import read_keys
from resolver.dnssec.rollover import HOLD_DOWN, Rollover
from sheetbend.config.load import load
from sheetbend.control.tls.selfmade import self_made
from sheetbend.node.wiring.environment import Environment
from sheetbend.node.wiring.root_data import ROOT_KEYS
from sheetbend.node.wiring.root_files import RootKeyFile
from sheetbend.node.wiring.specs import read_specs
from tests.support.upstream import address_of

DATA = Path(__file__).parents[1] / "data" / "state-0.1.0"
FACTS = json.loads((DATA / "facts.json").read_text())
SAVED_AT = FACTS["saved_at"]


@pytest.fixture
def folder(tmp_path):
    """The copies have new times, so no list is due for a download."""
    return shutil.copytree(DATA, tmp_path / "copy", copy_function=shutil.copyfile)


class NoUpstream:
    encrypted, capacity = False, 1

    def send(self, *_):
        raise AssertionError("the answer was not in the cache")

    def close(self):
        pass


async def test_the_cache_and_the_list_copy_serve(folder, monkeypatch, caplog):
    then = Environment(clock=lambda: SAVED_AT + 10, dial=None, exchanges_with=lambda *_: lambda _: NoUpstream())
    monkeypatch.setattr("sheetbend.node.upstream_requests.SYSTEM", then)
    async with sheetbend.Server(folder / "sheetbend.toml") as server:
        assert (await server.stats())["cache_entries"] == 4
        unchecked = dns.message.make_query("cd.example.com", "A", flags=dns.flags.RD | dns.flags.CD)
        for query, name in ("a.example.com", "a.example.com"), (unchecked, "cd.example.com"):
            (rrset,) = (await server.resolve(query)).answer
            assert rrset[0].address == address_of(name)
            assert 280 < rrset.ttl <= 290
        empty = await server.resolve("a.example.com", "AAAA")
        assert (empty.rcode(), empty.answer, len(empty.authority)) == (dns.rcode.NOERROR, [], 1)
        for name in ("nx.example.com", "ads.example.com"):
            assert (await server.resolve(name)).rcode() == dns.rcode.NXDOMAIN
        stats = await server.stats()
    assert (stats["cache_hits"], stats["resolutions"], stats["local_answers_by_stage"]) == (4, 0, {"blocklist": 1})
    assert "ignoring" not in caplog.text


def test_the_ca_and_the_certificate_stay(folder):
    self_made(folder / "state", (), datetime.fromtimestamp(SAVED_AT, UTC))
    for name in ("ca.pem", "ca-key.pem", "server-key.pem"):
        assert (folder / "state" / name).read_bytes() == (DATA / "state" / name).read_bytes()


def test_the_root_keys_keep_their_trust_and_their_hold_down(folder):
    trusted, pending = read_keys(bytes([1, 1, 3, 15]) + bytes([number]) * 32 for number in (1, 2))
    rollover = Rollover(ROOT_KEYS, RootKeyFile(folder / "state", writable=True))
    assert [key.rdata for key in rollover.trusted()] == [*ROOT_KEYS, trusted.rdata]
    rollover.observe([trusted, pending], 3600, SAVED_AT + HOLD_DOWN)
    assert pending.rdata in [key.rdata for key in rollover.trusted()]


@pytest.mark.parametrize(("text", "fingerprint"), FACTS["fingerprints"].items(), ids=lambda each: each[:16])
def test_a_configuration_keeps_its_fingerprint(folder, text, fingerprint):
    """It marks the cache file, and the keys in the shared cache."""
    (folder / "other.toml").write_text(text)
    assert read_specs(load(folder / "other.toml"), []).provenance.fingerprint.hex() == fingerprint
