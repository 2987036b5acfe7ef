"""The chain of trust: for a name, whether a signed zone, an unsigned zone or no zone starts there (RFC 4035 §5).

The status of a name depends only on that of its ancestors. So resolutions can wait for each other here, in no cycle.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import cython
from dns.edns import EDECode
from dns.rdatatype import RdataType

from boundary.pauses import postponed
from boundary.waiting import Mailbox
from resolver.dnssec.algorithms import ALGORITHMS
from resolver.dnssec.anchors import Anchors
from resolver.dnssec.keys import ZONE, Key, read_keys, usable_ds, vouched_for
from resolver.dnssec.rollover import Rollover, refresh_interval
from resolver.dnssec.signatures import Keyring, Verifier, keyring
from resolver.result import ResolutionError
from resolver.rrcache.effort import Effort, OverBudgetError, RejectedError
from resolver.rrcache.rrsets import RRsetCache
from resolver.rrcache.steps import DATA, INSECURE, Step
from resolver.rrcache.store import Partition, Store
from resolver.wire import names
from resolver.wire.dnssec import Ds
from resolver.wire.names import ROOT, Name
from resolver.wire.records import OBJECT_BYTES, ExtendedError, RRset

T = TypeVar("T")

BOGUS_FOR = 5
"""Seconds for which a broken link is remembered (RFC 9520 §3.4)."""
SHORTEST_LIFE = 2
"""Seconds. A link with a TTL of zero must still serve the resolution that needs it."""
KEY_BYTES = 2048
"""About what a key takes once the cryptographic library has read it."""

_NOT_BOGUS = (EDECode.OTHER, EDECode.NO_REACHABLE_AUTHORITY, EDECode.NETWORK_ERROR)

_DNSKEY, _DS = RdataType.DNSKEY.value, RdataType.DS.value


class KeySource(Protocol):
    """Where DS and DNSKEY records come from. `resolver.resolve.sources` describes the methods."""

    rrsets: RRsetCache

    def known(self, name: Name, rdtype: int) -> list[Step]: ...

    async def fetch_unchecked(self, name: Name, rdtype: int, effort: Effort) -> list[Step]: ...

    async def fetch_accepted(
        self, name: Name, rdtype: int, effort: Effort, accept: Callable[[list[Step]], Awaitable[T]], known: list[Step]
    ) -> T: ...


@cython.auto_pickle(True)
@cython.cclass
@dataclass
class Cut:
    """What starts at a name. With no keys and not insecure, the name is inside the signed zone above it."""

    name: Name
    expires: int
    keys: Keyring | None = None
    insecure: bool = False
    remark: ExtendedError | None = None
    has_hosts: bool = False
    """The zone has answered for a name below its apex, so a new name in it is seldom a zone of its own."""


CheckDs = Callable[[Step, Effort], Awaitable[bool]]
"""Validates the answer to a DS question, and says whether it proves a delegation without DS."""


class Trust:
    def __init__(
        self,
        anchors: Anchors,
        rollover: Rollover | None,
        sources: KeySource,
        store: Store,
        verifier: Verifier,
        check_ds: CheckDs,
    ) -> None:
        self._anchors = anchors
        self._rollover = rollover
        self._sources = sources
        self._store = store
        self._verify = verifier.verify
        self._check_ds = check_ds
        self._cuts: Partition[Cut] = Partition(store)
        self._broken: Partition[ExtendedError] = Partition(store)
        self._waiting: dict[Name, list[Mailbox[bool]]] = {}

    async def cut(self, name: Name, effort: Effort) -> Cut:
        """For a name under an anchor. Raises ResolutionError if the chain is broken at or above it."""
        while not (cut := self._cuts.get(name)):
            if error := self._broken.get(name):
                raise ResolutionError(*error)
            if name not in self._waiting:
                self._waiting[name] = []
                return await self._lead(name, effort)
            mailbox: Mailbox[bool] = Mailbox()
            self._waiting[name].append(mailbox)
            if not await mailbox.get(postponed(effort.deadline)):
                text = f"the keys of {names.to_text(name)} did not come in time"
                raise ResolutionError(EDECode.NO_REACHABLE_AUTHORITY, text)
        return cut

    def forget(self, zone: Name) -> None:
        self._cuts.drop(zone)
        for rdtype in (_DS, _DNSKEY):
            if step := self._sources.rrsets.get(zone, rdtype):
                self._sources.rrsets.forget(step)

    def is_signed(self, name: Name) -> bool:
        """Whether the keys of such a zone are at hand."""
        return bool((cut := self._cuts.get(name)) and cut.keys)

    def closest(self, name: Name, anchor: Name) -> Cut | None:
        """The closest zone at or above the name that is known to be signed or unsigned."""
        while not ((cut := self._cuts.get(name)) and (cut.keys or cut.insecure)):
            if name == anchor:
                return None
            name = names.parent(name)
        return cut

    def follow_referrals(self, zones: Iterable[Name], effort: Effort) -> None:
        """Begins to establish these zones, which lead down from an anchor, while their servers are being asked."""
        for zone in zones:
            if cut := self._cuts.get(zone):
                signed = not cut.insecure
            else:
                self._begin(zone, effort, False)
                known = self._sources.known(zone, _DS)
                signed = zone in self._anchors.ds or (bool(known) and known[0].kind is DATA)
            if not signed:
                return

    def guess_zones(self, name: Name, anchor: Name, effort: Effort) -> None:
        """Begins to establish the zones that probably hold the name, since a forwarder's reply shows no referrals.

        Those are a top-level domain, the domain below it, and the next name below a zone that has only delegated.
        """
        if (known := self.closest(name, anchor)) and (known.insecure or known.has_hosts):
            return
        unknown: list[Name] = []
        for zone in reversed(names.descent(anchor, name)):
            if self._cuts.get(zone):
                break
            unknown.insert(0, zone)
        for zone in unknown:
            if (zone is unknown[0] or names.depth(zone) <= 2) and (zone == anchor or names.depth(name) > 1):
                self._begin(zone, effort, True)

    def _begin(self, name: Name, effort: Effort, keys_at_once: bool) -> None:
        if name not in self._waiting and not self._broken.get(name):
            self._waiting[name] = []
            effort.beside(self._lead(name, effort, keys_at_once))

    async def _lead(self, name: Name, effort: Effort, keys_at_once: bool = False) -> Cut:
        """A failure that may be due to this resolution's budget or deadline is not passed on to those who wait."""
        try:
            effort.budget.spend("trust_links")
            cut = await self._establish(name, effort, keys_at_once)
        except ResolutionError as error:
            if not isinstance(error, OverBudgetError) and error.error.code not in _NOT_BOGUS:
                self._broken.put(name, error.error, self._store.now() + BOGUS_FOR, len(error.error.text))
            raise
        else:
            size = sum(KEY_BYTES + len(key.rdata) for keys in (cut.keys or {}).values() for key in keys)
            self._cuts.put(name, cut, max(cut.expires, self._store.now() + SHORTEST_LIFE), size + 4 * OBJECT_BYTES)
            return cut
        finally:
            for mailbox in self._waiting.pop(name):
                mailbox.put(True)

    @cython.locals(step=Step)
    async def _establish(self, name: Name, effort: Effort, keys_at_once: bool) -> Cut:
        """With `keys_at_once`, DNSKEY is asked for beside DS, before it is known whether there is a signed zone."""
        sources = self._sources
        early_keys: Mailbox[list[Step]] | None = None
        if name in self._anchors.ds:
            rdatas, expires = self._anchors.ds[name], self._store.now() + self._store.max_ttl
        else:
            accept, known = partial(self._accept_ds, effort), sources.known(name, _DS)
            if keys_at_once and not known:
                effort.beside(self._fetch_keys(name, effort, early_keys := Mailbox()))
            try:
                step, unsigned = await sources.fetch_accepted(name, _DS, effort, accept, known)
            except ResolutionError as error:
                if not isinstance(error, OverBudgetError) and (above := await self._insecure_above(name, effort)):
                    return above
                raise
            expires = self._store.end_of(step)
            if unsigned or step.security is INSECURE:
                effort.note("insecure", name, "no DS record vouches for it, so nothing from here down is validated")
                return Cut(name, expires, insecure=True, remark=step.remark)
            if step.kind is not DATA:
                return Cut(name, expires)
            rdatas = step.answer[0].rdatas
        records = [ds for ds in map(Ds.read, rdatas) if ds]
        if not (ds := usable_ds(records)):
            remark = _unsupported(name, records)
            effort.note("insecure", name, remark.text)
            return Cut(name, expires, insecure=True, remark=remark)
        known = (early_keys and await early_keys.get(postponed(effort.deadline))) or sources.known(name, _DNSKEY)
        check = partial(self._check_keys, ds, effort)
        cut = await sources.fetch_accepted(name, _DNSKEY, effort, check, known)
        cut.expires = min(cut.expires, expires)
        return cut

    async def _accept_ds(self, effort: Effort, steps: list[Step]) -> tuple[Step, bool]:
        return steps[0], await self._check_ds(steps[0], effort)

    async def _fetch_keys(self, zone: Name, effort: Effort, mailbox: Mailbox[list[Step]]) -> None:
        steps: list[Step] = []
        try:
            steps = await self._sources.fetch_unchecked(zone, _DNSKEY, effort)
        finally:
            mailbox.put(steps)

    async def _insecure_above(self, name: Name, effort: Effort) -> Cut | None:
        """Below an unsigned zone, whose servers may well fail a question for DS, its answer does not matter."""
        with suppress(ResolutionError):
            for above in names.descent(self._anchors.covering(name) or ROOT, name)[1:-1]:
                if (cut := await self.cut(above, effort)).insecure:
                    return cut
        return None

    async def _check_keys(self, ds: Collection[Ds], effort: Effort, steps: list[Step]) -> Cut:
        step = steps[0]
        zone, now = step.name, self._store.now()
        if step.kind is not DATA:
            raise RejectedError(EDECode.DNSKEY_MISSING, f"{names.to_text(zone)} should be signed, but has no DNSKEY")
        rrset = step.answer[0]
        keys = read_keys(rrset.rdatas)
        rollover = self._rollover if zone == ROOT else None
        if rollover:
            await self._take_revocations(rollover, rrset, keys, effort)
            ds = {key.ds(ROOT) for key in rollover.trusted()}
        voucher = "the trust anchor" if zone in self._anchors.ds else "the parent's DS"
        entries = vouched_for(zone, keys, ds)
        if not (ring := keyring(key for key in entries if key.signs_zone)):
            if entries and not any(key.fields.flags & ZONE for key in entries):
                raise RejectedError(EDECode.NO_ZONE_KEY_BIT_SET, f"the DNSKEY of {names.to_text(zone)} is no zone key")
            raise RejectedError(EDECode.DNSKEY_MISSING, f"no DNSKEY of {names.to_text(zone)} matches {voucher}")
        verified = await self._verify(rrset, zone, ring, effort.budget)
        step.limit([verified.original_ttl], verified.until)
        self._sources.rrsets.put(step)
        expires = self._store.end_of(step)
        if rollover:
            rollover.observe(keys, verified.original_ttl, now)
            expires = min(expires, now + refresh_interval(verified.original_ttl, verified.until - now))
            self._sources.rrsets.forget(step)  # A refresh must really ask.
        effort.note("secure", zone, f"key {verified.key.tag} matches {voucher} and signs the zone's keys")
        return Cut(zone, expires, keyring(key for key in keys if key.signs_zone))

    async def _take_revocations(self, rollover: Rollover, rrset: RRset, keys: list[Key], effort: Effort) -> None:
        for key in filter(rollover.claims_revocation, keys):
            with suppress(RejectedError):
                await self._verify(rrset, ROOT, keyring([key]), effort.budget)
                rollover.revoke(key)


def _unsupported(zone: Name, ds: Collection[Ds]) -> ExtendedError:
    """RFC 4035 §5.2 and RFC 6840 §5.2: such a zone counts as unsigned."""
    if any(each.algorithm in ALGORITHMS for each in ds):
        return ExtendedError(
            EDECode.UNSUPPORTED_DS_DIGEST_TYPE, f"the DS of {names.to_text(zone)} has an unknown digest"
        )
    return ExtendedError(EDECode.UNSUPPORTED_DNSKEY_ALGORITHM, f"{names.to_text(zone)} uses an unknown algorithm")
