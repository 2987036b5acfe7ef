"""What DoQ and HTTP/3 share: delivery, endings, credit and floods."""

import gc
import random
import weakref
from asyncio import sleep

import pytest

from tests.support import virtual
from tests.support.quic_lab import ANSWER, LATENCY, Lab, in_virtual_time

pytestmark = pytest.mark.parametrize("scheme", ["quic", "h3"])


def codes(lab):
    return lab.listener.application.CODES


@in_virtual_time
async def test_a_quick_answer_and_the_acknowledgement_share_one_datagram(scheme):
    lab = Lab(scheme)
    peer = await lab.connect()
    lab.sent.clear()
    stream = peer.send()
    await sleep(1)
    assert peer.answer(stream) == ANSWER
    assert len(lab.sent) == 1
    assert lab.asked[0][2][:5] == ("127.0.0.1", scheme, True, False, False)
    assert lab.gate.buffered_bytes == 0


@in_virtual_time
async def test_each_client_has_the_whole_delay_before_its_acknowledgement_goes_alone(scheme):
    lab = Lab(scheme)
    lab.delay = 0.008
    peers = [await lab.connect() for _ in range(4)]
    lab.sent.clear()
    for peer in peers:
        peer.send()
        await sleep(0.003)
    await sleep(1)
    assert (lab.outcomes, len(lab.sent)) == ({"answered": 4}, 4)


@in_virtual_time
async def test_the_end_of_the_handshake_and_a_quick_first_answer_share_one_datagram(scheme):
    lab = Lab(scheme)
    peer = lab.peer()
    stream = peer.send()
    await sleep(2.5 * LATENCY)
    lab.sent.clear()
    await sleep(1)
    assert (peer.answer(stream), len(peer.tickets), len(lab.sent)) == (ANSWER, 1, 1)


@in_virtual_time
async def test_a_client_that_has_not_asked_gets_the_end_of_the_handshake_at_once(scheme):
    peer = Lab(scheme).peer()
    await sleep(4.1 * LATENCY)
    assert len(peer.tickets) == 1


@pytest.mark.parametrize("acknowledges", [True, False])
@in_virtual_time
async def test_a_closed_connection_is_freed_without_the_garbage_collector(scheme, acknowledges):
    lab = Lab(scheme)
    peer = await lab.connect()
    engine = weakref.ref(next(iter(lab.listener.connections.by_id.values()))._engine)
    gc.disable()
    try:
        peer.send()
        peer.transmit()
        peer.deaf = not acknowledges
        await sleep(1)
        peer.quic.close()
        peer.transmit()
        await sleep(1)
        assert engine() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("before_fin", [False, True])
@in_virtual_time
async def test_stop_sending_withholds_that_answer_alone(scheme, before_fin):
    lab = Lab(scheme)
    lab.delay = 1
    peer = await lab.connect()
    cancelled, kept = peer.send(end=not before_fin), peer.send()
    await sleep(0.1)
    peer.quic.stop_stream(cancelled, codes(lab).cancelled)
    peer.soon()
    await sleep(0.1)
    if before_fin:
        peer.send(b"", stream=cancelled)
    await sleep(2)
    assert (peer.answer(cancelled), peer.answer(kept)) == (None, ANSWER)
    assert lab.outcomes == {"answered": 1, "stream_reset": 1}


@in_virtual_time
async def test_stop_sending_in_the_middle_of_an_answer(scheme):
    lab = Lab(scheme)
    peer = await lab.connect(max_stream_data=8)
    peer.quic._write_stream_limits = lambda **_: None
    stream = peer.send()
    await sleep(1)
    peer.quic.stop_stream(stream, codes(lab).cancelled)
    peer.soon()
    await sleep(15)
    assert lab.outcomes == {"answered": 0, "stream_reset": 1}
    assert (lab.endings, lab.gate.buffered_bytes) == ([], 0)


@in_virtual_time
async def test_a_stream_reset_before_its_fin_is_never_accepted_and_its_credit_returns(scheme):
    lab = Lab(scheme, queries_per_session=1)
    peer = await lab.connect()
    reset = peer.send(end=False)
    await sleep(0.1)
    peer.quic.reset_stream(reset, codes(lab).cancelled)
    later = peer.send()
    await sleep(15)
    assert peer.answer(later) == ANSWER
    assert (lab.outcomes, lab.endings) == ({"answered": 1}, [])


@in_virtual_time
async def test_connection_close_writes_off_what_is_owed(scheme):
    lab = Lab(scheme)
    lab.delay = 1
    peer = await lab.connect()
    peer.send()
    peer.transmit()
    peer.quic.close()
    await sleep(2)
    assert len(lab.asked) == 1
    assert (lab.outcomes, lab.endings) == ({"answered": 0, "client_close": 1}, ["client_close"])


@pytest.mark.parametrize(
    ("waits", "error", "outcome"),
    [
        (0.11, False, "answered"),
        (0.11, True, "client_close"),
        (0.01, False, "client_close"),
        (2, False, "client_close"),
    ],
    ids=["as kdig does", "with an error", "before the answer can have arrived", "after giving up"],
)
@in_virtual_time
async def test_only_a_clean_and_timely_close_stands_for_an_acknowledgement(scheme, monkeypatch, waits, error, outcome):
    monkeypatch.setattr("tests.support.quic_lab.LATENCY", 0.05)
    lab = Lab(scheme)
    peer = await lab.connect()
    peer.send()
    peer.transmit()
    peer.deaf = True
    await sleep(waits)
    peer.quic.close(codes(lab).internal_error if error else codes(lab).no_error)
    peer.transmit()
    await sleep(1)
    assert lab.outcomes == {"answered": 0, outcome: 1}


@pytest.mark.parametrize("second", [0.08, 5], ids=["on its way", "being resolved"])
@in_virtual_time
async def test_the_close_of_a_client_that_waits_for_another_answer_acknowledges_nothing(scheme, monkeypatch, second):
    monkeypatch.setattr("tests.support.quic_lab.LATENCY", 0.05)
    lab = Lab(scheme)
    peer = await lab.connect()
    await sleep(1)
    peer.deaf = True
    for lab.delay in (0, second):
        peer.send()
        peer.transmit()
        await sleep(0.06)
    peer.quic.close(codes(lab).no_error)
    peer.transmit()
    await sleep(6)
    assert lab.outcomes == {"answered": 0, "client_close": 2}


@in_virtual_time
async def test_a_close_a_round_trip_after_the_answer_was_sent_again_acknowledges_it(scheme):
    lab = Lab(scheme)
    peer = await lab.connect()
    stream = peer.send()
    peer.transmit()
    lab.sent.clear()
    lab.loses = lambda: len(lab.sent) == 1
    while not peer.answer(stream):  # noqa: ASYNC110
        await sleep(0.0001)
    peer.quic.close(codes(lab).no_error)  # before its acknowledgement is due
    peer.transmit()
    await sleep(1)
    assert len(lab.sent) > 1
    assert lab.outcomes == {"answered": 1}


@pytest.mark.parametrize("size", [50, 3000])
@pytest.mark.parametrize(("arrived", "outcome"), [(slice(None), "answered"), (slice(1, None), "client_close")])
@in_virtual_time
async def test_a_slow_packet_is_acknowledged_although_its_copy_has_been_sent(scheme, size, arrived, outcome):
    lab = Lab(scheme)
    lab.answer = bytes(size)
    peer = await lab.connect()
    peer.send()
    peer.transmit()
    peer.deaf = True
    lab.sent.clear()
    await sleep(1.5 * LATENCY)
    first = list(lab.sent)
    await sleep(0.1)
    assert len(lab.sent) > len(first)
    for data in first[arrived]:
        peer.quic.receive_datagram(data, lab.getsockname(), lab.loop.time())
    await sleep(0.002)
    peer.transmit()
    peer.quic.close(codes(lab).internal_error)
    peer.transmit()
    await sleep(1)
    assert lab.outcomes == {"answered": 0, outcome: 1}


@in_virtual_time
async def test_an_answer_that_is_lost_just_before_a_long_pause_is_sent_again(scheme):
    lab = Lab(scheme, idle_timeout=5, write_timeout=3)
    peer = await lab.connect()
    stream = peer.send()
    peer.transmit()
    lab.loses = lambda: True
    await sleep(3 * LATENCY)
    assert (lab.ledger.answered, lab.ledger.pending) == (0, 1)
    peer._timer.cancel()  # its own clock stands still too
    virtual.spend(31)
    lab.loses = lambda: False
    await sleep(1)
    assert (peer.answer(stream), lab.outcomes) == (ANSWER, {"answered": 1})


@pytest.mark.parametrize("dark", [2, 3, 4, 5, 6, 7, 8])
@in_virtual_time
async def test_an_answer_arrives_within_about_a_second_of_the_links_return(scheme, dark):
    lab = Lab(scheme)
    peer = await lab.connect()
    stream = peer.send()
    peer.transmit()
    lab.loses = lambda: True
    await sleep(dark)
    lab.loses = lambda: False
    peer._timer.cancel()  # it does not help, by asking again
    await sleep(1 + 8 * LATENCY)
    assert peer.answer(stream) == ANSWER


@in_virtual_time
async def test_a_client_that_vanishes_is_noticed_and_forgotten(scheme):
    lab = Lab(scheme, write_timeout=3)
    lab.delay = 1
    peer = await lab.connect()
    peer.send()
    await sleep(0.1)
    peer.deaf = True
    await sleep(3.8)
    assert lab.endings == []
    await sleep(0.3)
    assert (lab.endings, lab.ledger.pending, lab.listener.connections.by_id) == (["vanished"], 0, {})


@pytest.mark.parametrize(("clients", "ours"), [(0.3, 30), (60, 0.3)])
@in_virtual_time
async def test_no_idle_timeout_passes_while_an_answer_is_owed(scheme, clients, ours):
    lab = Lab(scheme, idle_timeout=ours)
    lab.delay = 5
    peer = await lab.connect(idle_timeout=clients)
    stream = peer.send()
    await sleep(7)
    assert peer.answer(stream) == ANSWER
    assert lab.endings == ["idle"]


@in_virtual_time
async def test_an_idle_client_is_told_of_the_end_even_if_that_is_lost_once(scheme):
    lab = Lab(scheme, idle_timeout=2)
    peer = await lab.connect()
    lab.loses = lambda: bool(lab.endings)
    await sleep(2.5)
    assert (lab.endings, peer.closure) == (["idle"], None)
    lab.loses = lambda: False
    peer.send()
    await sleep(0.5)
    assert peer.closure.error_code == codes(lab).no_error


@pytest.mark.parametrize("seed", range(5))
@in_virtual_time
async def test_answers_arrive_before_the_close_at_shutdown_under_loss(scheme, seed):
    lab = Lab(scheme)
    lab.delay, lab.answer = 2, bytes(5000)
    peer = await lab.connect()
    streams = [peer.send() for _ in range(10)]
    await sleep(0.1)
    chance = random.Random(seed)
    lab.loses = lambda: chance.random() < 0.2
    lab.listener.close()
    await lab.gate.shut_down(lab.loop.time() + 7)
    await sleep(1)
    assert [peer.answer(stream) for stream in streams] == [lab.answer] * 10
    assert (lab.outcomes, lab.endings, lab.closed) == ({"answered": 10}, ["shutdown"], True)


@in_virtual_time
async def test_the_close_outwaits_an_outage_longer_than_the_grace(scheme):
    lab = Lab(scheme)
    lab.delay = 1
    peer = await lab.connect()
    stream = peer.send()
    await sleep(0.1)
    lab.loses = lambda: lab.loop.time() < 4
    await lab.gate.shut_down(20)
    await sleep(1)
    assert peer.answer(stream) == ANSWER
    assert peer.closure.error_code == codes(lab).no_error


@in_virtual_time
async def test_a_query_that_crosses_the_stop_is_answered_and_a_later_one_is_rejected(scheme):
    lab = Lab(scheme)
    lab.delay = 2
    peer = await lab.connect()
    crossing = peer.send()
    stopping = lab.loop.create_task(lab.gate.shut_down(10))
    await sleep(1)
    late = peer.send()
    await stopping
    assert peer.answer(crossing) == ANSWER
    assert peer.resets == {late: codes(lab).rejected}
    assert lab.outcomes == {"answered": 1}


@in_virtual_time
async def test_a_long_connection_neither_runs_dry_nor_grows(scheme):
    lab = Lab(scheme, queries_per_session=50)
    peer = await lab.connect()
    streams = []
    for _ in range(20):
        streams += [peer.send() for _ in range(100)]
        await sleep(0.5)
    assert all(peer.answer(stream) == ANSWER for stream in streams)
    link = next(iter(lab.listener.connections.by_id.values()))
    assert len(link._engine._streams) <= 4
    assert (link._engine.resolving, link._responses.unacknowledged) == (set(), [])
    assert (lab.gate.buffered_bytes, lab.endings) == (0, [])


@in_virtual_time
async def test_cancelled_streams_keep_their_place_until_their_resolutions_end(scheme):
    lab = Lab(scheme, queries_per_session=4)
    lab.delay = 3
    peer = await lab.connect()
    for _ in range(4):
        peer.quic.stop_stream(peer.send(), codes(lab).cancelled)
    waiting = [peer.send() for _ in range(4)]
    await sleep(2.5)
    assert len(lab.asked) == 4
    assert lab.ledger.limits["queries_per_session"] == 1
    await sleep(4)
    assert [peer.answer(stream) for stream in waiting] == [ANSWER] * 4
    assert lab.outcomes == {"answered": 4, "stream_reset": 4}


@in_virtual_time
async def test_a_limit_lowered_by_a_reload_rejects_the_excess(scheme):
    lab = Lab(scheme)
    peer = await lab.connect()
    lab.gate.limits = lab.gate.limits.model_copy(update={"queries_per_session": 1})
    first, second = peer.send(), peer.send()
    await sleep(1)
    assert (peer.answer(first), peer.resets) == (ANSWER, {second: codes(lab).rejected})


@in_virtual_time
async def test_a_client_that_grants_no_credit_is_counted_and_closed(scheme):
    lab = Lab(scheme, write_timeout=2)
    lab.answer = bytes(40000)
    peer = await lab.connect(max_stream_data=1000)
    peer.quic._write_stream_limits = lambda **_: None
    peer.send()
    await sleep(1)
    assert lab.gate.buffered_bytes > 38000
    await sleep(2)
    assert (lab.outcomes, lab.gate.buffered_bytes) == ({"answered": 0, "unread": 1}, 0)


@in_virtual_time
async def test_a_slow_reader_gets_everything(scheme):
    lab = Lab(scheme, write_timeout=0.5, control_frames=10)
    lab.answer = bytes(40000)
    peer = await lab.connect(max_stream_data=32)
    stream = peer.send()
    await sleep(10)
    assert peer.answer(stream) == lab.answer


@in_virtual_time
async def test_the_largest_holder_goes_when_too_much_is_buffered(scheme):
    lab = Lab(scheme, buffered_bytes=50000)
    hoarder, modest = await lab.connect(), await lab.connect()
    for _ in range(3):
        hoarder.send(b"\xff\xff" + bytes(30000), end=False)
    stream = modest.send()
    await sleep(2)
    assert hoarder.closure.error_code == codes(lab).excessive_load
    assert (modest.answer(stream), lab.endings) == (ANSWER, ["evicted"])


@pytest.mark.parametrize("gap", [False, True])
@in_virtual_time
async def test_an_unfinished_query_ends_the_session_after_the_others_are_answered(scheme, gap):
    lab = Lab(scheme, message_timeout=1)
    lab.delay = 4
    peer = await lab.connect()
    whole, partial = peer.send(), peer.send(peer.request[:9], end=False)
    if gap:
        peer.quic._streams[partial].sender._pending.subtract(0, 1)
    await sleep(5)
    assert peer.answer(whole) == ANSWER
    assert (lab.outcomes, lab.endings) == ({"answered": 1}, ["message_timeout"])


@in_virtual_time
async def test_a_query_may_arrive_byte_by_byte(scheme):
    lab = Lab(scheme)
    peer = await lab.connect()
    for byte in peer.request:
        peer.send(bytes([byte]), end=False, stream=0)
        await sleep(LATENCY)
    assert lab.asked == []
    peer.send(b"", stream=0)
    await sleep(1)
    assert peer.answer(0) == ANSWER


@pytest.mark.parametrize(("pings", "outcomes"), [(70, {"answered": 1}), (300, {"answered": 0, "flood": 1})])
@in_virtual_time
async def test_a_ping_flood_ends_the_session_and_at_once_if_it_goes_on(scheme, pings, outcomes):
    lab = Lab(scheme, control_frames=50)
    lab.delay = 2
    peer = await lab.connect()
    peer.send()
    for number in range(pings):
        peer.quic.send_ping(number)
        peer.transmit()
        await sleep(0.002)
    await sleep(3)
    assert peer.closure.error_code == codes(lab).excessive_load
    assert (lab.outcomes, lab.endings, lab.ledger.limits["control_frames"]) == (outcomes, ["flood"], 1)


@in_virtual_time
async def test_rapid_reset_is_a_flood(scheme):
    lab = Lab(scheme, control_frames=50)
    peer = await lab.connect()
    for _ in range(200):
        peer.quic.reset_stream(peer.send(b"\0", end=False), codes(lab).cancelled)
    await sleep(2)
    assert (lab.asked, lab.endings) == ([], ["flood"])


@in_virtual_time
async def test_a_client_may_change_its_address_and_connection_id(scheme):
    lab = Lab(scheme)
    lab.delay = 1
    peer = await lab.connect()
    stream = peer.send()
    await sleep(0.1)
    lab.peers = {("127.0.0.2", 9): peer}
    peer.address = ("127.0.0.2", 9)
    peer.quic.change_connection_id()
    peer.soon()
    await sleep(2)
    assert peer.answer(stream) == ANSWER
    peer.quic.close()
    peer.soon()
    await sleep(1)
    assert lab.listener.connections.by_id == {}
