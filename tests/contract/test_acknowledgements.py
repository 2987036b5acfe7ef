"""An answer is delivered when the client's TCP has acknowledged it. A small receive buffer holds that back."""

import time

import pytest

from tests.contract.endings import STREAMS
from tests.support.queries import big_query
from tests.support.rig import Rig

WRITE_TIMEOUT = 1.5
BYTES_A_SECOND = 32_000


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("acknowledged"), session={"write_timeout": WRITE_TIMEOUT}) as rig:
        yield rig


@pytest.fixture
def rig(shared):
    with shared.case():
        yield shared


def with_an_answer_in_the_kernel(rig, kind):
    """The server's kernel takes all 40 KB, and the client's only the first few."""
    connection = rig.connect(kind, attended=False, receive_buffer=4096)
    connection.until(lambda: connection.ready)
    connection.ask(big_query())
    connection.flush()
    return connection


def test_slow_readers_get_everything_although_they_speak_after_the_goodbye(rig):
    connections = [with_an_answer_in_the_kernel(rig, kind) for kind in ("h2c", "h2")]
    for connection in connections:
        connection.goaway()
    began = time.monotonic()
    while reading := [each for each in connections if not each.answers]:
        for connection in reading:
            connection.ping()
            connection.flush()
            connection.socket.settimeout(10)
            data = connection.socket.recv(1024)
            assert data
            connection.receive(data, 0)
            time.sleep(len(data) / BYTES_A_SECOND)
    assert time.monotonic() - began > WRITE_TIMEOUT
    rig.until(lambda: not rig.counters().pending)
    assert (rig.counters().answered, rig.counters().undeliverable) == (2, {})


@pytest.mark.parametrize(
    ("acts", "reason"), [(["reset"], "reset"), (["fin", "reset"], "reset"), (["fin"], "unread")], ids=str
)
def test_an_answer_that_stays_in_the_kernel_is_undeliverable(rig, acts, reason):
    connections = [with_an_answer_in_the_kernel(rig, kind) for kind in STREAMS]
    rig.until(lambda: rig.counters().accepted == len(STREAMS) and not rig.counters().resolutions_pending)
    for act in acts:
        rig.let_the_server_read()
        for connection in connections:
            getattr(connection, act)()
    rig.until(lambda: not rig.counters().sessions_open)
    assert (rig.counters().answered, rig.counters().undeliverable) == (0, {reason: len(STREAMS)})
