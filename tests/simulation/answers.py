"""Holds each answer that the core made, and its verdict, against the model. Then it does the same with the cache."""

import math
from functools import lru_cache
from typing import NamedTuple

import dns.flags
import dns.message
import dns.rcode

from tests.simulation import causes
from tests.simulation.causes import KNOWN_DOWN, RESOLUTION_TIME
from tests.simulation.excuses import Excuse
from tests.simulation.middleware import SLOW
from tests.simulation.model import expected, listed
from tests.simulation.schedule import LISTS
from tests.simulation.truths import TTLS, question_of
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
        world.require(
            asked.resolved <= asked.accepted + RESOLUTION_TIME + world.moment, f"{asked} overran its deadline"
        )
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
        world.excuse(asked, causes.of_refusal(world, asked), f"{asked} was refused: {reply.rcode} {reply.errors}")
        return
    findings = [(*_judge(world, asked, reply, each), each) for each in (expected(p, asked) for p in asked.policies)]
    fault, excuse, asked.expected = min(findings, key=lambda each: (bool(each[0]), not each[1]))
    if fault:
        world.excuse(asked, excuse, f"{asked} {fault}")
    if (wait := causes.time_in_queue(world, asked)) > world.moment:
        fault = f"{asked} waited {wait:.2f} s behind the work of other clients"
        world.excuse(asked, causes.of_queueing(world, asked, wait), fault)


def _judge(world, asked, reply, outcome):
    """What falls short of that outcome, if anything, and the excuse for it."""
    verdict = asked.verdict
    if asked.seen_by_middleware != bool(outcome.act):
        return f"{'went through' if asked.seen_by_middleware else 'went past'} the middleware", None
    if reply.rcode == "SERVFAIL" and outcome.kind != "failed":
        explained = reply.errors and verdict.kind == "failed" and outcome.lookup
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
    kind, waited = asked.verdict.kind, asked.resolved > asked.started + world.moment
    if not outcome.lookup or kind == "cached":
        return "had to wait" if waited and outcome.act not in ("answers", "hangs") else None
    if world.schedule.recursion or (kind != "resolved" and causes.had_old_answer(world, outcome)):
        return None
    sent = (each for each in causes.sent_for(world, outcome) if each.answered_at is not None)
    replies = [each for each in sent if 0 <= asked.resolved - each.answered_at <= world.moment]
    if kind == "resolved" and not any(f"//{each.address}" in asked.verdict.upstream for each in replies):
        return f"is said to come from {asked.verdict.upstream!r}, which had not just replied"
    return "waited for more than its own names" if waited and not replies else None


def _check_hits(world, answered):
    """An answer that has been resolved is given from the cache from then on, whatever else is going on."""
    known = {}
    for asked in sorted(answered, key=lambda each: each.resolved):
        lookup, kind = _lookup_of(asked), asked.verdict.kind
        if not lookup or lookup.kind in TTLS or asked.floor != world.floor_by(asked.resolved):
            continue
        key = lookup, asked.floor
        hit = kind in ("cached", "blocked", "local") and asked.resolved <= asked.started + world.moment
        if known.get(key, asked.started) < asked.started and not hit:
            evicted = world.first_eviction <= asked.started
            world.excuse(asked, evicted and Excuse.EVICTED, f"{asked} did not get the answer that was cached")
        if kind == "resolved":
            known.setdefault(key, asked.resolved)


def _lookup_of(asked):
    """The rate limit and a middleware come before the cache. No other refusal does."""
    if asked.expected:
        return asked.expected.lookup
    outcomes = {expected(policy, asked) for policy in asked.policies}
    if Excuse.RATE in asked.excuses or len(outcomes) > 1 or (outcome := outcomes.pop()).act:
        return None
    return outcome.lookup


def _check_cached(world, answered):
    """Part 2: a resolution runs to its end whatever becomes of the session, and its result is kept."""
    cached, missing = dict(world.core.cache.items()), set()
    for asked in answered:
        outcome = asked.expected
        if not outcome.lookup or outcome.lookup.kind == "uncached" or asked.floor != world.floor_by(world.loop.time()):
            continue
        entry = cached.get(outcome.lookup.key)
        blameless = KNOWN_DOWN in asked.reason or Excuse.QUEUED in asked.excuses
        if entry is None and asked.verdict.kind == "failed" and (blameless or causes.of_slots(world, asked)):
            continue  # such a failure says nothing about the name
        if entry is None:
            missing.add(outcome.lookup)  # each eviction that was counted excuses one name
            evicted = len(missing) <= world.gate.ledger.limits["cache_size"]
            excuse = Excuse.EVICTED if evicted else asked.verdict.kind == "stale" and Excuse.STALE
            world.excuse(asked, excuse, f"the result for {asked} was not cached")
        elif entry.rcode == dns.rcode.SERVFAIL:
            excuse = causes.of_failure(world, asked, causes.unfiltered(outcome), ever=True)
            world.excuse(asked, excuse, f"a failure was cached for {asked}")
        elif entry.stored + entry.ttl <= EPOCH:
            excuse = causes.of_failure(world, asked, causes.unfiltered(outcome), ever=True)
            excuse = excuse or causes.of_shortage(world, asked)
            world.excuse(asked, excuse, f"the expired answer to {asked} was not replaced")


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
    permitted = {}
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
