"""What this server says about itself: its encrypted listeners (RFC 9462), version and identifier (RFC 4892)."""

from collections.abc import Sequence
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import quote

import dns.name
import dns.rdata
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType

from resolver.stages.query import Answer
from resolver.stages.records import Record, fixed
from resolver.verdict import Kind, Verdict
from resolver.wire.names import from_text
from resolver.wire.records import Key, make_key
from resolver.wire.writer import ASKED

DISCOVERY_TTL = 300


class Service(NamedTuple):
    """One encrypted protocol on one port."""

    alpn: str
    port: int
    path: str
    addresses: tuple[str, ...]
    """Empty if it listens on every address, as then the client knows best which one reaches it."""


def discovery(name: dns.name.Name, services: Sequence[Service]) -> dict[Key, Answer]:
    """The answers by question: for a client that knows only our address (§4), and one that knows our name (§5)."""
    if not services:
        return {}
    bindings = [
        Record(ASKED, RdataType.SVCB, DISCOVERY_TTL, _binding(priority, name, service))
        for priority, service in enumerate(services, 1)
    ]
    addresses = dict.fromkeys(ip_address(address) for service in services for address in service.addresses)
    target = name.to_digestable()
    additional = [
        Record(target, RdataType.A if address.version == 4 else RdataType.AAAA, DISCOVERY_TTL, address.packed)
        for address in addresses
        if all(service.addresses for service in services)
    ]
    answer = Answer(fixed(bindings, additional=additional), Verdict(Kind.LOCAL, "discovery", "RFC 9462"))
    owners = (from_text("_dns.resolver.arpa."), from_text("_dns", target))
    return {make_key(owner, RdataType.SVCB): answer for owner in owners}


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
