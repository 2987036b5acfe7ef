"""Names in wire form and lower case, which is how every table here is keyed."""

import re
from collections.abc import Sequence

import dns.exception
import dns.name

ROOT = b"\0"
WILDCARD = b"\x01*"

Lineage = list[bytes]
"""A name and then each of its ancestors, down to the root."""

_HOST_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}+\.)*+(?![0-9]+$)[a-z0-9_-]{1,63}")
_LENGTHS = [chr(length) for length in range(64)]
_LENGTH_BYTES = [length.encode() for length in _LENGTHS]


def lineage(name: bytes) -> Lineage:
    names = [name]
    while length := name[0]:
        name = name[length + 1 :]
        names.append(name)
    return names


def wire(text: str, origin: dns.name.Name = dns.name.root) -> bytes:
    """Any name in zone-file form. Raises DNSException."""
    return dns.name.from_text(text, origin, dns.name.IDNA_2008_Practical).to_digestable()


def host_name(text: str) -> bytes | None:
    """None unless it is a plausible host name: no pattern, no address. Several times quicker than `wire`."""
    if not text.isascii():
        try:
            text = dns.name.from_unicode(text, idna_codec=dns.name.IDNA_2008_Practical).to_text()
        except (dns.exception.DNSException, UnicodeError):
            return None
    text = text.lower().removesuffix(".")
    if len(text) > 253 or not _HOST_NAME.fullmatch(text):
        return None
    return "".join([_LENGTHS[len(label)] + label for label in text.split(".")]).encode() + ROOT


def wire_all(texts: Sequence[str]) -> list[bytes]:
    """For valid ASCII names without the last dot. The loops run in C, which a million names need."""
    labels = "..".join(texts).lower().encode().split(b".")
    pieces = [b""] * (2 * len(labels))
    pieces[::2], pieces[1::2] = map(_LENGTH_BYTES.__getitem__, map(len, labels)), labels
    return (b"".join(pieces) + ROOT).replace(ROOT, ROOT + b"\xff").split(b"\xff")[:-1]


def to_name(name: bytes) -> dns.name.Name:
    return dns.name.from_wire(name, 0)[0]
