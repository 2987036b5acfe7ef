"""A shortcut through the resolve stage for the commonest miss: a forwarded address question that is not validated."""

from resolver.cache.packing import HEADER, received_ttl
from resolver.lookup.lookup import Lookup
from resolver.result import CLASS_IN, Addresses, Question, Result

ADDRESS_BYTES = {b"\x00\x01" + CLASS_IN: 4, b"\x00\x1c" + CLASS_IN: 16}
"""By type and class: A and AAAA."""
MOST_ADDRESSES = 64

_OWN_NAME = b"\xc0\x0c"
"""A pointer to the question's name."""


class Relay:
    """Gives the same answers as its lookup, which reads every reply that is not plain."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup

    async def resolve(self, question: Question, checking_disabled: bool, deadline: float) -> Result | Addresses:
        reply = None
        key = question.key
        if key[-4:] in ADDRESS_BYTES and (forwarder := self._lookup.trusted_forwarder(key, checking_disabled)):
            reply = await forwarder.ask(question, checking_disabled, deadline)
            if addresses := plain_addresses(key, reply[0]):
                return addresses
        return await self._lookup.resolve(question, checking_disabled, deadline, first_reply=reply)


def plain_addresses(key: bytes, reply: bytes) -> Addresses | None:
    """None unless the answer section is just the addresses asked for. The other sections would be dropped anyway."""
    _, flags, _, count, _, _ = HEADER.unpack_from(reply)
    size = ADDRESS_BYTES[key[-4:]]
    start, step = HEADER.size + len(key), 12 + size
    head = reply[start : start + 12]
    end = start + count * step
    if flags & 0xF or not 0 < count <= MOST_ADDRESSES or end > len(reply):
        return None
    if head[:6] != _OWN_NAME + key[-4:] or int.from_bytes(head[10:]) != size:
        return None
    packed = [reply[at + 12 : at + step] for at in range(start, end, step) if reply.startswith(head, at)]
    if len(set(packed)) != count:
        return None
    return Addresses(received_ttl(int.from_bytes(head[6:10])), packed)
