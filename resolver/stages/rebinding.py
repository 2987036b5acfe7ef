"""Rebinding protection: keeps a public name from leading a browser into the client's own network."""

from collections.abc import Iterable
from ipaddress import IPv6Network

from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.cache.packing import unpack
from resolver.stages.addresses import destinations, is_private
from resolver.stages.query import Answer, Question
from resolver.stages.records import fixed, placeholder_soa
from resolver.stages.rewriting import altered, kept
from resolver.verdict import Kind
from resolver.wire.names import Name
from resolver.wire.records import ExtendedError
from resolver.wire.writer import ASKED

_REMOVED = ExtendedError(EDECode.BLOCKED, "private addresses were removed (rebinding protection)")


class Rebinding:
    def __init__(self, exceptions: Iterable[Name], nat64_prefix: IPv6Network, ttl: int) -> None:
        self._exceptions = set(exceptions)
        self._nat64_prefix = nat64_prefix
        self._nodata = fixed(authority=[placeholder_soa(ASKED, ttl)], error=_REMOVED)

    def clean(self, question: Question, answer: Answer, now: int) -> Answer:
        """Removes private addresses. Only the name asked is excepted, since anyone can make a CNAME to another."""
        if not self._exceptions.isdisjoint(question.names):
            return answer
        if not any(self._leads_inside(*record) for record in answer.entry.plain.data(all_sections=True)):
            return answer
        verdict = answer.verdict._replace(stage="rebinding", source="local.rebinding_protection")
        result = unpack(question.key, answer.entry, now)
        result.answer, result.authority, result.additional = (
            kept(section, self._leads_inside) for section in (result.answer, result.authority, result.additional)
        )
        if all(rrset.rdtype in (RdataType.CNAME, RdataType.DNAME) for rrset in result.answer):
            return Answer(self._nodata, verdict._replace(kind=Kind.BLOCKED))
        result.error = _REMOVED
        return Answer(altered(question.key, result), verdict)

    def _leads_inside(self, rdtype: int, data: bytes) -> bool:
        addresses = destinations(rdtype, data, self._nat64_prefix)
        return addresses is None or any(map(is_private, addresses))  # a client might find anything in a broken record
