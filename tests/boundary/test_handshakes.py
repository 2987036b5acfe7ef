"""The queue of handshakes, where each takes a millisecond of virtual time."""

import asyncio
from collections import Counter, defaultdict

import pytest

from boundary.delay import TARGET
from boundary.gate import Gate
from boundary.settings import SessionLimits, SessionTimes
from tests.support import virtual

HONEST = "192.0.2.1"


class Door:
    def __init__(self):
        self.gate = Gate(SessionTimes(), SessionLimits())
        self.clock = asyncio.get_running_loop().time
        self.waits, self.refused, self.turns = defaultdict(list), Counter(), []

    def knock(self, address):
        since = self.clock()

        def work():
            self.waits[address].append(self.clock() - since)
            virtual.spend(0.001)

        if self.gate.sheds(address):
            self.refused[address] += 1
        else:
            self.gate.begin_handshake(address, work, lambda: self.refused.update([address]))

    async def flood(self, address_of, rate, seconds=3, other_work=0.0):
        """The honest client comes ten times a second."""
        sent = visits = 0
        while (now := self.clock()) < seconds:
            while sent < now * rate:
                self.knock(address_of(sent))
                sent += 1
            if visits < now * 10:
                self.knock(HONEST)
                visits += 1
            virtual.spend(other_work or 0.0001)
            await asyncio.sleep(0)
            self.turns.append(self.clock() - now)
        await asyncio.sleep(2)
        assert sum(map(len, self.waits.values())) + self.refused.total() == sent + visits
        assert self.gate.ledger.limits["handshake_delay"] == self.refused.total()
        assert not self.gate.handshake_queue._queues


@pytest.mark.parametrize(
    "address_of",
    [lambda _: "198.51.100.1", lambda n: f"198.51.100.{n % 50}", lambda n: f"2001:db8::{n:x}"],
    ids=["one address", "50 addresses", "one subnet"],
)
def test_a_flood_is_refused_and_delays_nobody_else(address_of):
    async def main():
        await (door := Door()).flood(address_of, 5000)
        assert door.refused.total() > 10_000 and not door.refused[HONEST]
        assert max(door.waits[HONEST]) < 0.06
        assert max(door.turns) < TARGET

    virtual.run(main())


def test_a_crowd_of_new_clients_waits_a_bounded_time():
    async def main():
        await (door := Door()).flood(lambda n: f"10.0.{n // 256}.{n % 256}", 2000)
        assert door.refused and max(map(max, door.waits.values())) <= 1

    virtual.run(main())


def test_a_busy_server_gives_handshakes_a_share_and_lets_a_flood_wait_less():
    async def main():
        await (door := Door()).flood(lambda _: "198.51.100.1", 400, other_work=0.04)
        waits = door.waits["198.51.100.1"]
        assert 500 < len(waits) < 800 and max(waits[200:]) < 0.35
        assert not door.refused[HONEST]

    virtual.run(main())


@pytest.mark.parametrize(("address", "at_once"), [(HONEST, 2), ("127.0.0.1", 400)])
def test_a_burst_is_served_whole_and_an_exempt_one_at_once(address, at_once):
    async def main():
        door = Door()
        for _ in range(400):
            door.knock(address)
        assert len(door.waits[address]) == at_once
        await asyncio.sleep(1)
        assert (len(door.waits[address]), door.refused) == (400, {})
        await asyncio.Event().wait()

    with pytest.raises(virtual.Stuck):  # nothing is left to wake the loop
        virtual.run(main())
