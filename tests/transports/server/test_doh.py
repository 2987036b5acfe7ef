"""RFC 8484, the same on every HTTP version."""

from base64 import b64encode, urlsafe_b64encode

import dns.message
import pytest

from tests.support.clients.base import MEDIA_TYPE, PATH
from tests.support.queries import ask_new, assert_answered, assert_serves, is_answer, new_name, query

pytestmark = pytest.mark.parametrize("kind", ["http1", "https1", "h2c", "h2", "h3"])

QUERY = b"\xfb\xff" + query("example.com.")[2:]
"""Its base64 has `+`, `/` and padding."""
ENCODED = urlsafe_b64encode(QUERY).rstrip(b"=")


def post(body, media_type=MEDIA_TYPE, path=PATH):
    headers = [(b"content-length", b"%d" % len(body))] + [(b"content-type", media_type)] * bool(media_type)
    return b"POST", path, headers, body


STATUSES = {
    "GET": (200, (b"GET", PATH + b"?dns=" + ENCODED)),
    "GET with other parameters": (200, (b"GET", PATH + b"?ct=x&dns=" + ENCODED + b"&random=1")),
    "GET with padding": (200, (b"GET", PATH + b"?dns=" + ENCODED + b"%3D")),
    "POST": (200, post(QUERY)),
    "a media type in other case, with a parameter": (200, post(QUERY, b"Application/DNS-Message; x=y")),
    "no parameter": (400, (b"GET", PATH)),
    "an empty parameter": (400, (b"GET", PATH + b"?dns=")),
    "the other base64 alphabet": (400, (b"GET", PATH + b"?dns=" + b64encode(QUERY).rstrip(b"="))),
    "no base64": (400, (b"GET", PATH + b"?dns=!!!!")),
    "an empty body": (400, post(b"")),
    "less than a header": (400, post(QUERY[:11])),
    "a response": (400, post(QUERY[:2] + b"\x80" + QUERY[3:])),
    "another path": (404, (b"GET", b"/other?dns=" + ENCODED)),
    "a longer path": (404, post(QUERY, path=PATH + b"/more")),
    "PUT": (405, (b"PUT", *post(QUERY)[1:])),
    "DELETE": (405, (b"DELETE", PATH)),
    "another media type": (415, post(QUERY, b"text/plain")),
    "a compressed body": (415, (b"POST", PATH, [*post(QUERY)[2], (b"content-encoding", b"gzip")], QUERY)),
    "no media type": (415, post(QUERY, None)),
}


def test_each_status_while_other_queries_go_on(rig, kind):
    rig.upstream.hold()
    connection = rig.connect(kind)
    asked = ask_new(connection, 3)
    tickets = {name: connection.request(*request) for name, (_, request) in STATUSES.items()}
    asked |= ask_new(connection, 3)
    rig.upstream.release()
    connection.wait_for(len(asked) + len(tickets))

    assert_answered(connection, asked)
    statuses = {name: int(connection.heads[ticket][b":status"]) for name, ticket in tickets.items()}
    assert statuses == {name: status for name, (status, _) in STATUSES.items()}
    assert connection.heads[tickets["PUT"]][b"allow"] == b"GET, POST"
    assert connection.answers[tickets["GET"]][:2] == QUERY[:2]
    assert rig.counters().accepted == len(connection.answers)


def test_a_body_that_is_too_large_gets_413(rig, kind):
    connection = rig.connect(kind)
    asked = ask_new(connection, 3)
    headers = [(b"content-type", MEDIA_TYPE), (b"content-length", b"65536")]
    whole = kind == "h3"  # which judges a request at its end; the others need only its head
    ticket = connection.request(b"POST", PATH, headers, bytes(65536 if whole else 20_000), finish=whole)
    connection.wait_for(4)
    assert connection.failures == {ticket: ("status", 413)}
    assert_answered(connection, asked)


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize("prefix", ["n", "nx"])
def test_response_headers(rig, kind, method, prefix):
    connection = rig.connect(kind)
    wire = connection.exchange(query(new_name(prefix)), method=method)
    answer, head = dns.message.from_wire(wire), connection.heads[0]
    assert head[b"content-type"] == MEDIA_TYPE
    assert int(head[b"content-length"]) == len(wire)
    assert 0 < int(head[b"cache-control"].removeprefix(b"max-age=")) <= (answer.answer or answer.authority)[0].ttl
    if kind in ("https1", "h2"):
        assert head[b"alt-svc"].startswith(b'h3=":%d"' % rig.server.ports["h3"])


def test_a_head_that_is_too_large_is_refused_and_answers_owed_arrive(rig, kind):
    rig.upstream.hold()
    connection = rig.connect(kind)
    asked = ask_new(connection, 3)
    rig.until(lambda: rig.counters().pending == 3)
    ticket = connection.request(b"GET", PATH + b"?dns=" + ENCODED, [(b"x-%d" % n, b"~" * 1000) for n in range(20)])
    rig.until(lambda: rig.counters().limits == {"http_header_bytes": 1})
    rig.upstream.release()
    assert_answered(connection, asked)
    connection.wait_for(4)
    assert ticket not in connection.answers
    assert_serves(rig.connect(kind))


def test_a_long_query_in_a_get(rig, kind):
    name = new_name()
    assert is_answer(rig.connect(kind).exchange(query(name, use_edns=0, pad=4000), method="GET"), name)
