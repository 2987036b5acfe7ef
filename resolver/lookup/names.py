"""Domain names as tuples of lower-case labels, from the root down: www.example. is (b"example", b"www").

A lookup compares and hashes names hundreds of times, which tuples do at the speed of C. A slice is an ancestor, and
the order of tuples is DNSSEC's canonical order (RFC 4034 §6.1).
"""

from collections.abc import Container

import dns.name

Name = tuple[bytes, ...]

ROOT: Name = ()
LONGEST = 255
"""Bytes, on the wire."""


def within(name: Name, zone: Name) -> bool:
    return name[: len(zone)] == zone


def below(name: Name, zone: Name) -> bool:
    return len(name) > len(zone) and name[: len(zone)] == zone


def closest(name: Name, zones: Container[Name]) -> Name | None:
    """The longest of `zones` that `name` is within."""
    for length in range(len(name), -1, -1):
        if name[:length] in zones:
            return name[:length]
    return None


def common_ancestor(one: Name, other: Name) -> Name:
    length = min(len(one), len(other))
    return one[: next((at for at in range(length) if one[at] != other[at]), length)]


def wildcard(parent: Name) -> Name:
    return (*parent, b"*")


def from_wire(wire: bytes, at: int = 0) -> Name:
    """Reads a well-formed name without compression."""
    labels = []
    while length := wire[at]:
        labels.append(wire[at + 1 : at + 1 + length].lower())
        at += 1 + length
    return tuple(reversed(labels))


def end_of(wire: bytes, at: int) -> int:
    """Where the uncompressed name that starts at `at` ends."""
    while length := wire[at]:
        at += 1 + length
    return at + 1


def to_wire(name: Name) -> bytes:
    return b"".join([len(label).to_bytes() + label for label in reversed(name)]) + b"\0"


def from_dnspython(name: dns.name.Name) -> Name:
    return tuple([label.lower() for label in reversed(name.labels) if label])


def to_dnspython(name: Name) -> dns.name.Name:
    return dns.name.Name((*reversed(name), b""))


def to_text(name: Name) -> str:
    return to_dnspython(name).to_text()
