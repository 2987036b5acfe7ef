"""What makes an HTTP/2 or HTTP/3 message malformed (RFC 9113 §8.2 and §8.3, RFC 9114 §4.2 and §4.3)."""

import re
from functools import lru_cache

Headers = list[tuple[bytes, bytes]]

_OF_A_REQUEST = frozenset({b":method", b":scheme", b":authority", b":path"})
_OF_A_RESPONSE = frozenset({b":status"})
_OF_A_CONNECTION = frozenset({b"connection", b"keep-alive", b"proxy-connection", b"transfer-encoding", b"upgrade"})
_TOKEN = re.compile(rb"[\w!#$%&'*+.^`|~-]+")
_SCHEME = re.compile(rb"[A-Za-z][A-Za-z0-9+.-]*")
_AUTHORITY = re.compile(rb"(?:\[[\w:.%~-]+\]|[\w.~%!$&'()*+,;=:-]*)(?::\d*)?")
"""No user (RFC 9110 §4.2.4). Some DNS clients write an IPv6 address without brackets."""
_PATH = re.compile(rb"/[^\0- \x7f#]*")
_BAD_VALUE = re.compile(rb"[\0\r]|\n[ \t]|[ \t]\n")
"""For values that stand between line feeds."""


class Malformed(Exception):
    """A message breaks the rules for header fields. It fails only its own stream."""


def check_request(headers: Headers) -> dict[bytes, bytes]:
    """Checks a request's header fields, and returns the last value of each. Raises Malformed."""
    fields = _checked(headers, _OF_A_REQUEST)
    method, scheme, path = fields.get(b":method", b""), fields.get(b":scheme"), fields.get(b":path")
    if method == b"CONNECT":
        sound = scheme is None and path is None and b":authority" in fields
    else:
        sound = bool(path and (_PATH.fullmatch(path) or (method, path) == (b"OPTIONS", b"*")))
    if not sound or not _sound_origin(method, scheme, fields.get(b":authority"), fields.get(b"host")):
        raise Malformed
    return fields


def check_response(headers: Headers) -> None:
    status = _checked(headers, _OF_A_RESPONSE).get(b":status", b"")
    if len(status) != 3 or not status.isdigit():
        raise Malformed


def check_trailers(headers: Headers) -> None:
    _checked(headers, frozenset())


def is_authority(value: bytes) -> bool:
    return bool(_AUTHORITY.fullmatch(value))


def _checked(headers: Headers, pseudo: frozenset[bytes]) -> dict[bytes, bytes]:
    if not headers:
        return {}
    names, values = zip(*headers, strict=True)
    lines = b"\n%b\n" % b"\n".join(values)
    if not _sound_names(names, pseudo) or lines.count(b"\n") != len(values) + 1 or _BAD_VALUE.search(lines):
        raise Malformed
    fields = dict(headers)
    if b"te" in fields and any(name == b"te" and value.lower() != b"trailers" for name, value in headers):
        raise Malformed
    if len(fields) < len(headers) and any(
        name in (b"content-length", b"host") and value != fields[name] for name, value in headers
    ):
        raise Malformed
    return fields


@lru_cache(maxsize=64)
def _sound_names(names: tuple[bytes, ...], pseudo: frozenset[bytes]) -> bool:
    """Returns whether all field names are allowed, and each pseudo-header comes at most once and before the others."""
    count = len(pseudo.intersection(names))
    return all(
        _TOKEN.fullmatch(name) and name == name.lower() and name not in _OF_A_CONNECTION for name in names[count:]
    )


@lru_cache(maxsize=64)
def _sound_origin(method: bytes, scheme: bytes | None, authority: bytes | None, host: bytes | None) -> bool:
    default_port = b":80" if scheme == b"http" else b":443"
    hosts = {each.lower().removesuffix(default_port) for each in (authority, host) if each is not None}
    sound_scheme = method == b"CONNECT" or _SCHEME.fullmatch(scheme or b"")
    return bool(_TOKEN.fullmatch(method) and sound_scheme) and len(hosts) <= 1 and all(map(is_authority, hosts))
