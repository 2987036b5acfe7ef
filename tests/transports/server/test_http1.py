"""What is particular to HTTP/1.1."""

import pytest

from tests.support.queries import ask_new, assert_answered, assert_serves, is_answer, new_name, query

POST = b"POST /dns-query HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/dns-message\r\n"


def with_length(head, wire):
    return head + b"Content-Length: %d\r\n\r\n" % len(wire) + wire


FORMS = {
    "chunked": lambda wire: (
        POST
        + b"Transfer-Encoding: chunked\r\n\r\n5\r\n%s\r\n%x\r\n%s\r\n0\r\n\r\n" % (wire[:5], len(wire) - 5, wire[5:])
    ),
    "a whole URL": lambda wire: with_length(POST.replace(b"/dns-q", b"http://localhost/dns-q"), wire),
    "empty lines first": lambda wire: with_length(b"\r\n\r\n" + POST, wire),
    "an offer to upgrade": lambda wire: with_length(
        POST + b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n", wire
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_a_request(rig, form):
    connection, names = rig.connect("http1"), [new_name(), new_name()]
    assert_answered(connection, {connection.raw_request(FORMS[form](query(name))): name for name in names})
    assert_serves(connection)


def test_a_bad_target_fails_its_request_alone(rig):
    connection = rig.connect("http1")
    targets = [b"dns-query", b"ftp://h/dns-query", b"http:/dns-query", b"http://u@h/dns-query", b"/dns-query?#a"]
    tickets = [connection.request(b"POST", target) for target in targets]
    connect = connection.request(b"CONNECT", b"localhost:53")
    assert_serves(connection)
    assert connection.failures == dict.fromkeys(tickets, ("status", 400)) | {connect: ("status", 405)}


def test_pipelined_answers_keep_their_order(rig):
    connection, cached = rig.connect("http1"), new_name()
    connection.exchange(query(cached))
    rig.upstream.hold()
    asked = ask_new(connection, 1) | {connection.ask(query(cached)): cached}
    rig.until(lambda: rig.counters().cache_hits)
    assert len(connection.answers) == 1
    rig.upstream.release()
    assert_answered(connection, asked)


@pytest.mark.parametrize("head", [POST + b"Connection: close\r\n", POST.replace(b"1.1", b"1.0")], ids=["close", "1.0"])
def test_the_client_asks_for_the_end(rig, head):
    connection, name = rig.connect("https1"), new_name()
    connection.raw_request(with_length(head, query(name)))
    connection.wait_closed()
    assert is_answer(connection.answers[0], name)
    assert connection.heads[0][b"connection"] == b"close"
    assert connection.closed == "close_notify"


def test_100_continue(rig):
    connection, name = rig.connect("http1"), new_name()
    wire = query(name)
    ticket = connection.raw_request(with_length(POST + b"Expect: 100-continue\r\n", wire).removesuffix(wire))
    connection.until(lambda: connection.interim == [100])
    connection.write(wire)
    assert_answered(connection, {ticket: name})


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (b"GET /dns-query HTTP/1.1\r\n\r\n", 400),
        (POST + b"Content-Length: -1\r\n\r\n", 400),
        (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        (POST + b"Transfer-Encoding: chunked\r\nContent-Length: 4\r\n\r\n0\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n20000\r\n" + bytes(0x20000), 413),
        (POST + b"X: " + b"x" * 100_000, 431),
        (POST.replace(b"localhost", b"user@localhost") + b"\r\n", 400),
        (POST + b"Host: localhost\r\n\r\n", 400),
        (POST + b"X : y\r\n\r\n", 400),
        (POST + b"X: a\rb\r\n\r\n", 400),
        (POST.replace(b"1.1", b"1.0") + b"Transfer-Encoding: chunked\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n", 501),
        (POST.replace(b"1.1", b"2.0") + b"\r\n", 505),
    ],
    ids=[
        "no HTTP",
        "no host",
        "negative length",
        "two lengths",
        "bad chunk",
        "two framings",
        "long chunk",
        "long head",
        "bad host",
        "two hosts",
        "space before colon",
        "bare CR",
        "chunks in 1.0",
        "unknown coding",
        "version",
    ],
)
def test_a_broken_request_ends_the_session_after_the_answers_owed(rig, request_bytes, status):
    connection = rig.connect("http1")
    asked = ask_new(connection, 3)
    ticket = connection.raw_request(request_bytes)
    connection.wait_closed()
    assert_answered(connection, asked)
    assert connection.failures == {ticket: ("status", status)}
    assert connection.ended == "eof"
