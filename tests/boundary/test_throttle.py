import asyncio

from boundary.throttle import BURST, LONGEST_DELAY, RATE, SPARED, Throttle
from tests.support import virtual

REFUSAL, OTHER = (None, b"refusal", 0), (None, b"other", 0)


class Recipient:
    def __init__(self):
        self.late = []

    def deliver(self, answers):
        self.late += answers


def refuse(throttle, session, count):
    """Returns how many of the refusals leave at once."""
    return len(throttle.hold_back(session, [REFUSAL] * count, list(range(count))))


def test_only_the_refusals_of_a_flood_wait_and_none_is_lost():
    async def main():
        throttle, flooder = Throttle(), Recipient()
        assert refuse(throttle, flooder, BURST - 1) == BURST - 1
        assert refuse(throttle, flooder, 5 * RATE) == 0
        assert throttle.hold_back(flooder, [OTHER, REFUSAL, OTHER], [1]) == [OTHER, OTHER]
        assert not flooder.late
        await asyncio.sleep(LONGEST_DELAY + 0.01)
        assert flooder.late == [REFUSAL] * (5 * RATE + 1)

    virtual.run(main())


def test_a_session_with_few_refusals_gets_them_at_once_while_another_floods():
    async def main():
        throttle, flooder, bystander = Throttle(), Recipient(), Recipient()
        for _ in range(3):
            assert refuse(throttle, flooder, 5 * RATE) == 0
            assert [refuse(throttle, bystander, 1) for _ in range(SPARED + 1)] == [1] * SPARED + [0]
            await asyncio.sleep(1.01)
        assert not throttle._refused  # which would keep ended sessions alive

    virtual.run(main())
