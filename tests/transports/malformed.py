"""Heads of a POST that HTTP/2 and HTTP/3 alike call malformed, and odd ones that they do not."""

METHOD, SCHEME, AUTHORITY = (b":method", b"POST"), (b":scheme", b"https"), (b":authority", b"localhost")
PATH, TYPE = (b":path", b"/dns-query"), (b"content-type", b"application/dns-message")
POST = [METHOD, SCHEME, AUTHORITY, PATH, TYPE]

_BAD_FIELDS = [
    *((name, b"x") for name in (b"Upper", b"a b", b"a:b", b"a\x7f", b"\xe9", b":status", b":protocol")),
    *((name, b"close") for name in (b"connection", b"keep-alive", b"proxy-connection", b"upgrade")),
    *((b"x", value) for value in (b"a\0b", b"a\rb", b"a\nb", b" a", b"a\t")),
    (b"transfer-encoding", b"chunked"),
    (b"te", b"gzip"),
    (b"host", b"other.example"),
    *((b"content-length", value) for value in (b"13", b"1000", b"ten", b"-1")),
]

MALFORMED = {
    **{repr(field): [*POST, field] for field in _BAD_FIELDS},
    **{f"no {field[0]}": [each for each in POST if each != field] for field in (METHOD, SCHEME, PATH)},
    **{f"two {field[0]}": [field, *POST] for field in (METHOD, SCHEME, AUTHORITY, PATH)},
    **{
        repr(field): [field, *(each for each in POST if each[0] != field[0])]
        for field in [
            *((b":path", value) for value in (b"", b"dns-query", b"*", b"/dns-query?a b", b"/dns-query#a")),
            *((b":authority", value) for value in (b"user@localhost", b"localhost/a")),
            (b":scheme", b""),
            (b":method", b"PO ST"),
            (b":method", b"CONNECT"),
            (b":status", b"200"),
        ]
    },
    "a late pseudo-header": [METHOD, SCHEME, AUTHORITY, TYPE, PATH],
    "two lengths": [*POST, (b"content-length", b"1"), (b"content-length", b"29")],
}

SOUND = {
    "another order": [PATH, AUTHORITY, SCHEME, METHOD, TYPE],
    "host alone": [METHOD, SCHEME, PATH, TYPE, (b"host", b"[::1]:443")],
    "host too": [*POST, (b"host", b"LocalHost:443")],
    "te": [*POST, (b"te", b"Trailers")],
    "odd values": [*POST, (b"x", b""), (b"x", b"a \t\xe9")],
}

BAD_TRAILERS = [[PATH], [(b"Upper", b"x")], [(b"connection", b"close")]]
