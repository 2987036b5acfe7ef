"""Each limit acts as docs/limits.md says, and is counted. Clients come from distinct loopback addresses."""

import resource

import dns.edns
import dns.flags
import dns.message
import dns.rcode
import psutil
import pytest

from tests.contract.endings import EVERY, QUIC
from tests.support.queries import ask_new, assert_answered, assert_serves, big_query, is_answer, new_name, query
from tests.support.rig import Rig

LIMITS = {
    "exempt": ["127.0.0.1"],
    "sessions": 6,
    "sessions_per_client": 3,
    "handshakes": 2,
    "buffered_bytes": 2_000_000,
    "resolutions": 40,
    "waiting_queries": 80,
    "client_share": 0.5,
    "queries_per_second": 100,
}


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("limits"), top='allow = ["127.0.0.0/24"]', limits=LIMITS) as rig:
        yield rig


@pytest.fixture
def rig(tight):
    with tight.case():
        yield tight


def served(rig, kind, number):
    """A session from 127.0.0.number that has had an answer."""
    connection = rig.connect(kind, source=f"127.0.0.{number}")
    assert_serves(connection)
    rig.until(lambda: not rig.counters().pending)
    return connection


def refusal(wire):
    """The rcode, and the text of the extended error."""
    message = dns.message.from_wire(wire)
    return message.rcode(), message.extended_errors()[0].text


def edns_query(name):
    return query(name, use_edns=0)


@pytest.mark.parametrize("kind", ["dot", "doq"])
def test_the_longest_idle_session_makes_room(rig, kind):
    connections = [served(rig, kind, number) for number in range(2, 8)]
    assert_serves(connections[0])
    rig.let_the_server_read()
    served(rig, kind, 8)
    connections.pop(1).wait_closed()
    for connection in connections:
        assert_serves(connection)
    assert (rig.counters().limits["sessions"], rig.counters().endings) == (1, {"evicted": 1})


@pytest.mark.parametrize("kind", ["tcp", "dot", "http1", "h2"])
def test_a_session_that_makes_room_gets_an_orderly_goodbye(rig, kind):
    victim = served(rig, kind, 2)
    for _ in range(3):
        served(rig, "tcp", 2)
    victim.wait_closed()
    assert (victim.ended, rig.counters().endings) == ("eof", {"evicted": 1})
    assert victim.closed == ("close_notify" if kind in ("dot", "h2") else "eof")


def test_no_session_that_is_owed_an_answer_makes_room(rig):
    rig.upstream.hold()
    connections = [rig.connect("tcp", source=f"127.0.0.{number}") for number in range(2, 8)]
    asked = [ask_new(connection, 1) for connection in connections]
    rig.until(lambda: rig.counters().pending == 6)
    rig.connect("tcp", source="127.0.0.8").wait_closed()
    rig.upstream.release()
    for connection, names in zip(connections, asked, strict=True):
        assert_answered(connection, names)
    assert rig.counters().limits == {"sessions": 1}


def test_an_address_makes_room_among_its_own_sessions(rig):
    other, oldest = served(rig, "dot", 2), served(rig, "h2", 3)
    for kind in "http1", "tcp", "dot":
        served(rig, kind, 3)
    oldest.wait_closed()
    assert_serves(other)
    assert rig.counters().limits == {"sessions_per_client": 1}


def test_exempt_addresses_are_not_limited(rig):
    connections = [served(rig, "tcp", 1) for _ in range(10)]
    name = new_name()
    connections[0].exchange(query(name))
    assert_answered(connections[0], {connections[0].ask(query(name)): name for _ in range(500)})
    assert not rig.counters().limits.keys() - {"queries_per_session"}


def test_the_oldest_handshake_makes_room(rig):
    oldest, newer = (rig.connect("dot", source=f"127.0.0.{number}", attended=False) for number in (2, 3))
    for connection in oldest, newer:
        connection.flush()  # the first flight, and no more
    rig.until(lambda: rig.counters().sessions_open == 2)
    served(rig, "dot", 4)
    oldest.wait_closed()
    assert rig.counters().limits == {"handshakes": 1}


@pytest.mark.parametrize("kind", ["dot", "h2", "doq"])
def test_the_session_that_holds_most_bytes_is_closed(rig, kind):
    modest = rig.connect("tcp", attended=False, receive_buffer=4096)
    greedy = rig.connect(kind, attended=False, receive_buffer=None if kind in QUIC else 4096)
    modest.exchange(big_query())
    greedy.exchange(big_query())
    for connection, number in (modest, 10), (greedy, 100):
        for _ in range(number):
            connection.ask(big_query())
        connection.flush()
    rig.until(lambda: greedy.flush() or rig.counters().endings)
    assert (rig.counters().limits, rig.counters().endings) == ({"buffered_bytes": 1}, {"evicted": 1})
    modest.wait_for(11)
    assert len(modest.answers) == 11


def test_abandoned_resolutions_count_against_their_client(rig):
    rig.upstream.hold()
    leaver = rig.connect("h2", source="127.0.0.20")
    ask_new(leaver, 20)
    rig.until(lambda: rig.counters().resolutions_pending == 20)
    leaver.reset()
    rig.until(lambda: not rig.counters().sessions_open)

    answer = rig.connect("dot", source="127.0.0.20").exchange(edns_query(new_name()))
    assert refusal(answer) == (dns.rcode.SERVFAIL, "this address has too many queries in flight")
    other = rig.connect("dot", source="127.0.0.21")
    asked = ask_new(other, 1)
    rig.until(lambda: rig.counters().resolutions_pending == 21)
    rig.upstream.release()
    assert_answered(other, asked)
    assert rig.counters().limits == {"client_share": 1}


SHARED = new_name()


@pytest.mark.parametrize(
    ("limit", "names", "reason"),
    [
        ("resolutions", lambda: [new_name(), new_name()], "the server has too many resolutions in flight"),
        ("waiting_queries", lambda: [SHARED] * 2, "the server has too many queries in flight"),
    ],
)
def test_a_saturated_core_answers_hits_and_fails_misses_at_once(rig, limit, names, reason):
    cached, connection = new_name(), rig.connect("dot")
    connection.exchange(query(cached))
    rig.upstream.hold()
    # Many light clients, since a heavy one is refused before the limit is full.
    fillers = [rig.connect("udp", source=f"127.0.0.{101 + n}") for n in range(20 if limit == "resolutions" else 40)]
    asked = [{filler.ask(query(name)): name for name in names()} for filler in fillers]
    rig.until(lambda: rig.counters().pending == sum(map(len, asked)))

    assert is_answer(connection.exchange(query(cached)), cached)
    assert refusal(connection.exchange(edns_query(new_name()))) == (dns.rcode.SERVFAIL, reason)
    rig.upstream.release()
    for filler, each in zip(fillers, asked, strict=True):
        assert_answered(filler, each)
    assert rig.counters().limits == {limit: 1}


@pytest.mark.parametrize("kind", ["udp", "dot"])
def test_queries_a_second(rig, kind):
    name = new_name()
    rig.assert_resolves([name])
    connection, wire = rig.connect(kind, source="127.0.0.90"), edns_query(name)
    while not rig.counters().limits:  # a burst may straddle two seconds
        tickets = [connection.ask(wire) for _ in range(120)]
        connection.wait_for(tickets[-1] + 1)
    over = [wire for wire in connection.answers.values() if not is_answer(wire, name)]
    assert len(connection.answers) - len(over) >= 100
    assert rig.counters().limits == {"queries_per_second": len(over)}
    if kind == "udp":
        assert all(dns.message.from_wire(wire).flags & dns.flags.TC for wire in over)
    else:
        assert set(map(refusal, over)) == {(dns.rcode.REFUSED, "too many queries a second from this client")}
    served(rig, kind, 91)


@pytest.mark.parametrize("kind", EVERY)
def test_a_client_outside_allow_is_refused(rig, kind):
    name = new_name()
    answer = dns.message.from_wire(rig.connect(kind, source="127.0.1.1").exchange(edns_query(name)))
    assert (answer.rcode(), answer.extended_errors()[0].code) == (dns.rcode.REFUSED, dns.edns.EDECode.PROHIBITED)
    assert rig.counters().limits == {"allow": 1}
    assert not rig.upstream.asked[name]


def test_sessions_leave_descriptors_for_resolutions(tmp_path):
    with Rig(tmp_path, descriptors=256) as rig:
        first = rig.connect("tcp")
        for _ in range(300):
            rig.connect("tcp", attended=False)
        first.wait_closed()
        rig.until(lambda: (now := rig.counters()).sessions_open + now.endings.total() >= 301)  # all are accepted
        assert_serves(rig.connect("dot"))
        assert rig.counters().limits["descriptors"] > 300 - 256


def test_having_no_descriptor_at_all_is_survived(tmp_path):
    with Rig(tmp_path) as rig:
        cached, established = new_name(), rig.connect("dot")
        established.exchange(query(cached))
        worker = rig.worker()
        limits = worker.rlimit(psutil.RLIMIT_NOFILE)
        worker.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))

        waiting = [rig.connect("tcp", attended=False) for _ in range(5)]
        assert is_answer(established.exchange(query(cached)), cached)
        assert dns.message.from_wire(established.exchange(query(new_name()))).rcode() in (0, dns.rcode.SERVFAIL)

        worker.rlimit(resource.RLIMIT_NOFILE, limits)
        for connection in *waiting, *map(rig.connect, EVERY):
            assert_serves(connection)
        assert rig.worker().pid == worker.pid
