"""Every cap on the checker's excuses binds, in a search of any length."""

from collections import Counter

import pytest

from tests.simulation.excuses import EXCUSED_CAP, Excuse, TooManyExcuses
from tests.simulation.search import ENOUGH, hold_to_caps


def searched(schedules, shares=()):
    """The figures of a search in which each schedule has 100 queries. `shares` are percentages."""
    met = Counter({"schedules": schedules, "queries": 100 * schedules, "queries served": 100 * schedules})
    return Counter({**met, **{what: int(share * schedules) for what, share in dict(shares).items()}})


@pytest.mark.parametrize("what", [*Excuse, "queries excused"])
def test_a_share_just_over_its_cap_fails_however_short_the_search(what):
    cap = what.cap if isinstance(what, Excuse) else EXCUSED_CAP
    within = searched(100, {what: cap})
    assert hold_to_caps(within, search_on=None) == within
    over = within + Counter({what: 2})
    with pytest.raises(TooManyExcuses, match=f"over the cap of {cap}%"):
        hold_to_caps(over, lambda: over)


def test_a_search_that_was_unlucky_goes_on_until_it_is_within_its_caps():
    unlucky = searched(100, {Excuse.RACE: 2.5 * Excuse.RACE.cap})
    assert hold_to_caps(unlucky, lambda: searched(100))["schedules"] == 300


def test_a_search_that_serves_few_queries_fails_even_with_no_excuse():
    with pytest.raises(TooManyExcuses, match="were served"):
        hold_to_caps(searched(ENOUGH, {"queries served": 10}), search_on=None)
