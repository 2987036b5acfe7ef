"""The seeded search. `make explore` runs the same for much longer."""

from itertools import count

import pytest

from tests.simulation.choices import PLAIN, schedules
from tests.simulation.name_servers import FLAWS
from tests.simulation.schedule import ACTS, ENDINGS, QUIC
from tests.simulation.search import hold_to_caps, search


@pytest.mark.timeout(600)
def test_the_promise_holds_in_2000_mixed_schedules():
    """They are one search, since the shorter a search is, the more often it must go on to get within the caps."""
    met, seeds = search(schedules(), 2000), count(1)
    assert met["schedules"] == 2000
    hold_to_caps(met, lambda: search(schedules(), 250, next(seeds)))
    # A search that met none of these would pass for the wrong reason.
    for what in (
        *(f"client: {kind}" for kind in ENDINGS if kind not in QUIC),
        *(f"ending: {ending}" for ending in ("fin", "reset", "idle", "shutdown", "cancelled", "message_timeout")),
        "limit: queries_per_session",
        "undeliverable: reset",
        "resolutions that outlived their session",
        "with a reload",
        "with a pause",
        *(f"verdict: {kind}" for kind in ("resolved", "cached", "stale", "local", "blocked", "refused", "failed")),
        *(f"middleware: {act}" for act in ACTS),
        "queries blocked at an alias",
        "queries allowed by a list",
        "prefetches",
    ):
        assert met[what], what


def test_the_promise_holds_over_tls():
    met = search(schedules(("dot", "https1", "h2"), recursion=False), 120)
    assert met["ending: close_notify"]


@pytest.mark.parametrize("kind", QUIC)
def test_the_promise_holds_over_quic(kind):
    met = search(schedules((kind,), recursion=False), 100)
    assert met["ending: client_close"] and met["ending: shutdown"]


def test_the_promise_holds_under_floods():
    met = search(schedules(PLAIN, flood=True), 40)
    assert met["limit: overload"] and met["limit: upstream_slots"] and met["limit: upstream_down"]


def test_the_promise_holds_with_recursion():
    met = search(schedules(PLAIN, recursion=True), 150)
    assert [flaw for flaw in FLAWS if not met[f"name server: {flaw}"]] == []
    assert met["resolutions that outlived their session"] and met["with a reload"]
