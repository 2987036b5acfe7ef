"""Deadlines and pauses of the loop, in virtual time."""

import asyncio
from collections import Counter

import pytest

from boundary.fair_queue import SLICE, HandshakeQueue
from boundary.pauses import RESPITE, paused_since, postponed, recent_pause, watchful_sleep
from boundary.rounds import SLICE as ROUND_SLICE
from boundary.rounds import Rounds
from boundary.waiting import Alarm, Mailbox
from tests.support import virtual


def now():
    return asyncio.get_running_loop().time()


@pytest.mark.parametrize(
    ("deadline", "pause", "rings_at"),
    [
        (10, 0, 10),
        (1, 1.01, 1.01),  # too little to call a pause
        (1, 1.4, 1.8),  # it gets back as long as it was late
        (0.2, 31, 31.2),  # but no more than its own length
        (10, 31, 31 + RESPITE),
        (40, 31, 40),
    ],
)
def test_a_pause_gives_time_back(deadline, pause, rings_at):
    async def main():
        rung = []
        Alarm(deadline, lambda: rung.append(now()))
        virtual.spend(pause)
        await asyncio.sleep(100)
        assert rung == [pytest.approx(rings_at)]

    virtual.run(main())


def test_a_deadline_just_after_a_pause_moves_too_and_a_later_wait_does_not():
    async def main():
        rung = {}
        Alarm(1, lambda: None)
        Alarm(10, lambda: rung.setdefault("earlier", now()))
        virtual.spend(9.9)
        await asyncio.sleep(0.01)
        assert paused_since(5)
        assert not paused_since(now())
        assert (postponed(0.5), postponed(5), postponed(20)) == (0.5, 9.9 + RESPITE, 20)
        Alarm(10, lambda: rung.setdefault("later", now()))
        await asyncio.sleep(100)
        assert rung == pytest.approx({"later": 10, "earlier": 9.9 + RESPITE})

    virtual.run(main())


def test_a_loop_that_is_always_late_still_reaches_its_deadlines():
    async def main():
        rung = []
        Alarm(1, lambda: rung.append(now()))
        while not rung:
            assert now() < 5
            Alarm(now(), lambda: None)
            virtual.spend(0.2)
            await asyncio.sleep(0)

    virtual.run(main())


@pytest.mark.parametrize("turns", range(4))
def test_an_overdue_alarm_can_be_disarmed_until_it_calls_back(turns):
    async def main():
        rung = []
        alarm = Alarm(0, rung.append, True)
        for _ in range(turns):
            await asyncio.sleep(0)
        alarm.disarm()
        await asyncio.sleep(10)
        assert not rung

    virtual.run(main())


def test_a_mailbox_waits_for_the_round_trip_that_a_pause_delayed():
    async def main():
        loop, mailbox = asyncio.get_running_loop(), Mailbox()
        loop.call_soon(lambda: (virtual.spend(31), loop.call_later(0.1, mailbox.put, "reply")))
        assert await mailbox.get(5) == "reply"

    virtual.run(main())


def test_no_handshake_is_refused_for_a_pause():
    async def main():
        queue, outcomes = HandshakeQueue(Counter()), []
        queue.submit("first", lambda: virtual.spend(SLICE))
        queue.submit("second", lambda: outcomes.append("served"), lambda: outcomes.append("refused"))
        virtual.spend(31)
        await asyncio.sleep(1)
        assert outcomes == ["served"]

    virtual.run(main())


def test_a_large_round_takes_several_turns_and_calls_each_callback_once():
    async def main():
        rounds, called, sizes = Rounds(), [], set()
        for number in range(3 * ROUND_SLICE):
            rounds.add(lambda number=number: called.append(number))
        rounds.add(lambda: rounds.add(lambda: called.append("again")))
        rounds.add(called.clear)
        rounds.discard(called.clear)
        virtual.spend(1)
        for _ in range(10):
            await asyncio.sleep(0)
            sizes.add(len(called))
        assert sizes - {0} == {ROUND_SLICE, 2 * ROUND_SLICE, 3 * ROUND_SLICE}
        await asyncio.sleep(1)
        assert called == [*range(3 * ROUND_SLICE), "again"]

    virtual.run(main())


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        (lambda rounds: None, 1),
        (lambda rounds: rounds.add(list, urgent=False), 1),
        (lambda rounds: rounds.add(list), 0.6),
        (lambda rounds: [rounds.add(lambda: None, urgent=False) for _ in range(ROUND_SLICE)], 0.6),
        (lambda rounds: rounds.catch_up(), 0.5),
    ],
    ids=["alone", "beside another", "beside an urgent one", "in a crowd", "on demand"],
)
def test_when_a_callback_that_is_not_urgent_is_called(then, expected):
    async def main():
        loop, rounds, times = asyncio.get_running_loop(), Rounds(), []
        began = loop.time()
        rounds.add(lambda: times.append(loop.time() - began), urgent=False)
        await asyncio.sleep(0.5)
        then(rounds)
        await asyncio.sleep(2)
        assert times == [pytest.approx(expected)]

    virtual.run(main())


@pytest.mark.parametrize("turns", [0, 3], ids=["input is read first", "the timer rings first"])
def test_a_pause_is_noticed_with_no_deadline_at_hand(turns):
    async def main():
        sleeper = asyncio.create_task(watchful_sleep(1))
        await asyncio.sleep(0.5)
        assert not recent_pause()
        virtual.spend(3)
        for _ in range(turns):
            await asyncio.sleep(0)
        assert recent_pause() == pytest.approx(2.5)
        await sleeper

    virtual.run(main())
