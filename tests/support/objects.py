"""The resolver's questions and results, with dnspython's objects in place of wire bytes."""

from dataclasses import replace

import dns.name
import dns.rdatatype

from resolver.cache import packing
from resolver.result import Result
from resolver.wire.objects import from_objects, to_objects
from resolver.wire.records import make_key, split_key

__all__ = ["Question", "Result", "as_objects", "as_wire", "pack", "unpack"]


class Question(bytes):
    """A key that shows its name and type."""

    def __new__(cls, name, rdtype):
        self = super().__new__(cls, make_key(name.to_digestable(), rdtype))
        self.key, self.name, self.rdtype = bytes(self), name.canonicalize(), dns.rdatatype.RdataType.make(rdtype)
        return self

    @classmethod
    def from_key(cls, key):
        return cls(dns.name.from_wire(key, 0)[0], split_key(key)[1])


def _converted(result, convert):
    return replace(result, **{each: convert(getattr(result, each)) for each in ("answer", "authority", "additional")})


def as_wire(result):
    return _converted(result, from_objects)


def as_objects(result):
    return _converted(result, to_objects)


def pack(key, result, *ageing):
    return packing.pack(bytes(key), as_wire(result), *ageing)


def unpack(key, entry, now):
    return as_objects(packing.unpack(bytes(key), entry, now))
