"""The one query path. `QueryPath.answer` lists its stages in order; `Resolutions._fetch` holds the slow ones."""

import asyncio
import logging
from collections import Counter

import dns.rcode
from dns.edns import EDECode

from boundary.items import Answer, Query, ReturnAddress
from resolver.admission import View
from resolver.cache.entry import Entry, failure, shared
from resolver.cache.table import UNCHECKED, Cache, stale
from resolver.counters import Counters
from resolver.request import CD, MALFORMED, Form, parse
from resolver.resolutions import INTERNAL_ERROR, Resolutions, Subscriber
from resolver.result import CLASS_IN
from resolver.shaping import truncated
from resolver.stages import DROP, Asked

log = logging.getLogger(__name__)

OTHER_CLASS = failure(EDECode.NOT_SUPPORTED, "only class IN is resolved", dns.rcode.REFUSED)

# Bounds on `View.recent`: entries in one view, and the bytes of one query and its answer.
RECENT_ANSWERS = 4096
RECENT_BYTES = 1024
REMEMBERED_VIEWS = 8
"""For each entry. A view that is forgotten runs its policy again."""


class Missing(BaseException):
    """Unwinds a policy that needs a resolution. It is no Exception, so that no handler on the way takes it."""

    def __init__(self, slot: bytes, fallback: Entry | None) -> None:
        self.slot = slot
        self.fallback = fallback


class QueryPath:
    def __init__(self, cache: Cache, resolutions: Resolutions, counters: Counters, limits: Counter[str]) -> None:
        self._cache = cache
        self._resolutions = resolutions
        self._counters = counters
        self._limits = limits

    def answer(
        self,
        session: ReturnAddress,
        query: Query,
        view: View,
        now: int,
        refusal: Entry | None = None,
        subscriber: Subscriber | None = None,
    ) -> Answer | None:
        """Returns None if the query has to wait. It then comes here again, as `subscriber`."""
        ticket, wire, client = query

        # 1. Admit. `refusal` is the verdict on the client; the form holds the one on the message.
        question, key, form = parse(wire)
        entry = refusal or form.refusal
        if form.keepalive and client.transport == "quic":  # RFC 9250 §5.5.2
            entry = entry or MALFORMED

        # 2. Cache, for an entry that this view's policy has let pass before.
        hit = None if entry or subscriber else self._cleared_hit(key, form, view, client.address, now)

        # 3. Local data and policy, around 4. cache, 5. resolve, 6. validate and 7. store.
        entry = entry or hit or self._consult(session, query, key, form, view, now, subscriber)
        if entry is None:
            return None
        if entry is DROP and client.datagram:
            return ticket, b"", 0

        # 8. Shape for this client.
        age = entry.age(now)
        answer = view.shaper.shape(question, form, entry, age)
        lifetime = entry.ttl - age if entry.plain.offsets else 0
        view.rcodes[entry.rcode] += 1
        if 0 < view.shaper.datagram_size < form.size and truncated(answer, entry):
            self._limits["udp_answer_bytes"] += 1
        elif hit and len(view.recent) < RECENT_ANSWERS and len(wire) + len(answer) <= RECENT_BYTES:
            view.recent[wire[2:]] = answer, lifetime, entry.rcode
        return ticket, wire[:2] + answer, lifetime

    def _cleared_hit(self, key: bytes, form: Form, view: View, address: str, now: int) -> Entry | None:
        slot = key + UNCHECKED if form.flags & CD else key
        entry = self._cache.get(slot)
        if not entry or view.serial + form.dnssec_ok not in entry.cleared or not entry.fresh(now):
            return None
        self._counters.cache_hits += 1
        if self._cache.wants_refresh(entry, now):
            self._resolutions.prefetch(slot, entry, address)
        return entry

    def _consult(
        self,
        session: ReturnAddress,
        query: Query,
        key: bytes,
        form: Form,
        view: View,
        now: int,
        subscriber: Subscriber | None,
    ) -> Entry | None:
        client = query[2]
        asked = Asked(key, client.datagram, form.dnssec_ok, bool(form.flags & CD), now)
        suffix = UNCHECKED if asked.checking_disabled else b""
        looked_up: dict[bytes, Entry] = {}

        def lookup(wanted: bytes) -> Entry:
            fetched = subscriber.fetched.get(wanted + suffix) if subscriber else None
            found = looked_up[wanted] = fetched or self._cached(wanted, suffix, client.address, now)
            return found

        while True:
            try:
                entry = view.policy.answer(asked, lookup)
                break
            except Missing as missing:
                if subscriber is None:
                    self._counters.cache_misses += 1
                    subscriber = Subscriber(session, query, asyncio.get_running_loop().time())
                instead = self._resolutions.subscribe(missing.slot, subscriber, missing.fallback)
                if instead is None:
                    return None
                subscriber.fetched[missing.slot] = instead
            except Exception:
                log.exception("the local policy failed")
                return INTERNAL_ERROR
        if looked_up and not subscriber and key.endswith(CLASS_IN):
            self._counters.cache_hits += 1
        serial = view.serial + form.dnssec_ok
        if entry is looked_up.get(key) and entry.stored and serial not in entry.cleared:
            entry.cleared = shared((serial, *entry.cleared[: REMEMBERED_VIEWS - 1]))
        return entry

    def _cached(self, key: bytes, suffix: bytes, address: str, now: int) -> Entry:
        if not key.endswith(CLASS_IN):
            return OTHER_CLASS
        slot = key + suffix
        entry = self._cache.get(slot)
        if entry and entry.fresh(now):
            if self._cache.wants_refresh(entry, now):
                self._resolutions.prefetch(slot, entry, address)
            return entry
        if not entry or not self._cache.may_serve_stale(entry, now):
            raise Missing(slot, None)
        if now >= entry.retry_at:
            raise Missing(slot, entry)
        self._counters.stale_answers += 1
        return stale(entry)
