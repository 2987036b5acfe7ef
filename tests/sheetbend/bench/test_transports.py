"""Each client, with each of its endings, against the real server."""

import pytest
import pytest_asyncio
from aioquic.h3.connection import H3Connection
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection

from sheetbend.bench.audit import audit_resolutions
from sheetbend.bench.churn import ChurnDriver
from sheetbend.bench.load import LoadDriver
from sheetbend.bench.plan import ENDINGS, ClientEnding, Destination, LoadPlan
from sheetbend.bench.questions import LOOPBACK, cached_names, make_query
from sheetbend.bench.server import PROGRAM, free_endpoints, running_server, sheetbend_config
from sheetbend.bench.upstream import BuiltinUpstream

QUESTIONS = tuple(map(make_query, cached_names(10)))

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def served(tmp_path_factory):
    folder, endpoints = tmp_path_factory.mktemp("server"), free_endpoints(ENDINGS)
    async with BuiltinUpstream().serving() as upstream:
        (folder / "config").write_text(sheetbend_config(endpoints.values(), upstream.endpoint))
        async with running_server([*PROGRAM, "serve", "--config", "config"], folder, endpoints["tcp"]):
            ca_file = folder / "state/ca.pem"
            yield upstream, {scheme: Destination(at, LOOPBACK, ca_file, timeout=60) for scheme, at in endpoints.items()}


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr("sheetbend.bench.driver.GRACE", 60)


@pytest.mark.parametrize("scheme", [scheme for scheme in ENDINGS if scheme != "udp"])
async def test_each_ending_stays_for_the_right_answers(served, scheme):
    upstream, targets = served
    upstream.delay = 0.5
    endings = ENDINGS[scheme]
    plan = LoadPlan("churn", targets[scheme], QUESTIONS, len(endings) / 64, 8, 3, 64, endings, fresh=1)
    tally = await ChurnDriver(plan, 0).run()
    assert not tally.failed + tally.loss_causes
    stays_for = {ClientEnding.RESET: 2, ClientEnding.ABORT: 0}
    assert {ending: tally.answered[ending] for ending in endings} == {e: stays_for.get(e, 3) for e in endings}
    assert tally.answered.total() + tally.abandoned.total() == 3 * len(endings)
    resolutions = await audit_resolutions(tally, upstream, targets["tcp"])
    assert resolutions.started.total() >= tally.answered.total()
    assert not resolutions.lost


@pytest.mark.parametrize("scheme", ["tls", "https", "quic", "h3"])
@pytest.mark.parametrize("resume", [False, True])
async def test_handshakes_are_resumed_only_on_request(served, scheme, resume):
    upstream, targets = served
    upstream.delay = 0
    churn = ChurnDriver(LoadPlan("churn", targets[scheme], QUESTIONS, 3 / 64, 1, 1, 64, resume=resume), 0)
    await churn.prepare()
    tally = await churn.run()
    assert (tally.sessions.total(), tally.resumed) == (3, 3 * resume)


@pytest.mark.parametrize("scheme", ENDINGS)
async def test_load_keeps_its_sessions(served, scheme):
    upstream, targets = served
    upstream.delay = 0
    load = LoadDriver(LoadPlan("load", targets[scheme], QUESTIONS, 0.25, 2, 10, rate=1600), 0)
    await load.prepare()
    tally = await load.run()
    assert (tally.sessions.total(), tally.rcodes, tally.lost.total()) == (2, {0: 400}, 0)


async def test_aioquic_opens_the_control_stream_first():
    """The HTTP/3 client writes its GOAWAY there."""
    quic = QuicConnection(configuration=QuicConfiguration())
    first = quic.get_next_available_stream_id(is_unidirectional=True)
    assert H3Connection(quic)._local_control_stream_id == first
