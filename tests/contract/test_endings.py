"""The promise, for every transport and every ending, against the real program over real sockets.

Each case has ten queries in flight, which the upstream holds until the ending has happened.
"""

import signal

import pytest

from tests.contract.endings import ALL, ENDINGS, EVERY, HTTP2, IN_FLIGHT, NEVER_ACCEPTED, QUIC, SESSIONS, TLS
from tests.support.programs import PATIENCE, wait_until
from tests.support.queries import ask_new, assert_answered, assert_serves
from tests.support.rig import Rig

IDLE_TIMEOUT = 2


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("contract")) as rig:
        yield rig


@pytest.fixture
def rig(shared):
    with shared.case():
        yield shared


def in_flight(rig, kinds):
    """For each kind, a connection and the ten names that the upstream holds for it."""
    rig.upstream.hold()
    flights = {}
    for kind in kinds:
        connection = rig.connect(kind)
        asked = ask_new(connection, IN_FLIGHT)
        rig.until(lambda asked=asked: all(rig.upstream.asked[name] for name in asked.values()))
        flights[kind] = connection, asked
    assert rig.counters().pending == rig.counters().resolutions_pending == IN_FLIGHT * len(kinds)
    return flights


def assert_cached(rig, flights):
    rig.until(lambda: not rig.counters().resolutions_pending)
    before = rig.counters()
    for _, asked in flights.values():
        rig.assert_resolves(asked.values())
    after = rig.counters()
    assert after.cache_hits - before.cache_hits == IN_FLIGHT * len(flights)
    assert not rig.upstream.asked[NEVER_ACCEPTED]


def assert_ended_in_order(kind, connection):
    connection.wait_closed()
    if kind in QUIC:
        assert connection.closed == ("quic", connection.NO_ERROR)
    else:
        assert (connection.closed, connection.ended) == ("close_notify" if kind in TLS else "eof", "eof")
    if kind in HTTP2:
        last_stream, error = connection.goaways[-1]
        assert last_stream >= 2 * IN_FLIGHT - 1
        assert not error
    connection.socket.close()


@pytest.mark.parametrize(
    ("ending", "kind"),
    [pytest.param(ending, kind, id=f"{ending.name}-{kind}") for ending in ENDINGS for kind in ending.kinds],
)
def test_an_ending_by_the_client(rig, ending, kind):
    flights = in_flight(rig, [kind])
    connection, asked = flights[kind]

    ending.act(connection)
    rig.let_the_server_read()
    assert rig.counters().resolutions_pending == IN_FLIGHT
    rig.upstream.release()

    readable = {ticket: name for ticket, name in asked.items() if ticket not in ending.lost}
    if readable:
        assert_answered(connection, readable)
    if readable and ending.counted_as:
        assert_ended_in_order(kind, connection)
    rig.until(lambda: not rig.counters().pending and not (ending.counted_as and rig.counters().sessions_open))
    counters = rig.counters()
    assert connection.answers.keys() == readable.keys()
    assert (counters.accepted, counters.answered) == (IN_FLIGHT, len(readable))
    assert counters.undeliverable == ({ending.reason: len(ending.lost)} if ending.lost else {})
    assert counters.endings == ({ending.counted_as: 1} if ending.counted_as else {})
    assert_cached(rig, flights)
    assert rig.counters().outlived == ({ending.counted_as: IN_FLIGHT} if ending.lost == ALL else {})
    if not ending.counted_as:
        assert_serves(connection)


@pytest.mark.parametrize("kind", EVERY)
def test_sighup(rig, kind):
    flights = in_flight(rig, [kind])
    connection, asked = flights[kind]

    # The new name server ID shows when the new configuration is in force.
    rig.configure(local={"nsid": kind})
    rig.server.process.send_signal(signal.SIGHUP)
    rig.until(lambda: rig.nsid() == kind)
    rig.upstream.release()

    assert_answered(connection, asked)
    assert_cached(rig, flights)
    assert_serves(connection)
    counters = rig.counters()
    assert not counters.undeliverable
    assert not counters.endings


def test_an_idle_timeout_shorter_than_the_upstreams_delay(tmp_path):
    with Rig(tmp_path, session={"idle_timeout": IDLE_TIMEOUT}) as rig:
        flights = in_flight(rig, SESSIONS)
        rig.pass_time(1.5 * IDLE_TIMEOUT)
        assert not any(connection.closed or connection.goaways for connection, _ in flights.values())
        rig.upstream.release()

        for connection, asked in flights.values():
            assert_answered(connection, asked)
        rig.until(lambda: not rig.counters().sessions_open)
        for kind, (connection, _) in flights.items():
            if kind not in QUIC:  # QUIC's idle timeout is silent
                assert_ended_in_order(kind, connection)
        counters = rig.counters()
        assert counters.accepted == counters.answered == IN_FLIGHT * len(SESSIONS)
        assert counters.endings == {"idle": len(SESSIONS)}
        assert_cached(rig, flights)


@pytest.mark.parametrize("kind", QUIC)
def test_the_clients_own_quic_idle_timeout_is_shorter_than_the_upstreams_delay(rig, kind):
    rig.upstream.hold()
    connection = rig.connect(kind, idle_timeout=IDLE_TIMEOUT)
    asked = ask_new(connection, IN_FLIGHT)
    rig.until(lambda: rig.counters().pending == IN_FLIGHT)
    rig.pass_time(1.5 * IDLE_TIMEOUT)
    rig.upstream.release()
    assert_answered(connection, asked)


def test_a_client_that_vanishes(tmp_path):
    kinds = ("udp", *QUIC)
    # Both deadlines begin when the answers leave. Were they equal, either could end the session.
    with Rig(tmp_path, session={"idle_timeout": 2 * IDLE_TIMEOUT, "write_timeout": IDLE_TIMEOUT}) as rig:
        flights = in_flight(rig, kinds)
        for connection, _ in flights.values():
            connection.reset()
        rig.upstream.release()

        rig.until(lambda: not rig.counters().sessions_open and not rig.counters().pending)
        counters = rig.counters()
        assert counters.accepted == IN_FLIGHT * len(kinds)
        assert counters.endings.total() == len(QUIC)
        assert {*counters.endings, *counters.undeliverable} <= {"vanished", "unread"}
        assert_cached(rig, flights)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_shutdown(tmp_path, number):
    with Rig(tmp_path) as rig:
        flights = in_flight(rig, EVERY)
        rig.server.process.send_signal(number)
        rig.until(lambda: all(flights[kind][0].goaways for kind in HTTP2))
        wait_until(lambda: refuses(rig, "tcp") and refuses(rig, "dot"), "the listeners to close")
        assert rig.server.process.poll() is None
        rig.upstream.release()

        rig.until(
            lambda: all(connection.settled == IN_FLIGHT or connection.closed for connection, _ in flights.values())
        )
        for kind, (connection, asked) in flights.items():
            assert_answered(connection, asked)
            if kind in SESSIONS:
                assert_ended_in_order(kind, connection)
        assert rig.server.process.wait(PATIENCE) == 0

        # The resolutions were cached, and the cache was saved.
        rig.upstream.hold()
        with rig.server:
            rig.zero()
            assert_cached(rig, flights)


def refuses(rig, kind):
    try:
        rig.connect(kind).socket.close()
    except ConnectionError:
        return True
    return False


def test_the_stats_command_gives_the_same_account(rig):
    connection, _ = in_flight(rig, ["dot"])["dot"]
    stats = rig.server.stats()
    assert (stats["sessions_open"], stats["queries_pending"], stats["resolutions_pending"]) == (1, IN_FLIGHT, IN_FLIGHT)
    connection.reset()
    rig.let_the_server_read()
    after = rig.server.stats()
    assert after["queries_undeliverable"] == stats["queries_undeliverable"] + IN_FLIGHT
    for each in stats, after:
        outcomes = each["queries_answered"] + each["queries_undeliverable"] + each["queries_pending"]
        assert each["queries_accepted"] == outcomes
