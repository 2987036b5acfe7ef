"""Holds each answer that the core made, and its verdict, against the model. Then it does the same with the cache."""

import math
from functools import lru_cache
from typing import NamedTuple

import dns.flags
import dns.message
import dns.rcode

from tests.simulation import causes
from tests.simulation.causes import KNOWN_DOWN, RESOLUTION_TIME, STALE_WAIT
from tests.simulation.excuses import Excuse, Expected
from tests.simulation.middleware import SLOW
from tests.simulation.model import expected, listed
from tests.simulation.schedule import LISTS
from tests.simulation.truths import TEXT_STRINGS, TTLS, question_of
from tests.support.hierarchy.internet import EPOCH

PUBLIC = ("resolved", "cached", "stale")
LISTED = {name for kind in LISTS for name in listed(kind)}


class Reply(NamedTuple):
    rcode: str
    flags: int
    data: list[str]
    errors: list[str]


def check_answers(world):
    answered = [asked for asked in world.asked.values() if asked.resolved is not None]
    for asked in answered:
        allowed = RESOLUTION_TIME + world.moment + causes.respite(world, asked.accepted, asked.resolved)
        world.require(world.ran(asked.accepted, asked.resolved) <= allowed, f"{asked} overran its deadline")
        if world.require(question_of(asked.made) == asked.question, f"{asked} got another query's answer"):
            _check_answer(world, asked)
    _check_hits(world, answered)
    _check_cached(world, [asked for asked in answered if asked.expected])
    _check_flushed(world, answered)
    _check_upstream(world, answered)


def _check_answer(world, asked):
    """It must be right under one of the policies that were in force when the core took the query."""
    end = 12 + len(asked.question)
    reply = _read(b"\0\0" + asked.made[2:12] + asked.truth.key + asked.made[end:])
    asked.reason = " ".join(reply.errors)
    if asked.verdict.kind == "refused":
        said = reply.rcode in ("SERVFAIL", "REFUSED") and reply.errors
        sent_to_tcp = reply.flags & dns.flags.TC and asked.visitor.scheme == "udp"
        world.require(said or sent_to_tcp, f"{asked} was refused, and not told why")
        world.require(not reply.data, f"{asked} was refused, and yet answered")
        world.explain(asked, causes.of_refusal(world, asked), f"{asked} was refused: {reply.rcode} {reply.errors}")
        return
    findings = [(*_judge(world, asked, reply, each), each) for each in (expected(p, asked) for p in asked.policies)]
    fault, cause, asked.expected = min(findings, key=lambda each: (bool(each[0]), not each[1]))
    if fault:
        world.explain(asked, cause, f"{asked} {fault}")
    wait = causes.time_in_queue(world, asked)
    if wait > world.moment and (cause := causes.of_queueing(world, asked, wait)) is not True:
        world.explain(asked, cause, f"{asked} waited {wait:.2f} s behind the work of other clients")
    _check_limits(world, asked)


def _check_limits(world, asked):
    """The other side of the refusals: a query that is over a limit must not get past it."""
    if not (world.busy or world.paused(asked.accepted - 2, world.soon_after(asked.accepted))):  # those raise the limit
        world.require(not causes.is_over_rate(world, asked), f"{asked} got past queries_per_second")
    takes = {
        "middleware_calls": lambda: asked.seen_by_middleware,
        "waiting_queries": lambda: asked.verdict.kind == "resolved" and not asked.seen_by_middleware and waited,
        "resolutions": lambda: waited and not asked.seen_by_middleware and causes.began_resolution(world, asked),
    }
    in_core_by = world.soon_after(asked.accepted)
    waited = asked.resolved > in_core_by
    if any(asked.accepted <= each <= in_core_by for each in world.changes):
        return
    if names := [name for name, taken in takes.items() if asked.limits[name] <= causes.FEW and taken()]:
        over = causes.is_over_share(world, asked, names, asked.limits, lambda other: other.resolved > in_core_by)
        world.require(not over, f"{asked} got past client_share")


def _judge(world, asked, reply, outcome):
    """What falls short of that outcome, if anything, and its cause."""
    verdict = asked.verdict
    if asked.seen_by_middleware != bool(outcome.act):
        return f"{'went through' if asked.seen_by_middleware else 'went past'} the middleware", None
    if reply.rcode == "SERVFAIL" and outcome.kind != "failed":
        explained = reply.errors and verdict.kind == "failed" and outcome.lookup
        explained = explained and not _could_have_been_stale(world, asked, outcome)
        return f"got SERVFAIL {reply.errors}", explained and causes.of_failure(world, asked, outcome)
    too_large = asked.visitor.scheme == "udp" and outcome.kind == "public" and outcome.lookup.rdtype == "TXT"
    if bool(reply.flags & dns.flags.TC) != too_large:
        return "was not truncated" if too_large else "was truncated", None
    versions = range(asked.floor, world.reloads + 1)
    right = too_large or any(reply.data == [text.format(version) for text in outcome.data] for version in versions)
    if not right or (reply.rcode, bool(reply.flags & dns.flags.AD)) != (outcome.rcode, outcome.secure):
        return f"got a wrong answer: {reply.rcode} {reply.data}", None
    kind = "public" if verdict.kind in PUBLIC else verdict.kind
    by_rule = outcome.stage == "middleware" or verdict.source.rpartition("/")[2] == outcome.rule
    if (kind, verdict.stage, by_rule) != (outcome.kind, outcome.stage, True):
        return f"got a wrong verdict: {verdict.kind} {verdict.stage!r} {verdict.source.rpartition('/')[2]!r}", None
    if verdict.kind == "stale":
        return "got a stale answer", causes.of_staleness(world, asked, outcome)
    return _untimely(world, asked, outcome), None


def _untimely(world, asked, outcome):
    """An answer is given at once, or as a reply for one of its own names comes. The verdict says which."""
    kind, waited = asked.verdict.kind, world.ran(asked.started, asked.resolved) > world.moment
    if not outcome.lookup or kind == "cached":
        return "had to wait" if waited and outcome.act not in ("answers", "hangs") else None
    if _could_have_been_stale(world, asked, outcome):
        return "waited for longer than stale_wait, though an expired answer was at hand"
    if world.schedule.recursion or (kind != "resolved" and causes.had_old_answer(world, outcome)):
        return None
    sent = (each for each in causes.sent_for(world, outcome) if each.answered_at is not None)
    replies = [each for each in sent if each.answered_at <= asked.resolved <= world.soon_after(each.answered_at)]
    if kind == "resolved" and not any(f"//{each.address}" in asked.verdict.upstream for each in replies):
        return f"is said to come from {asked.verdict.upstream!r}, which had not just replied"
    return "waited for more than its own names" if waited and not replies else None


def _could_have_been_stale(world, asked, outcome):
    """Whether it waited too long although nothing can have removed the old answer that the cache began with."""
    if not world.warmed.get(outcome.lookup) or world.floor_by(asked.resolved) or world.first_eviction <= asked.resolved:
        return False
    allowed = STALE_WAIT + world.moment + causes.respite(world, asked.started, asked.resolved)
    return world.ran(asked.started, asked.resolved) > allowed


def _check_hits(world, answered):
    """An answer that has been resolved is given from the cache from then on, whatever else is going on."""
    known = {}
    for asked in sorted(answered, key=lambda each: each.resolved):
        lookup, kind = _lookup_of(asked), asked.verdict.kind
        if (
            not lookup
            or lookup.kind in TTLS
            or _is_too_large(world, lookup)
            or asked.floor != world.floor_by(asked.resolved)
        ):
            continue
        key = lookup, asked.floor
        hit = kind in ("cached", "blocked", "local") and asked.resolved <= world.soon_after(asked.started)
        if known.get(key, asked.started) < asked.started and not hit:
            evicted = world.first_eviction <= asked.started
            if not (evicted and asked.was_evicted):
                world.explain(asked, evicted and Excuse.EVICTED, f"{asked} did not get the answer that was cached")
        if kind == "resolved":
            known.setdefault(key, asked.resolved)


def _lookup_of(asked):
    """The rate limit and a middleware come before the cache. No other refusal does."""
    if asked.expected:
        return asked.expected.lookup
    outcomes = {expected(policy, asked) for policy in asked.policies}
    if asked.verdict.source == "queries_per_second" or len(outcomes) > 1 or (outcome := outcomes.pop()).act:
        return None
    return outcome.lookup


def _check_cached(world, answered):
    """Part 2: a resolution runs to its end whatever becomes of the session, and its result is kept."""
    cached, missing = dict(world.core.cache.items()), set()
    floor = world.floor_by(world.loop.time())
    for asked in answered:
        outcome = asked.expected
        if not outcome.lookup or outcome.lookup.kind == "uncached" or asked.floor != floor:
            continue
        entry = cached.get(outcome.lookup.key)
        is_whole = outcome.lookup.target in (None, *outcome.upstream)  # a chain that a list cut short replaces nothing
        if entry is None and asked.verdict.kind == "failed" and (KNOWN_DOWN in asked.reason or asked.queued):
            continue  # such a failure says nothing about the name
        if entry is None and not _is_too_large(world, outcome.lookup):
            missing.add(outcome.lookup)  # each eviction that was counted accounts for one name
            evicted = len(missing) <= world.gate.ledger.limits["cache_size"]
            if not (evicted and outcome.lookup.key in world.once_cached):
                cause = Excuse.EVICTED if evicted else asked.verdict.kind == "failed" and causes.of_slots(world, asked)
                world.explain(asked, cause, f"the result for {asked} was not cached")
        elif entry and (entry.rcode == dns.rcode.SERVFAIL or (entry.stored + entry.ttl <= EPOCH and is_whole)):
            cause = causes.of_cached_failure(world, asked, causes.unfiltered(outcome))
            if entry.rcode != dns.rcode.SERVFAIL and not isinstance(cause, Expected):
                cause = next(iter(asked.causes - {Expected.STALE}), None) or cause
                # A rewrite hides a stale answer, and a stale answer hides that no resolution could be begun for it.
                if outcome.act == "rewrites" or asked.verdict.kind == "stale":
                    cause = cause or causes.of_shortage(world, asked)
            if not isinstance(cause, Expected):
                world.explain(asked, cause, f"the cache holds a failure or an expired answer for {asked}")


def _is_too_large(world, lookup):
    return 250 * TEXT_STRINGS.get(lookup.kind, 0) > world.tightest("cache_size")


def _check_flushed(world, answered):
    """What was asked only before a reload emptied the cache is not in it, even if its answer came later."""
    if not world.emptied:
        return
    since = max(world.emptied.values())
    names = {each.name for each in world.upstreams.sent if each.at >= since}
    lookups = [(asked, expected(policy, asked).lookup) for asked in answered for policy in asked.policies]
    keys = {each.key for asked, each in lookups if each and (asked.started >= since or each.name in names)}
    world.require(dict(world.core.cache.items()).keys() <= keys, "an answer from before the flush is in the cache")


def _check_upstream(world, answered):
    """A name goes upstream only once the policy of some client has let it pass, also as the target of an alias."""
    permitted = {name: 0 for each in world.warmed for name in (each.name, each.target)}
    for asked in answered:
        for policy in asked.policies:
            outcome = expected(policy, asked)
            for name in outcome.upstream:
                at = asked.accepted + SLOW * (outcome.act == "slow")
                permitted[name] = min(at, permitted.get(name, at))
    for sent in world.upstreams.sent:
        if sent.name in LISTED and sent.at + world.moment < permitted.get(sent.name, math.inf):
            world.require(False, f"{sent.name} was asked upstream before any client's policy had let it pass")


@lru_cache(maxsize=4096)
def _read(wire):
    message = dns.message.from_wire(wire)
    data = []
    for rdata in (rdata for rrset in message.answer for rdata in rrset):
        strings = getattr(rdata, "strings", None)
        data += {text.decode().strip() for text in strings} if strings else [rdata.to_text()]
    errors = [error.text for error in message.extended_errors()]
    return Reply(dns.rcode.to_text(message.rcode()), message.flags, sorted(data), errors)
