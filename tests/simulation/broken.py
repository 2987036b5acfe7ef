"""Deliberately broken variants of the product. The search must catch each, or its checks prove nothing.

Each is a function that patches the real classes, with the fault that it must be caught by.
"""

import asyncio
import math
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import NamedTuple
from unittest.mock import patch

from boundary import pauses, scheduler
from boundary.gate import Gate
from boundary.scheduler import Scheduler
from boundary.session import Session, Wait
from boundary.shares import Shares
from boundary.states import TRANSITIONS, Ending, Event, State
from boundary.waiting import Alarm
from resolver import fastpath, resolutions
from resolver.cache.table import Cache
from resolver.core import Core
from resolver.forwarding import query as forwarding
from resolver.resolutions import Resolutions
from resolver.stages.admission import Admission
from resolver.stages.blocking.filters import Filter
from resolver.stages.middleware import MiddlewareCalls
from sheetbend.node.cache.caches import Caches
from tests.simulation.schedule import Shortage
from transports.server import send_queue
from transports.server.prefixed import LengthPrefixed

LOST = "stayed for the answer"
INTERRUPTED = "deadlock"


class Variant(NamedTuple):
    apply: Callable
    fault: str
    among: Callable
    """The schedules that it is sought in. Leaving out those that cannot show it saves time."""


VARIANTS = {}


def flooded(schedule):
    return schedule.shortage != Shortage()


def variant(fault, among=lambda schedule: not flooded(schedule)):
    def register(apply):
        VARIANTS[apply.__name__] = Variant(apply, fault, among)

    return register


@contextmanager
def in_force(name):
    with ExitStack() as stack:

        def around(owner, method, wrapper):
            """`wrapper` gets the real method before the arguments."""
            real = getattr(owner, method)
            stack.enter_context(patch.object(owner, method, lambda *args, **options: wrapper(real, *args, **options)))

        VARIANTS[name].apply(around, stack.enter_context)
        yield


@variant(INTERRUPTED)
def resolving_inside_the_sessions_task(around, _):
    """The session's task holds a task group, and its resolutions run in that."""

    async def run_session(real, session):
        async with asyncio.TaskGroup() as session.group:
            await real(session)
            for task in session.group._tasks:
                task.cancel()

    async def run_resolution(real, resolutions, resolution):
        work, session = real(resolutions, resolution), resolution.origin
        await (session.group.create_task(work) if isinstance(session, Session) and not session.gone else work)

    around(Session, "run", run_session)
    around(Resolutions, "_run", run_resolution)


@variant(LOST)
def ending_on_end_of_input_with_answers_pending(_, enter):
    enter(patch.dict(TRANSITIONS[State.OPEN], {Event.INPUT_ENDED: State.CLOSED}))


@variant(INTERRUPTED)
def first_subscribers_departure_cancelling_a_shared_resolution(around, _):
    running = {}

    async def run(real, resolutions, resolution):
        running[resolution] = asyncio.current_task()
        await real(resolutions, resolution)

    def note_closed(real, gate, session):
        real(gate, session)
        for resolution, task in running.items():
            if resolution.origin is session and any(each.session is not session for each in resolution.subscribers):
                task.cancel()

    around(Resolutions, "_run", run)
    around(Gate, "note_closed", note_closed)


@variant("deadlock.*core waits on a full queue|overran its deadline|had to wait")
def core_waiting_on_a_full_session_queue(around, _):
    """A session's queue holds one batch, and is emptied only while its client reads."""

    def start(real, session, *arguments):
        real(session, *arguments)
        session.places, session.slow = asyncio.Queue(1), False

    async def run(_, core):
        core._loop = asyncio.get_running_loop()
        while batch := await core._queries.get():
            if getattr(batch[0], "slow", False):
                await batch[0].places.put(None)
            core._serve(*batch)
        await core.resolutions.finished()

    def hold(real, gate, session, size):
        session.slow = session.slow if session.gone else bool(size)
        if session.slow and session.places.empty():
            session.places.put_nowait(None)
        while not session.slow and not session.places.empty():
            session.places.get_nowait()
        real(gate, session, size)

    around(Session, "__init__", start)
    around(Core, "run", run)
    around(Gate, "hold", hold)


@variant("had the ending idle, which lost")
def idle_timer_ignoring_pending_answers(around, _):
    def check_idle(real, session, now):
        if now >= session.active_at + session.gate.times.idle_timeout:
            session.close(Ending.IDLE)
        else:
            real(session, now)

    around(Session, "_check_idle", check_idle)


@variant("had the ending shutdown, which lost")
def shutdown_without_draining(around, _):
    async def shut_down(real, gate, deadline):
        await real(gate, asyncio.get_running_loop().time())

    around(Gate, "shut_down", shut_down)


def _has_slow_link(schedule):
    return not flooded(schedule) and any(visit.dark or visit.rate for visit in schedule.visits)


def _is_paused(schedule):
    return not flooded(schedule) and schedule.pause


@variant(LOST, lambda schedule: _has_slow_link(schedule) and schedule.shutdown)
def taking_what_the_kernel_took_for_delivered(_, enter):
    """So the socket is closed a second after the goodbye, and the client's next frame resets the connection."""
    enter(patch.object(send_queue, "unacknowledged", lambda sock: 0))


@variant("but . were counted as answered")
def counting_an_answer_as_it_is_sent(around, _):
    def sent(real, session, count):
        real(session, count)
        session.acknowledged(session.unacknowledged)

    around(Session, "sent", sent)


@variant("had the ending vanished, which lost", _has_slow_link)
def closing_a_second_after_the_goodbye(around, _):
    """What is unacknowledged then is honestly counted."""

    def expire(real, session, wait, now):
        session.close(Ending.VANISHED) if wait is Wait.GOODBYE else real(session, wait, now)

    around(Session, "_expire", expire)


def _ring_before_reading(around, enter):
    enter(patch.object(pauses, "SHORTEST", math.inf))
    around(Alarm, "_ring", lambda _, alarm: alarm._callback(*alarm._args))


@variant(
    "reached the server and was never accepted", lambda schedule: _is_paused(schedule) and schedule.limits.idle_timeout
)
def judging_a_client_after_a_pause_before_reading(around, enter):
    _ring_before_reading(around, enter)


@variant("got SERVFAIL", _is_paused)
def judging_an_upstream_after_a_pause_before_reading(around, enter):
    _ring_before_reading(around, enter)


@variant("got past queries_per_second", lambda schedule: schedule.limits.queries_per_second)
def letting_a_client_past_its_rate(around, _):
    around(Admission, "check_client", lambda *_: None)


@variant("got past client_share", lambda schedule: schedule.limits.resolutions or schedule.limits.waiting_queries)
def letting_one_client_take_all_the_work(around, _):
    around(Shares, "refusal", lambda real, shares, client, limit, share: real(shares, client, limit, 1))


@variant("had the ending idle without cause")
def ending_idle_sessions_early(around, _):
    around(Session, "_check_idle", lambda real, session, now: real(session, now + 0.05))


@variant("waited for longer than stale_wait", lambda schedule: schedule.cached == "expired" and not flooded(schedule))
def waiting_although_an_expired_answer_is_at_hand(around, _):
    around(Resolutions, "_stop_waiting", lambda *_: None)


@variant("got SERVFAIL")
def giving_up_on_a_slow_upstream_early(_, enter):
    """No reply could have come in time, so only the time of the failure gives it away."""
    enter(patch.object(resolutions, "WAITING_SHARE", 0.9))


@variant("another session's answer")
def answering_all_subscribers_through_the_first_session(around, _):
    def release(real, resolutions, resolution, found):
        for subscriber in resolution.subscribers:
            subscriber.session = resolution.subscribers[0].session or subscriber.session
        real(resolutions, resolution, found)

    around(Resolutions, "_release", release)


@variant("twice")
def answering_again_after_a_stale_answer(around, _):
    def deliver(real, core, query, answer):
        for _ in range(1 + (answer.verdict.kind == "stale")):
            real(core, query, answer)

    around(Core, "_deliver", deliver)


@variant("deadlock|not cleaned up|sockets are left")
def cleanup_that_awaits(around, _):
    """It is in a `finally`, where a second cancellation lands."""
    clean_up = Session.clean_up

    async def run(real, session):
        try:
            await real(session)
        finally:
            await asyncio.sleep(0)
            clean_up(session)

    around(Session, "run", run)
    around(Session, "clean_up", lambda *_: None)


@variant("a timer is left")
def timer_outliving_its_session(around, _):
    def write_off(real, session, reason):
        session._timer = None
        real(session, reason)

    around(Session, "_write_off", write_off)


@variant("exceeds queries_per_session", lambda schedule: schedule.limits.queries_per_session)
def reading_on_from_a_full_session(_, enter):
    enter(patch.object(Session, "room", lambda session: 256 * session.accepting))


@variant("never accepted", lambda schedule: any(v.kind == "tcp" and v.chunks[:1] == (1,) for v in schedule.visits))
def forgetting_the_start_of_a_split_message(around, _):
    def receive(real, dialect, data):
        if len(dialect._buffer) == 1:  # cut inside the length
            dialect._buffer = b""
        real(dialect, data)

    around(LengthPrefixed, "receive", receive)


@variant("from before the flush|wrong answer", lambda schedule: any(each.flush for each in schedule.reloads))
def caching_what_was_in_flight_across_a_flush(around, _):
    around(Resolutions, "disown", lambda *_: None)


@variant("wrong answer|from before the flush")
def keeping_the_answers_of_upstreams_that_were_replaced(around, _):
    around(Caches, "_drop_outdated", lambda *_: asyncio.sleep(0))


@variant("got SERVFAIL|the cache holds a failure|got a stale answer")
def never_asking_again_after_a_lost_datagram(_, enter):
    enter(patch.object(forwarding, "PATIENCE", 10))


@variant("was not cached|did not get the answer that was cached")
def caching_nothing_once_a_client_has_been_refused(around, _):
    def put(real, cache, slot, entry):
        if not (cache._limits["client_share"] or cache._limits["queries_per_second"]):
            real(cache, slot, entry)

    around(Cache, "put", put)


@variant("the middleware was cancelled")
def middleware_running_in_the_sessions_task(around, _):
    running = {}

    async def run(real, calls, call, request):
        running[asyncio.current_task()] = call.query.session
        await real(calls, call, request)

    def note_closed(real, gate, session):
        real(gate, session)
        for task in [task for task in running if running[task] is session]:
            task.cancel()

    around(MiddlewareCalls, "_run", run)
    around(Gate, "note_closed", note_closed)


@variant("deadlock|overran its deadline")
def middleware_without_a_deadline(around, _):
    around(MiddlewareCalls, "_miss_deadline", lambda *_: None)


@variant("wrong answer|wrong verdict")
def caching_what_a_middleware_rewrote(around, _):
    def conclude(real, core, query, answer):
        if answer.verdict[:2] == ("local", "middleware") and (public := core.cache.peek(query.key)):
            public.plain = public.signed = answer.entry.plain
        real(core, query, answer)

    around(Core, "_conclude", conclude)


@variant("wrong answer|wrong verdict", lambda schedule: schedule.policy.group and len(schedule.visits) > 1)
def remembering_a_groups_verdict_for_another_group(_, enter):
    enter(patch.object(fastpath, "_view", lambda state, flags: state.client.transport))


@variant("wrong answer|wrong verdict|went past the middleware", lambda s: any(each.policy for each in s.reloads))
def remembering_a_verdict_across_a_reload(around, _):
    def apply(real, core, config):
        core._view_numbers = count()
        real(core, config)

    around(Core, "apply", apply)


@variant("before any client's policy had let it pass")
def asking_for_an_alias_before_the_policy_has_seen_it(around, _):
    around(Resolutions, "follow", lambda *_: True)


@variant("wrong answer|wrong verdict")
def applying_the_lists_to_the_question_alone(around, _):
    def by_name(real, lists, question, names):
        return real(lists, question, names) if names == question.names else None

    around(Filter, "by_name", by_name)


@variant("was refused|behind the work of other clients|got SERVFAIL", flooded)
def queueing_all_clients_as_one(around, _):
    for method in ("refusal", "submit"):
        around(Scheduler, method, lambda real, self, network, *rest: real(self, "all", *rest))


@variant("held up all cached answers", flooded)
def starting_every_resolution_at_once(_, enter):
    enter(patch.multiple(scheduler, FEWEST=64, FIRST=64))


@variant("behind the work of other clients|got SERVFAIL|got a stale answer", flooded)
def joining_a_resolution_in_a_flooders_queue(around, _):
    around(Resolutions, "_held_up", lambda *_: False)
