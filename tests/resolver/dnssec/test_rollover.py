import asyncio
from pathlib import Path

import pytest
from dns.dnssectypes import Algorithm
from dns.edns import EDECode
from dns.rdatatype import DNSKEY

from resolver.dnssec.keys import read_keys
from resolver.dnssec.rollover import Rollover
from resolver.result import ResolutionError
from sheetbend.node.wiring.root_data import ROOT_KEYS
from sheetbend.node.wiring.root_files import RootKeyFile, read_anchors
from tests.support.hierarchy.internet import EPOCH, Internet, in_virtual_time, resolve
from tests.support.hierarchy.zones import DAY, SigningKey

NEW = SigningKey(Algorithm.ECDSAP256SHA256, "the next root key", 257)


class Root:
    """A root zone that changes its keys, and a state directory."""

    def __init__(self, folder):
        self.folder = folder
        self.internet = Internet.small()
        self.zone = self.internet.zones["."]
        self.old = self.zone.ksks[0]
        self.revoked = SigningKey(Algorithm.RSASHA256, ". KSK", 257 | 128)

    def publish(self, *keys, signed_by=None):
        self.zone.ksks = list(keys)
        self.zone.sign(EPOCH, until=999 * DAY)
        origin = self.zone.origin
        self.zone.signatures[origin, DNSKEY] = self.zone.signature(self.zone.rrsets[origin, DNSKEY], signed_by)

    def restart(self):
        rollover = Rollover([self.old.dnskey.to_digestable()], RootKeyFile(self.folder, writable=True))
        return self.internet.resolver(rollover=rollover)

    async def seen_on(self, *days):
        for day in days:
            await asyncio.sleep(day * DAY - asyncio.get_running_loop().time())
            assert (await resolve(self.restart(), ".", "SOA")).secure

    async def trusts(self, key):
        self.publish(key)
        try:
            return (await resolve(self.restart(), ".", "SOA")).secure
        except ResolutionError as error:
            assert error.error.code == EDECode.DNSKEY_MISSING
            return False


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path)


@pytest.mark.parametrize(("days", "trusted"), [((0, 29), False), ((0, 31), True), ((31,), False)])
@in_virtual_time
async def test_a_new_key_is_trusted_after_thirty_days(root, days, trusted):
    root.publish(root.old, NEW, signed_by=[root.old])
    await root.seen_on(*days)
    assert await root.trusts(NEW) == trusted


@in_virtual_time
async def test_a_key_that_vanishes_starts_again(root):
    for day, keys in ((0, [root.old, NEW]), (10, [root.old]), (31, [root.old, NEW])):
        root.publish(*keys)
        await root.seen_on(day)
    assert not await root.trusts(NEW)


@pytest.mark.parametrize("signs_itself", [True, False])
@in_virtual_time
async def test_only_a_key_itself_can_revoke_it(root, signs_itself):
    root.publish(root.old, NEW)
    await root.seen_on(0, 31)
    root.publish(root.revoked, NEW, signed_by=None if signs_itself else [NEW])
    await root.seen_on(32)
    assert await root.trusts(root.old) != signs_itself


@in_virtual_time
async def test_a_running_resolver_follows_the_roll_and_sends_nothing_unasked(root):
    resolver = root.restart()
    root.publish(root.old, NEW)
    await resolve(resolver, ".", "SOA")
    sent = len(root.internet.sent)
    await asyncio.sleep(31 * DAY)
    assert len(root.internet.sent) == sent
    await resolve(resolver, ".", "SOA")
    root.publish(NEW)
    await asyncio.sleep(DAY)
    assert (await resolve(resolver, ".", "SOA")).secure


@pytest.mark.parametrize("document", [b"{", b'{"version": 2}', b'{"trusted": [5]}'])
@in_virtual_time
async def test_unreadable_state_falls_back_to_the_built_in_keys(root, document, caplog):
    (root.folder / "root-keys.json").write_bytes(document)
    await root.seen_on(0)
    assert "unreadable" in caplog.text


@pytest.mark.parametrize("file", ["root.ds", "root.key"])
def test_the_built_in_keys_are_debians(file):
    if not (path := Path("/usr/share/dns", file)).exists():
        pytest.skip(f"{file} is missing: install the Debian package dns-root-data")
    assert [key.tag for key in read_keys(ROOT_KEYS)] == [20326, 38696]
    assert set(read_anchors(path)[b"\0"]) <= {key.ds(b"\0").write() for key in read_keys(ROOT_KEYS)}
