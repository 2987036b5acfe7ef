"""Schedules with a story: those that once showed a fault, and those that pin down an edge of the promise."""

import pytest

from tests.simulation.excuses import Excuse
from tests.simulation.schedule import ENDINGS, Ask, Cancel, Limits, Lists, Policy, Reload, Schedule, Visit
from tests.simulation.world import simulate


def outcomes(world):
    ledger = world.gate.ledger
    return ledger.answered, dict(ledger.undeliverable)


def test_the_udp_listener_outlives_its_session():
    visits = [Visit(kind="udp"), Visit(kind="udp", at=100)]
    world = simulate(Schedule(visits=visits, cancel=Cancel(suspension=1, woken=True), shutdown=1000))
    assert outcomes(world) == (1, {"cancelled": 1})
    assert world.visitors[1].asked[0].answer


def test_answers_in_a_write_that_is_cut_short_count_as_lost_though_some_arrive():
    visit = Visit(kind="h2c", asks=[Ask(name="huge", count=6)])
    world = simulate(Schedule(visits=[visit], limits=Limits(buffered_bytes=5000), shutdown=1000))
    assert outcomes(world) == (0, {"evicted": 6})
    assert 0 < len(world.visitors[0].client.answers) < 6


@pytest.mark.parametrize(("idle_timeout", "accepted"), [(10, 1), (100, 2)])
def test_a_quic_client_gets_new_credit_unless_it_is_idle_before_that_can_arrive(idle_timeout, accepted):
    visit = Visit(kind="doq", asks=[Ask(count=2)], latency=10)
    limits = Limits(idle_timeout=idle_timeout, queries_per_session=1)
    world = simulate(Schedule(visits=[visit], delays=[100], recursion=True, limits=limits))
    assert (world.gate.ledger.accepted, outcomes(world)) == (accepted, (accepted, {}))


def test_a_quic_query_over_a_lowered_limit_is_refused_and_counted():
    visit = Visit(kind="doq", asks=[Ask(), Ask(after=20)])
    reload = Reload(at=10, limits=Limits(queries_per_session=1))
    world = simulate(Schedule(visits=[visit], delays=[100], reloads=[reload]))
    assert (outcomes(world), world.gate.ledger.limits["queries_per_session"]) == ((1, {}), 1)


def test_a_session_that_makes_room_while_its_client_is_sending_delivers_its_last_answer():
    victim = Visit(kind="h2c", ending="cut", ends_after=12, latency=10)
    world = simulate(Schedule(visits=[victim, Visit(at=15)], delays=[0], limits=Limits(sessions=1)))
    assert outcomes(world) == (2, {})
    assert world.sessions[0].ending == "evicted"
    assert world.visitors[0].asked[0].answer and not world.visitors[0].was_reset


def test_a_shutdown_answers_all_that_queued_behind_a_full_session():
    limits = Limits(queries_per_session=1)
    world = simulate(Schedule(visits=[Visit(asks=[Ask(count=4)])], delays=[3000], limits=limits, shutdown=10))
    assert outcomes(world) == (4, {})
    assert [asked.answer[3] & 15 for asked in world.visitors[0].asked] == [0, 0, 2, 2]
    assert len(world.core.cache) == 3


@pytest.mark.parametrize("kind", ENDINGS)
def test_a_reload_of_everything_keeps_the_session_and_its_pending_queries(kind):
    visit = Visit(kind=kind, asks=[Ask(count=3)])
    policy, limits = Policy(lists=Lists(block=["one"])), Limits(queries_per_session=1, idle_timeout=100)
    reload = Reload(at=500, flush=True, listeners=True, upstreams=True, policy=policy, limits=limits)
    world = simulate(Schedule(visits=[visit], delays=[1000], reloads=[reload]))
    assert outcomes(world) == (3, {})


def test_a_validated_lookup_from_the_root_survives_loss_and_its_first_clients_reset():
    visits = [Visit(ending="RST", ends_after=15), Visit(kind="dot", at=20, ending="close_notify")]
    world = simulate(Schedule(visits=visits, recursion=True, faults=[(1, "loss")], shutdown=100))
    assert outcomes(world) == (1, {"reset": 1})
    assert world.core.counters.resolutions == world.core.counters.outlived["reset"] == 1


def test_a_connection_in_the_backlog_of_a_listener_that_closes_is_owed_nothing():
    world = simulate(Schedule(visits=[Visit(), Visit(at=20)], pause=(15, 100), shutdown=50))
    assert [each.got_in for each in world.visitors] == [True, False]
    assert outcomes(world) == (1, {})


FLOODS = {
    "a datagram waits as its listener closes": """{"visits":[{"asks":[{"after":100}]},{"asks":[{"count":21}]},
        {"asks":[{},{"after":10}]},{"kind":"udp","asks":[{"after":100}]}],"shortage":{"cpu":10},
        "reloads":[{"at":100,"upstreams":true,"listeners":true}],"seed":247}""",
    "a queue that waits for slots is no sign of overload": """{"visits":[{"asks":[{"after":1000},{"count":3},
        {"name":"bare","count":3}]},{"asks":[{"name":"hopeless","count":26}],"host":2}],
        "shortage":{"descriptors":120}}""",
    "a flooder's queue is about to run out of slots": """{"visits":[{"asks":[{"name":"bare"}]},
        {"kind":"udp","asks":[{"count":80},{"name":"bare"}],"host":2}],"shortage":{"slots":160}}""",
    "a flooder's repeats over a connection leave slots for others": """{"visits":[{"asks":[{"name":"hopeless",
        "count":80}],"host":2},{"asks":[{"after":200},{"after":3300},{"name":"new"},
        {"after":4000,"name":"brief"}]}],"dead_upstream":true,"shortage":{"slots":160}}""",
    "misses that leave the queue too late to be sent hold no slot": """{"visits":[{"at":5500},
        {"asks":[{"name":"hopeless","count":26}],"host":2},{"asks":[{"name":"hopeless","count":26}],"host":3}],
        "shortage":{"descriptors":120}}""",
    "one group's unfinished chain leaves the answer that another has just got": """{"visits":[{"asks":[{"after":5000},
        {"name":"bare"}]},{"at":1000,"asks":[{"after":1000,"name":"bare","middleware":"slow"}],"host":1},
        {"asks":[{"count":26},{"name":"bare"}]}],"dead_upstream":true,"shortage":{"descriptors":120},
        "policy":{"group":{"block":["two"]},"middleware":"some"}}""",
    "a prefetch that was never sent displaces nothing": """{"visits":[{"asks":[{"after":6000,"count":12},
        {"name":"bare"}]},{}],"cached":"expiring","shortage":{"outage":6500},"policy":{"lists":{"block":["two"]}}}""",
}


@pytest.mark.parametrize("story", FLOODS)
def test_floods_that_once_broke_the_promise(story):
    world = simulate(Schedule.model_validate_json(FLOODS[story]))
    assert world.gate.ledger.answered == len(world.asked)


LAST_VERDICTS = {
    "a shutdown waits for the work of a resolver that a reload has replaced": (
        "resolved",
        """{"visits":[{"kind":"udp"}],"faults":[[1,"reset"]],"recursion":true,
        "reloads":[{"at":100,"upstreams":true}]}""",
    ),
    "a stale answer stands in for a refusal": (
        "stale",
        """{"visits":[{"at":1010,"asks":[{"after":1010,"name":"two"}]},{"asks":[{"name":"hopeless","count":26},
        {"name":"two"}],"host":2}],"cached":"expired","shortage":{"descriptors":120},
        "reloads":[{"at":100,"limits":{"resolutions":4}}]}""",
    ),
    "a client does not join a queue whose slots a third client takes in the same turn": (
        "resolved",
        """{"visits":[{},{"asks":[{"after":100,"count":14}],"host":2},{"kind":"udp","asks":[{"after":100,
        "name":"hopeless","count":14},{"name":"two"}],"host":3},{"kind":"udp","asks":[{"after":100,"name":"two"}]}],
        "shortage":{"descriptors":120},"seed":148}""",
    ),
    "one group's prefetch does not cut short another's fresh answer": (
        "cached",
        """{"visits":[{"at":100,"asks":[{"name":"bare"}]},{"asks":[{"name":"bare"}],"host":1}],"delays":[500,10,0],
        "cached":"expiring","policy":{"group":{"block":["two"]}}}""",
    ),
    "a miss that outlasts its client's wait in the queue is still resolved": (
        "stale",
        """{"visits":[{"kind":"udp","asks":[{"count":300},{"name":"alias"},{"name":"two"}]},{"asks":[{"name":"new"},
        {"name":"new"},{"name":"new"},{"name":"alias"}],"host":1}],"faults":[[7,"loss"]],"cached":"expired",
        "shortage":{"cpu":10},"pause":[60,6000],"shortcuts":false,"seed":129}""",
    ),
    "a request leaves in the moment in which its resolution ends": (
        "failed",
        """{"visits":[{"asks":[{"name":"uncached"},{"after":5000},{"after":500,"name":"uncached"}]},
        {"kind":"udp","at":2000}],"delays":[5000],"seed":140}""",
    ),
    "a prefetch leaves its client's share to the query that caused it": (
        "resolved",
        """{"visits":[{"asks":[{"name":"bare"}],"host":1}],
        "cached":"expiring","limits":{"waiting_queries":4},"policy":{"lists":{"block":["two"]},"group":{}}}""",
    ),
    "a query that joins a queued miss has its own time": (
        "resolved",
        """{"visits":[{"asks":[{"after":10,"name":"new",
        "count":150},{"name":"absent"},{"after":600,"name":"new"},{"name":"absent"}]},{"kind":"udp",
        "asks":[{"after":10,"count":150}]},{"asks":[{"after":3300,"name":"new"},{"name":"new"},
        {"name":"brief"}],"host":1}],"cached":"expiring","shortage":{"cpu":10},"pause":[51,6000]}""",
    ),
    "waits that end after new upstreams begin no second resolutions": (
        "resolved",
        """{"visits":[{"asks":[{"name":"hopeless",
        "count":90},{"after":2600,"count":3}]}],"shortage":{"slots":160},"reloads":[{"at":2000,
        "limits":{"queries_per_session":1},"upstreams":true}]}""",
    ),
    "a wait that ends after a flush begins no second resolution": (
        "resolved",
        """{"visits":[{"asks":[{"count":6}]}],"delays":[20,
        1000],"recursion":true,"reloads":[{"at":2000,"flush":true}]}""",
    ),
    "a query outwaits stale_wait in its queue, while an alias to its name is followed": (
        "stale",
        """{"visits":[{"asks":[{"name":"bare"},{"count":100},{"name":"two"}],"host":4},{"asks":[{"count":100}]}],
        "cached":"expired","shortage":{"cpu":10}}""",
    ),
    "a query is read before the reply that came in the same pause": (
        "stale",
        """{"visits":[{"asks":[{"after":2000,"name":"bare"}],
        "chunks":[3]},{"asks":[{"name":"bare"}],"dark":[20,2000]}],"delays":[1800],"cached":"expired",
        "pause":[2000,31000],"seed":76}""",
    ),
    "a client at its share gets a stale answer twice, and nothing is asked": (
        "stale",
        """{"visits":[{"asks":[{"name":"bare"},
        {"after":5000},{"name":"bare"}],"latency":20},{"asks":[{"name":"two"}]}],"delays":[1000],
        "cached":"expired","limits":{"resolutions":4}}""",
    ),
}


@pytest.mark.parametrize("story", LAST_VERDICTS)
def test_prefetches_pauses_and_shares(story):
    kind, schedule = LAST_VERDICTS[story]
    world = simulate(Schedule.model_validate_json(schedule))
    assert world.gate.ledger.answered == len(world.asked)
    assert world.visitors[0].asked[-1].verdict.kind == kind


@pytest.mark.parametrize("kind", ["dot", "h2", "h2c"])
def test_a_client_on_a_slow_link_has_time_for_as_long_as_bytes_arrive(kind):
    """An HTTP/2 client can grant no credit until a whole frame has crossed the link, which takes 16 s here."""
    visit = {"kind": kind, "asks": [{"name": "huge", "count": 6}], "rate": 1000}
    world = simulate(Schedule.model_validate({"visits": [visit]}))
    assert sum(bool(asked.answer) for asked in world.visitors[0].asked) == 6


def test_a_quic_close_at_the_very_edge_of_its_window_passes_for_an_acknowledgement():
    schedule = """{"visits":[{"ending":"FIN"},{"kind":"doq","at":10,"asks":[{"after":2000}],"ending":"CONNECTION_CLOSE",
    "ends_after":20,"dark":[10,100]},{},{"asks":[{"count":100},{"name":"three"},{"after":600}],"host":3},
    {"asks":[{"count":100},{"name":"new","count":3},{"name":"two"}]},{"asks":[{"after":100,"name":"three"},
    {"name":"new"}]}],"cached":"expired","shortage":{"cpu":10},"seed":244}"""
    world = simulate(Schedule.model_validate_json(schedule))
    assert Excuse.CLOSE_AS_ACK in world.visitors[1].asked[0].causes
