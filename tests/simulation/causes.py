"""Looks in the record of a run for the cause of one query's refusal, failure or stale answer.

Each function returns the expected outcome, or else an excuse, or else None. None of them takes the server's word.
"""

import math
from collections import defaultdict

from tests.simulation.excuses import Excuse, Expected
from tests.simulation.loop import DIGITS
from tests.simulation.model import redirection

# How an answer names its cause.
OVERLOADED = "overloaded"
NO_SLOT = "waiting for the upstream"
KNOWN_DOWN = "it is down"
STOPPING = "is stopping"

# The defaults, as the manual gives them.
RESOLUTION_TIME = 5
WAITING_TIME = 4.85
"""For a client."""
WORKING_TIME, RECURSION_TIME = 10, 15
"""For a resolution that is forwarded, and for one from the root."""
FAILURE_TTL = 5
STALE_WAIT = 1.8
CLIENT_SHARE = 0.25
LEAST_BACKLOG, BURST_TIME = 0.25, 2.5
RESPITE = 3
"""The most time that a pause of the process gives back to a deadline."""
RECOVERY = 2
PATIENCE = 1
"""The silence after which a forwarder asks again."""
PROBE_TIMEOUT = 2.5

MARGIN = 0.05
"""A reply this close to a deadline may be too late for the step that follows it."""
QUICK_AUTHORITY = 100
"""Milliseconds. From the root, a validated answer takes up to thirty requests in a row."""
FEW = 16
"""A limit that a schedule has lowered is no higher. No schedule reaches the defaults."""


def respite(world, since, until):
    """Returns the most running time that the pauses and long turns between the two times can have given back."""
    pauses = (ended - began for began, ended in world.loop.pauses if ended > since and began <= until)
    return world.busy + sum(min(each, RESPITE) for each in pauses)


# Refusals.


def of_refusal(world, asked):
    if STOPPING in asked.reason:
        return _of_stopping(world, asked)
    if world.ran(asked.started, asked.resolved) > world.moment:
        return None
    if asked.verdict.source == "queries_per_second":
        return {True: Expected.RATE, False: None, None: Excuse.RATE}[is_over_rate(world, asked)]
    if OVERLOADED in asked.reason:
        return _of_backlog(world, asked)
    return of_slots(world, asked) if NO_SLOT in asked.reason else _of_share(world, asked)


def is_over_rate(world, asked):
    """Returns None if the model cannot tell. Datagrams are counted apart from all other queries of an address."""
    if (limit := world.tightest("queries_per_second")) > FEW or not limit:
        return False

    def meter(each):
        return each.visitor.peer[0], each.visitor.scheme == "udp"

    own = [
        each for each in world.asked.values() if each.accepted_as < asked.accepted_as and meter(each) == meter(asked)
    ]
    second, in_core_by = math.floor(asked.accepted), min(asked.resolved, world.soon_after(asked.accepted))
    if sum(world.soon_after(each.accepted) >= second for each in own) < limit:
        return False
    reloaded = asked.limits is not asked.limits_when_made and any(
        asked.accepted <= at <= in_core_by for at in world.changes
    )
    if reloaded or in_core_by >= second + 1:
        return None
    counted = sum(each.accepted >= second and each.limits is asked.limits for each in own)
    if not 0 < (limit := asked.limits["queries_per_second"]) <= FEW:
        return False
    return counted >= limit or None


def _of_stopping(world, asked):
    return Expected.STOPPING if asked.resolved >= world.released_at else None


def of_shortage(world, asked):
    """No resolution could be begun or awaited for it."""
    return _of_stopping(world, asked) or _of_share(world, asked) or of_slots(world, asked) or _of_backlog(world, asked)


def _of_share(world, asked):
    by_middleware = asked.verdict[:2] == ("refused", "middleware")
    names = ("middleware_calls",) if by_middleware else ("resolutions", "waiting_queries")
    if (limit := min(map(world.tightest, names))) > FEW:
        return None

    def unanswered(other):
        if other.seen_by_middleware and not by_middleware:  # its answer takes some turns to come back out
            return other.resolved > asked.resolved
        return other.made_as > asked.made_as or (other.seen_by_middleware and other.act == "hangs")

    if is_over_share(world, asked, names, asked.limits_when_made, unanswered):
        return Expected.SHARE
    own, held = _holders(world, asked, asked.resolved)
    return Excuse.SHARE if len(own) >= limit * CLIENT_SHARE or held >= limit else None


def is_over_share(world, asked, names, limits, unanswered):
    """Whether its client's earlier queries, of those that are `unanswered`, surely held its share of such a limit."""
    address = asked.visitor.peer[0]
    own = [each for each in world.asked.values() if each.made and each.visitor.peer[0] == address and unanswered(each)]
    calls = [each for each in own if each.seen_by_middleware and each.accepted_as < asked.accepted_as]
    waiting = [each for each in own if _waited(each) and _came_first(world, each, asked)]
    held = {
        "middleware_calls": len(calls),
        "waiting_queries": len(waiting),
        "resolutions": len({question_sent(each) for each in waiting if _is_its_clients(world, each)}),
    }
    return any(held[name] >= limits[name] * CLIENT_SHARE for name in names)


def _came_first(world, other, asked):
    """Whether the other query surely reached the cache before this one."""
    if other.seen_by_middleware:
        return other.passed_as < (asked.passed_as if asked.seen_by_middleware else asked.accepted_as)
    return other.accepted_as < asked.accepted_as or world.soon_after(other.accepted) < asked.started


def _waited(asked):
    """Whether it was subscribed to a resolution from the time that it reached the cache until its answer."""
    if asked.seen_by_middleware:
        return asked.passed_as < math.inf and asked.resolved > asked.started
    return asked.verdict.kind == "resolved" or (asked.verdict.kind != "cached" and asked.resolved > asked.started)


def _rivals(world, asked):
    """The other queries for its question that may have begun the resolution that it found."""
    others = (each for each in world.askers(asked) if each is not asked and not _came_first(world, asked, each))
    return [each for each in others if _works_until(world, each) >= asked.started]


def _is_its_clients(world, asked):
    return all(each.visitor.peer[0] == asked.visitor.peer[0] for each in _rivals(world, asked))


def began_resolution(world, asked):
    return _waited(asked) and not _rivals(world, asked)


def of_slots(world, asked):
    """A client that holds nothing is never short, however others flood."""
    shortage = world.schedule.shortage
    if not world.flooded:
        return None
    own, held = _holders(world, asked, world.soon_after(asked.started))
    slots = shortage.slots // 2 if shortage.slots else shortage.descriptors // 3  # a stream may carry a question twice
    return Excuse.SLOTS if own and len(own) >= slots - held else None


def _waited_for_a_slot(world, asked, until):
    """Whether, to the end of its wait, its client's earlier misses held as many slots as were free."""
    shortage, last_moment = world.schedule.shortage, until - world.moment
    holders = [each for began, ends, each in _holdings(world) if began <= until and ends >= last_moment]
    own = [each for each in holders if each.visitor.peer[0] == asked.visitor.peer[0]]
    ahead = sum(each.accepted_as < asked.accepted_as or each.started < asked.started for each in own)
    return ahead and 2 * ahead >= (shortage.slots or shortage.descriptors // 3) - (len(holders) - len(own))


def _of_backlog(world, asked):
    """A refusal is due if the miss could not start within BURST_TIME of the beginning of its client's queue.

    The server only estimates what a start costs, so one that comes somewhat sooner is excused.
    """
    queues = defaultdict(list)
    for began, ends, other in _holdings(world):
        if other is not asked and began <= asked.resolved <= ends:
            age = world.ran(other.started, asked.resolved)
            if age <= time_in_queue(world, other) + world.moment:
                queues[other.visitor.peer[0]].append(age)
    if not (own := queues.get(asked.visitor.peer[0])):
        return None
    wait = sum(min(len(each), len(own) + 1) for each in queues.values()) * world.schedule.shortage.cpu / 1000
    if wait > max(LEAST_BACKLOG, BURST_TIME - max(own)):
        return Expected.BACKLOG
    return Excuse.BACKLOG if (len(own) + 1) * world.hosts * world.schedule.shortage.cpu / 1000 > LEAST_BACKLOG else None


def _holders(world, asked, by):
    """Of the other queries that were accepted `by` then and still had work in flight: its client's, and how many."""
    since, address = asked.started, asked.visitor.peer[0]
    holders = [each for began, ends, each in _holdings(world) if began <= by and ends >= since and each is not asked]
    return [each for each in holders if each.visitor.peer[0] == address], len(holders)


def _holdings(world):
    if not world.holdings:
        world.holdings = [(q.accepted, _works_until(world, q), q) for q in world.asked.values() if q.made]
    return world.holdings


def _works_until(world, asked):
    """Work can outlast its query: a prefetch, a resolution after a stale answer, a middleware past its deadline."""
    if asked.seen_by_middleware and asked.act == "hangs":
        return math.inf
    if asked.verdict.kind == "refused" and not asked.seen_by_middleware:
        return -math.inf
    if asked.seen_by_middleware or asked.truth in world.warmed or asked.verdict.kind in ("stale", "failed"):
        longest = RECURSION_TIME if world.schedule.recursion else WORKING_TIME
        return asked.started + longest + world.paused(asked.started, math.inf) + respite(world, asked.started, math.inf)
    return asked.resolved


# Waiting in a queue.


def time_in_queue(world, asked):
    """Returns for how long the server ran with this miss before a request for it was upstream."""
    if not world.flooded or asked.verdict.kind in ("cached", "refused"):
        return 0
    if asked.seen_by_middleware and asked.act in ("answers", "hangs"):
        return 0
    if asked.queued is None:
        question = question_sent(asked)
        sent = world.upstreams.by_name[question.name]
        replies = (each.answered_at for each in sent if (each.answered_at or math.inf) < asked.started)
        replied = max(replies, default=-1)
        joined = min((each.started for each in _sharers(world, asked)), default=replied)
        since = max(_before(world, asked.started, WORKING_TIME), min(replied, joined) if not question.target else -1)
        first = min([asked.resolved, *(each.at for each in sent if each.at >= since)])
        asked.queued = max(0, world.ran(asked.started, first))
    return asked.queued


def of_queueing(world, asked, wait):
    """Returns True for a fair wait. Clients take turns, so each miss of its own may cost it one of everybody's."""
    # It may be in their queue, or in that of one who began a prefetch.
    sharers = _sharers(world, asked, WORKING_TIME * (question_sent(asked) in world.warmed))
    ahead = max(len(_holders(world, each, world.soon_after(each.started))[0]) for each in sharers)
    fair = world.moment + (ahead + 1) * world.hosts * world.schedule.shortage.cpu / 1000
    until = asked.started + wait + world.paused(asked.started, asked.started + wait)
    return wait <= fair or bool(_waited_for_a_slot(world, asked, until)) or of_slots(world, asked)


def question_sent(asked):
    return redirection(not asked.truth.kind) if asked.seen_by_middleware and asked.act == "redirects" else asked.truth


def _sharers(world, asked, lately=0):
    """The queries for the same question that were waiting when this one came, and itself."""
    return [each for each in world.askers(asked) if each.started <= asked.started <= each.resolved + lately]


def _before(world, time, seconds):
    """Returns the earliest time from which a wait of so many seconds may have lasted until `time`."""
    return time - seconds - world.paused(0, time) - respite(world, 0, time)


# Failures and stale answers.


def of_failure(world, asked, outcome):
    if world.schedule.recursion:
        return _of_authorities(world, asked.resolved)
    if KNOWN_DOWN in asked.reason and _are_down(world, asked.resolved):
        return Expected.KNOWN_DOWN
    if _had_no_reply(world, asked, outcome, WAITING_TIME, own=True) or _had_its_turn_too_late(world, asked, outcome):
        return Expected.NO_REPLY
    return _of_mishaps(world, asked, outcome, asked.resolved)


def of_cached_failure(world, asked, outcome):
    """For a failure or an expired answer that the cache holds in the end. Any resolution of the run may be to blame."""
    if world.schedule.recursion:
        return _of_authorities(world, math.inf)
    for each in world.askers(asked):
        ends = each.started + WORKING_TIME
        if _is_unanswerable(world, outcome, each.started, ends, world.ran(each.started, ends)):
            return Expected.NO_REPLY
    causes = (cause for each in world.askers(asked) for cause in each.causes)
    excuse = _of_mishaps(world, asked, outcome, math.inf, since=0)
    return Expected.NO_REPLY if Expected.NO_REPLY in causes else excuse


def of_staleness(world, asked, outcome):
    if not had_old_answer(world, outcome):
        return None
    if _had_no_reply(world, asked, outcome, STALE_WAIT):
        return Expected.STALE
    if _are_down(world, asked.resolved):
        return Expected.KNOWN_DOWN
    shortage = of_shortage(world, asked)
    return (
        shortage if isinstance(shortage, Expected) else _of_mishaps(world, asked, outcome, asked.resolved) or shortage
    )


def _had_no_reply(world, asked, outcome, wait, own=False):
    """Whether a resolution that it shared, or whose end it remembers, had its whole `wait` and could get no reply.

    With `own`, the query must have waited for so long itself, unless the resolution ran out of time first.
    """
    if _was_passed_over(world, asked, outcome):
        return False
    earliest = _before(world, asked.started, WORKING_TIME + FAILURE_TTL)
    own_end = min(asked.started + wait, asked.accepted + RESOLUTION_TIME)  # a middleware has a deadline too
    for each in world.askers(asked):
        if Expected.SHARE in each.causes:  # it began no resolution
            continue
        ends = min(own_end, each.started + WORKING_TIME) if own else each.started + wait
        if earliest <= each.started <= asked.started and ends <= asked.resolved + MARGIN:
            own_requests = _requests_of(world, outcome, outcome.lookup.name, each.started)[:1] if world.flooded else []
            queued = max([time_in_queue(world, each), *(world.ran(each.started, sent.at) for sent in own_requests)])
            available = world.ran(each.started, min(ends, asked.resolved)) - queued
            read_by = asked.resolved if own else _last_read(world, asked, ends)
            if _is_unanswerable(world, outcome, each.started, read_by, available):
                return True
    return False


def _last_read(world, asked, overdue):
    """Returns the time by which a reply had to come, to be read before a query that found its resolution overdue.

    A query and a reply that both come during a later pause are read at its end, in either order.
    """
    pauses = (began for began, ended in world.loop.pauses if overdue < began and ended == asked.resolved)
    return min(pauses, default=asked.resolved)


def _had_its_turn_too_late(world, asked, outcome):
    """Whether its whole wait passed, and its client's queue came to the miss before it too late for any reply."""
    if not world.schedule.shortage.cpu or asked.resolved < asked.started + WAITING_TIME - MARGIN:
        return False
    needed = _hardship(world, outcome, asked.started, asked.resolved)[0] + world.moment
    own = (each for each in world.asked.values() if each.made and each.visitor.peer[0] == asked.visitor.peer[0])
    return any(
        world.ran(each.started, asked.resolved) - time_in_queue(world, each) <= needed
        for each in own
        if each.accepted_as < asked.accepted_as and each.started <= asked.started
    )


def _was_passed_over(world, asked, outcome):
    """Whether a good reply for its one name came while it waited, to a resolution that it must have shared."""
    if world.flooded or world.emptied or outcome.lookup.kind in ("bare", "two"):  # the one leads to the other
        return False
    sent = world.upstreams.by_name[outcome.lookup.name]
    last_ended = max((each.arrived_at for each in sent if each.arrived_at <= asked.started), default=0)
    # A request that left just as that reply came may still be the old resolution's.
    later = (each for each in sent if each.at > last_ended or each.first_at >= last_ended)
    came = any(asked.started < each.arrived_at < asked.resolved for each in later)
    return came and not any(each.fault == "garbage" for each in sent)


def _is_unanswerable(world, outcome, began, ended, available):
    """No reply for its last name came in that time, and a resolver that asks as the manual says could have had none."""
    if not (world.flooded or any(began - WORKING_TIME <= each.at <= ended for each in sent_for(world, outcome))):
        return False  # nothing was asked
    if _reply_came(world, outcome, began) < round(ended - world.busy, DIGITS):
        return False
    if outcome.lookup.kind == "hopeless" or min(ended, began + WORKING_TIME) <= world.schedule.shortage.outage / 1000:
        return True
    return _hardship(world, outcome, began - WORKING_TIME, ended)[0] >= available - MARGIN - world.busy


def _requests_of(world, outcome, name, began):
    """Returns the requests for a name that the resolution which began then has sent. Their deadline tells.

    The resolution of an alias to this name may have begun at the same moment, and been ahead in the queue. Its requests
    have the same deadline and come first, but their replies are not cached as the answer to this question.
    """
    sent = [each for each in world.upstreams.by_name[name] if each.deadline >= began + WORKING_TIME - 0.001]
    at_once = [each for each in sent if each.deadline <= began + world.moment + WORKING_TIME]
    own = at_once or [each for each in sent if each.deadline <= world.soon_after(began) + WORKING_TIME]
    if world.flooded and outcome.lookup.kind == "two":
        aliases = world.upstreams.by_name[name.replace("two", "bare")]
        if any(alias.deadline == each.deadline and alias.at < each.at for alias in aliases for each in own[:1]):
            return [each for each in own if each.first_at == own[-1].first_at]
    return own


def _reply_came(world, outcome, began):
    """Returns when the resolution that began then had a good reply for the last of its names, or else infinity."""
    came = -math.inf
    for name in _steps(outcome):
        sent = [each for each in _requests_of(world, outcome, name, began) if each.first_at >= came]
        if not sent and name != _steps(outcome)[-1]:
            continue  # the alias was cached
        # After a reply that cannot be parsed the question is put anew, and the requests under way are dropped.
        first_at = (max if any(each.fault == "garbage" for each in sent) else min)(
            (s.first_at for s in sent), default=0
        )
        came = min((each.arrived_at for each in sent if each.first_at == first_at), default=math.inf)
    return came


def _are_down(world, by):
    """Whether each forwarder had ignored a probe for long enough, and had not replied to anything since."""
    heard, probed = {}, {}
    for each in world.upstreams.sent:
        if each.answered_at is not None and each.answered_at < by:
            heard[each.address] = max(each.answered_at, heard.get(each.address, 0))
        elif each.is_probe and each.at + PROBE_TIMEOUT <= by:
            probed[each.address] = each.at
    return sum(at >= heard.get(address, 0) for address, at in probed.items()) >= 2


def _of_mishaps(world, asked, outcome, until, since=None):
    """The excuse for a failure that came early, or that a luckier resolver might have avoided."""
    since = _before(world, asked.started, WORKING_TIME + FAILURE_TTL) if since is None else since
    ends = world.schedule.shortage.outage / 1000
    lost = any(each.fault == "outage" and each.at >= since for each in sent_for(world, outcome))
    if lost or (ends and asked.started <= ends + RECOVERY + world.paused(0, asked.started)):
        return Excuse.OUTAGE
    return Excuse.FAULTY_UPSTREAM if _hardship(world, outcome, since, until)[1] > 1 else of_slots(world, asked)


def _of_authorities(world, until):
    """Questions share keys and delegations, and most zones have one server."""
    faults = [each.fault for each in world.upstreams.sent if each.fault and each.at <= until]
    mishaps = len(faults) - max(0, faults.count("dead") - 1)
    slow = max(world.schedule.delays) > QUICK_AUTHORITY
    return Excuse.BAD_AUTHORITY if slow or mishaps > 1 or set(faults) - {"loss", "late", "dead"} else None


def _steps(outcome):
    """The names that are asked upstream, one after the other."""
    return outcome.upstream[: 2 if outcome.lookup.kind == "bare" else 1]


def _hardship(world, outcome, earliest, latest):
    """The seconds that the forwarders could fairly cost the question in that time, and how often they failed."""
    upstreams, dead, names = world.upstreams, world.schedule.dead_upstream, _steps(outcome)
    faulty = [each for each in upstreams.faulty if earliest <= each.at <= latest]
    faulty = [each for each in faulty if each.is_probe or each.name in names]
    seconds = sum(upstreams.delay(name) + PATIENCE * dead for name in names)
    if (faulty or dead) and world.paused(earliest, latest):  # the silence is timed anew after a pause
        seconds += PATIENCE
    for each in faulty:  # a bad reply shows only after the whole wait
        seconds += PATIENCE if each.fault in ("loss", "late") else upstreams.delay(each.name)
    return seconds, len(faulty) + dead


def had_old_answer(world, outcome):
    return outcome.lookup in world.warmed or outcome.lookup.kind == "brief"


def sent_for(world, outcome):
    return (each for name in outcome.upstream for each in world.upstreams.by_name[name])


def unfiltered(outcome):
    """The cache is everyone's, and another client may have had the whole chain resolved."""
    return outcome._replace(upstream=(outcome.lookup.name, *filter(None, [outcome.lookup.target])))
