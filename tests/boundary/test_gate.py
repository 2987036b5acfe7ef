import asyncio

from boundary.gate import Gate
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
