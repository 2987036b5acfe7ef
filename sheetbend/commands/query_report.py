"""Formats the reply that `sheetbend query` got, as text or as JSON."""

from typing import Any

import dns.edns
import dns.flags
import dns.message
import dns.rcode
import dns.rdataclass
import dns.rdatatype
import dns.rrset

from transports.endpoint import Endpoint


def as_text(reply: dns.message.Message, server: Endpoint, elapsed: float, size: int) -> str:
    """Formats a reply in the layout of dig."""
    lines = [f";; status: {dns.rcode.to_text(reply.rcode())}, flags: {' '.join(_flags(reply))}"]
    if reply.edns >= 0:
        lines.append(f";; EDNS: version {reply.edns}, udp: {reply.payload}")
    for error in _errors(reply):
        text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in error["text"])
        lines.append(f";; EDE: {error['code']} ({error['name']})" + (f": {text}" if text else ""))
    lines += ["", ";; QUESTION SECTION:"]
    lines += [";{name}\tIN\t{type}".format(**_heading(question)) for question in reply.question]
    for title, section in _sections(reply).items():
        if section:
            lines += ["", f";; {title.upper()} SECTION:"]
            lines += ["{name}\t{ttl}\t{class}\t{type}\t{data}".format(**record) for record in section]
    return "\n".join([*lines, "", f";; {size} bytes from {server} in {elapsed * 1000:.1f} ms"])


def as_json(reply: dns.message.Message, server: Endpoint, elapsed: float, size: int) -> dict[str, Any]:
    return {
        "server": str(server),
        "rcode": dns.rcode.to_text(reply.rcode()),
        "flags": _flags(reply),
        "extended_errors": _errors(reply),
        "question": [_heading(question) for question in reply.question],
        **_sections(reply),
        "bytes": size,
        "milliseconds": round(elapsed * 1000, 1),
    }


def _flags(reply: dns.message.Message) -> list[str]:
    return f"{dns.flags.to_text(reply.flags)} {dns.flags.edns_to_text(reply.ednsflags)}".lower().split()


def _errors(reply: dns.message.Message) -> list[dict[str, Any]]:
    return [
        {"code": int(error.code), "name": _error_name(error.code), "text": error.text or ""}
        for error in reply.extended_errors()
    ]


def _error_name(code: dns.edns.EDECode) -> str:
    words = dns.edns.EDECode.to_text(code).split("_")
    return " ".join(word if word.startswith(("DNS", "DS", "RRSIG", "NSEC")) else word.title() for word in words)


def _heading(rrset: dns.rrset.RRset) -> dict[str, str]:
    return {
        "name": rrset.name.to_text(),
        "class": dns.rdataclass.to_text(rrset.rdclass),
        "type": dns.rdatatype.to_text(rrset.rdtype),
    }


def _sections(reply: dns.message.Message) -> dict[str, list[dict[str, Any]]]:
    sections = {"answer": reply.answer, "authority": reply.authority, "additional": reply.additional}
    return {
        title: [{**_heading(rrset), "ttl": rrset.ttl, "data": data.to_text()} for rrset in section for data in rrset]
        for title, section in sections.items()
    }
