"""Describes the reply that `sheetbend query` got, for JSON and as text."""

from collections.abc import Iterator
from typing import Any

import dns.edns
import dns.flags
import dns.message
import dns.rcode
import dns.rdataclass
import dns.rdatatype
import dns.rrset

from sheetbend.commands.command import printable
from transports.endpoint import Endpoint

SECTIONS = ("answer", "authority", "additional")


def describe_reply(reply: dns.message.Message, server: Endpoint, elapsed: float, size: int) -> dict[str, Any]:
    errors = reply.extended_errors()
    return {
        "server": str(server),
        "rcode": dns.rcode.to_text(reply.rcode()),
        "flags": f"{dns.flags.to_text(reply.flags)} {dns.flags.edns_to_text(reply.ednsflags)}".lower().split(),
        "extended_errors": [{"code": int(each.code), "name": _name(each), "text": each.text or ""} for each in errors],
        "question": [_heading(question) for question in reply.question],
        **{
            title: [_heading(rrset) | {"ttl": rrset.ttl, "data": data.to_text()} for rrset in rrsets for data in rrset]
            for title, rrsets in zip(SECTIONS, reply.sections[1:], strict=True)
        },
        "bytes": size,
        "milliseconds": round(elapsed * 1000, 1),
    }


def reply_lines(report: dict[str, Any], reply: dns.message.Message) -> Iterator[str]:
    """Yields the description in the layout of dig."""
    yield f";; status: {report['rcode']}, flags: {' '.join(report['flags'])}"
    if reply.edns >= 0:
        yield f";; EDNS: version {reply.edns}, udp: {reply.payload}"
    for error in report["extended_errors"]:
        yield printable(";; EDE: {code} ({name}): {text}".format(**error).removesuffix(": "))
    yield "\n;; QUESTION SECTION:"
    yield from (";{name}\tIN\t{type}".format(**question) for question in report["question"])
    for title in filter(report.get, SECTIONS):
        yield f"\n;; {title.upper()} SECTION:"
        yield from ("{name}\t{ttl}\t{class}\t{type}\t{data}".format(**record) for record in report[title])
    yield "\n;; {bytes} bytes from {server} in {milliseconds:.1f} ms".format(**report)


def _name(error: dns.edns.EDEOption) -> str:
    words = dns.edns.EDECode.to_text(error.code).split("_")
    return " ".join(word if word.startswith(("DNS", "DS", "RRSIG", "NSEC")) else word.title() for word in words)


def _heading(rrset: dns.rrset.RRset) -> dict[str, Any]:
    rdclass, rdtype = dns.rdataclass.to_text(rrset.rdclass), dns.rdatatype.to_text(rrset.rdtype)
    return {"name": rrset.name.to_text(), "class": rdclass, "type": rdtype}
