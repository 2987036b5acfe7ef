"""Domain names. The resolver has one form of a name: as on the wire, uncompressed and in lower case.

A name's ancestors are its suffixes, so among them the longer in bytes is the deeper.
"""

import re
from collections.abc import Container, Sequence

import dns.exception
import dns.name

Name = bytes

Lineage = list[Name]
"""A name and then each of its ancestors, up to the root."""

ROOT = b"\0"
WILDCARD = b"\x01*"
"""The label that begins a wildcard."""
LONGEST = 255

_HOST_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}+\.)*+(?![0-9]+$)[a-z0-9_-]{1,63}")
_LENGTHS = [chr(length) for length in range(64)]
_LENGTH_BYTES = [length.encode() for length in _LENGTHS]


def parent(name: Name) -> Name:
    """The root is its own parent."""
    return name[name[0] + 1 :] or ROOT


def lineage(name: Name) -> Lineage:
    names = [name]
    while length := name[0]:
        name = name[length + 1 :]
        names.append(name)
    return names


def depth(name: Name) -> int:
    """The number of labels, not counting the root."""
    at = count = 0
    while name[at]:
        at, count = at + name[at] + 1, count + 1
    return count


def descent(zone: Name, name: Name) -> list[Name]:
    """The names from `zone` down to `name`, both included. Empty if the name is not within the zone."""
    if not within(name, zone):
        return []
    names = [name]
    while len(name) > len(zone):
        name = name[name[0] + 1 :]
        names.append(name)
    names.reverse()
    return names


def labels(name: Name) -> tuple[bytes, ...]:
    """From the root down. These tuples sort in DNSSEC's canonical order (RFC 4034 §6.1)."""
    return tuple([each[1 : each[0] + 1] for each in lineage(name)[-2::-1]])


def within(name: Name, zone: Name) -> bool:
    """Whether the name is the zone's apex or below it."""
    at, start = 0, len(name) - len(zone)
    while at < start:
        at += name[at] + 1
    return at == start and name.endswith(zone)


def below(name: Name, zone: Name) -> bool:
    return len(name) > len(zone) and within(name, zone)


def closest(name: Name, zones: Container[Name]) -> Name | None:
    """The longest of `zones` that `name` is within."""
    while name not in zones:
        if not name[0]:
            return None
        name = name[name[0] + 1 :]
    return name


def substitute(name: Name, owner: Name, target: Name) -> Name | None:
    """The name with its ancestor `owner` replaced, as by a DNAME. None if that is too long (RFC 6672 §2.2)."""
    result = name[: -len(owner)] + target
    return result if len(result) <= LONGEST else None


def end_of(data: bytes, at: int) -> int:
    """Where the uncompressed name that starts at `at` ends."""
    while length := data[at]:
        at += 1 + length
    return at + 1


def read(data: bytes, at: int = 0) -> Name:
    """The well-formed, uncompressed name at that place in a record's data."""
    return data[at : end_of(data, at)].lower()


def from_text(text: str, origin: Name = ROOT) -> Name:
    """Any name in zone-file form. Raises DNSException."""
    return dns.name.from_text(text, to_dnspython(origin), dns.name.IDNA_2008_Practical).to_digestable()


def host_name(text: str) -> Name | None:
    """Reads a plausible host name, several times quicker than `from_text`. None for a pattern or an address."""
    if not text.isascii():
        try:
            text = dns.name.from_unicode(text, idna_codec=dns.name.IDNA_2008_Practical).to_text()
        except (dns.exception.DNSException, UnicodeError):
            return None
    text = text.lower().removesuffix(".")
    if len(text) > 253 or not _HOST_NAME.fullmatch(text):
        return None
    return "".join([_LENGTHS[len(label)] + label for label in text.split(".")]).encode() + ROOT


def from_texts(texts: Sequence[str]) -> list[Name]:
    """Reads valid ASCII names without the last dot. The loops run in C, which a million names need."""
    parts = "..".join(texts).lower().encode().split(b".")
    pieces = [b""] * (2 * len(parts))
    pieces[::2], pieces[1::2] = list(map(_LENGTH_BYTES.__getitem__, map(len, parts))), parts
    return (b"".join(pieces) + ROOT).replace(ROOT, ROOT + b"\xff").split(b"\xff")[:-1]


def dotted(names: Lineage) -> bytes:
    """The first of the names as a host name is written, but with no last dot and no escapes."""
    return b".".join([name[1 : name[0] + 1] for name in names[:-1]])


def to_dnspython(name: Name) -> dns.name.Name:
    return dns.name.Name((*reversed(labels(name)), b""))


def to_text(name: Name) -> str:
    return to_dnspython(name).to_text()
