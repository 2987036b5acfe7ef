import asyncio
from ipaddress import ip_network

import pytest

from boundary.gate import SPARE_LEAVING, Gate
from boundary.settings import SessionLimits, SessionTimes
from boundary.states import Ending
from tests.support import virtual


class Link:
    """Delivers every answer at once."""

    def __init__(self, gate, address="192.0.2.1"):
        self.sent, self.released = [], 0
        self.session = gate.open(self, "test", address)
        if self.session:
            self.session.established()

    def ask(self):
        self.session.submit([(None, b"query", None)])

    def answer(self):
        self.session.deliver([(None, b"answer", 0)])

    def send(self, answers):
        self.sent += answers
        self.session.answered(len(answers))

    def stop_input(self):
        self.session.end_input()

    def finish(self):
        self.session.close(Ending.FIN)

    def release(self):
        self.released += 1


def new_gate(**limits):
    return Gate(SessionTimes(idle_timeout=30), SessionLimits(**limits))


def test_idleness_counts_from_the_last_answer():
    async def main():
        link = Link(new_gate())
        link.ask()
        await asyncio.sleep(100)
        link.answer()
        await asyncio.sleep(29)
        assert (len(link.sent), link.session.gone) == (1, None)
        await asyncio.sleep(2)
        assert (link.session.gone, link.released) == (Ending.IDLE, 1)

    virtual.run(main())


def test_the_first_cause_is_the_ending_and_the_last_is_the_reason_for_a_loss():
    async def main():
        link = Link(gate := new_gate())
        link.ask()
        link.session.end_input(Ending.FIN)
        link.session.close(Ending.RESET)
        link.answer()
        await asyncio.sleep(1)
        assert (gate.ledger.endings, gate.ledger.undeliverable) == ({("test", "fin"): 1}, {"reset": 1})
        assert (link.sent, gate.ledger.pending) == ([], 0)

    virtual.run(main())


def test_the_longest_idle_session_makes_room_and_a_busy_one_never_does():
    async def main():
        gate = new_gate(sessions=3)
        busy, recently_used, idle = (Link(gate, f"192.0.2.{number}") for number in range(3))
        busy.ask()
        recently_used.ask()
        recently_used.answer()
        await asyncio.sleep(1)
        newcomer = Link(gate)
        assert [link.session.gone for link in (busy, recently_used, idle)] == [None, None, Ending.EVICTED]
        newcomer.ask()
        recently_used.ask()
        assert Link(gate).session is None
        assert Link(gate, "127.0.0.1").session

    virtual.run(main())


def test_shutdown_waits_for_answers_until_its_deadline():
    async def main():
        gate, loop = new_gate(), asyncio.get_running_loop()
        answered, forgotten = Link(gate), Link(gate)
        answered.ask()
        forgotten.ask()
        loop.call_later(3, answered.answer)
        await gate.shut_down(7)
        assert (loop.time(), gate.ledger.answered, gate.ledger.undeliverable) == (7, 1, {"shutdown": 1})
        assert Link(gate).session is None

    virtual.run(main())


@pytest.mark.parametrize("limit", ["sessions", "descriptors"])
def test_the_client_with_most_sessions_makes_room(limit):
    async def main():
        gate = new_gate(sessions=5 if limit == "sessions" else 100)
        gate.descriptors = 5 if limit == "descriptors" else 100
        others = [Link(gate, "192.0.2.2")]
        greedy = [Link(gate) for _ in range(20)]
        others.append(Link(gate, "192.0.2.3"))
        assert [link.session.gone for link in others] == [None, None]
        assert sum(not link.session.gone for link in greedy) == 3
        assert gate.ledger.limits == {limit: 17}

    virtual.run(main())


def test_a_slight_lead_does_not_cost_a_client_the_session_that_it_has_just_opened():
    async def main():
        gate = new_gate(sessions=4)
        old = [Link(gate, "192.0.2.2"), Link(gate, "192.0.2.3")]
        await asyncio.sleep(5)
        busy, new = Link(gate), Link(gate)
        busy.ask()
        Link(gate, "192.0.2.4")
        assert [link.session.gone for link in (*old, busy, new)] == [Ending.EVICTED, None, None, None]

    virtual.run(main())


@pytest.mark.parametrize(("lan", "sessions"), [([], 4), ([ip_network("2001:db8::/64")], 200)])
def test_a_subnet_shares_its_sessions_unless_it_is_ours(lan, sessions):
    async def main():
        gate = new_gate(sessions_per_client=4)
        gate.lan = lan
        for number in range(200):
            Link(gate, f"2001:db8::{number}")
        assert len(gate.sessions) == sessions

    virtual.run(main())


@pytest.mark.parametrize(("descriptors", "cut_short"), [(100, 0), (1, 19 - SPARE_LEAVING)])
def test_a_session_that_has_been_answered_leaves_with_a_goodbye_while_descriptors_last(descriptors, cut_short):
    async def main():
        gate, links = new_gate(sessions=1), []
        gate.descriptors = descriptors
        for _ in range(20):
            links.append(link := Link(gate))
            link.finish = lambda: None  # its client does not close
            link.ask()
            link.answer()
            await asyncio.sleep(0.001)
        assert (len(gate.sessions), gate.ledger.endings) == (1, {("test", "evicted"): 19})
        assert sum(link.released for link in links) == gate.ledger.limits["goodbyes"] == cut_short
        await gate.shut_down(0.5)
        assert (asyncio.get_running_loop().time(), {link.released for link in links}) == (0.5, {1})

    virtual.run(main())


def test_a_known_clients_sessions_count_as_its_own_at_any_address():
    async def main():
        gate = new_gate(sessions_per_client=2)
        gate.name_of = lambda _: "phone"

        async def phone_at(address):
            link = Link(gate, address)
            link.ask()
            link.answer()
            await asyncio.sleep(1)
            return link

        first = await phone_at("192.0.2.1")
        strangers = [Link(gate, "192.0.2.1") for _ in range(3)]
        assert [link.session.ending for link in (first, *strangers)] == [None, Ending.EVICTED, None, None]
        others = [await phone_at(f"192.0.2.{number}") for number in (2, 3)]
        assert [link.session.ending for link in (first, *others)] == [Ending.EVICTED, None, None]

    virtual.run(main())
