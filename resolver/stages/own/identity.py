"""What this server says about itself: its encrypted listeners (RFC 9462), version and identifier (RFC 4892)."""

from collections.abc import Sequence
from dataclasses import replace
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import quote

import dns.name
import dns.rdata
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry
from resolver.cache.packing import unpack
from resolver.stages.addresses import ADDRESS_TYPES
from resolver.stages.query import Answer, Question
from resolver.stages.records import Record, fixed
from resolver.stages.rewriting import altered
from resolver.verdict import Kind, Verdict
from resolver.wire.names import from_text
from resolver.wire.records import Key, make_key, split_key
from resolver.wire.writer import ASKED

DISCOVERY_TTL = 300
DISCOVERED = Verdict(Kind.LOCAL, "discovery", "RFC 9462")


class Service(NamedTuple):
    """One encrypted protocol on one port."""

    alpn: str
    port: int
    path: str
    addresses: tuple[str, ...]
    """Empty if it listens on every address, as then the client knows best which one reaches it."""


def discovery(name: dns.name.Name, services: Sequence[Service], certified: Sequence[str]) -> dict[Key, Answer]:
    """Returns the answers for a client that knows only our address (§4), and for one that knows our name (§5).

    They come with the listeners' addresses, or for a listener on every address with those `certified` as ours.
    """
    if not services:
        return {}
    bindings = [
        Record(ASKED, RdataType.SVCB, DISCOVERY_TTL, _binding(priority, name, service))
        for priority, service in enumerate(services, 1)
    ]
    addresses = dict.fromkeys(ip_address(address) for service in services for address in service.addresses or certified)
    target = name.to_digestable()
    additional = [
        Record(target, RdataType.A if address.version == 4 else RdataType.AAAA, DISCOVERY_TTL, address.packed)
        for address in addresses
        if certified or all(service.addresses for service in services)
    ]
    answer = Answer(fixed(bindings, additional=additional), DISCOVERED)
    owners = (from_text("_dns.resolver.arpa."), from_text("_dns", target))
    return {make_key(owner, RdataType.SVCB): answer for owner in owners}


def lacks_addresses(answer: Answer) -> bool:
    """Whether it is an answer of `discovery` that has no addresses yet."""
    return answer.verdict is DISCOVERED and len(answer.entry.plain.offsets) == answer.entry.plain.answers


def with_addresses(question: Question, answer: Answer, found: Sequence[tuple[Key, Entry]], now: int) -> Answer:
    """Adds the addresses that were found for the server's name, which saves the client a round trip (§4)."""
    result = unpack(question.key, answer.entry, now)
    rrsets = [rrset for key, entry in found for rrset in unpack(key, entry, now, signed=False).answer]
    target = split_key(found[0][0])[0]
    result.additional = [replace(rrset, name=target) for rrset in rrsets if rrset.rdtype in ADDRESS_TYPES]
    return Answer(altered(question.key, result), answer.verdict)


def _binding(priority: int, name: dns.name.Name, service: Service) -> bytes:
    params = [f"alpn={service.alpn}", f"port={service.port}"]
    if ipv4 := [address for address in service.addresses if ":" not in address]:
        params.append(f"ipv4hint={','.join(ipv4)}")
    if ipv6 := [address.partition("%")[0] for address in service.addresses if ":" in address]:
        params.append(f"ipv6hint={','.join(ipv6)}")
    if service.path:  # a URI template (RFC 9461 §5)
        params.append(f"dohpath={quote(service.path, safe='/%')}{{?dns}}")
    return dns.rdata.from_text(RdataClass.IN, RdataType.SVCB, f"{priority} {name} {' '.join(params)}").to_wire() or b""


def chaos(version: str, identifier: str) -> dict[Key, Answer]:
    """The answers by question, of class CH. An empty text leaves its questions to be refused."""
    texts = {
        "version.bind.": version,
        "version.server.": version,
        "id.server.": identifier,
        "hostname.bind.": identifier,
    }
    answers = {}
    for name, text in texts.items():
        if data := text.encode():
            entry = fixed([Record(ASKED, RdataType.TXT, 0, bytes([len(data)]) + data)], rdclass=RdataClass.CH)
            answers[make_key(from_text(name), RdataType.TXT, RdataClass.CH)] = Answer(
                entry, Verdict(Kind.LOCAL, "identity")
            )
    return answers
