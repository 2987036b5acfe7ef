"""What the broken name servers of the page-wait benchmark do."""

import dns.flags
import dns.message
import dns.rcode
from dns.rdatatype import RdataType

from benchmarks.pages.world import Fault

_OPT_BYTES = 11


def spoil(fault: Fault, reply: bytes) -> bytes | None:
    """Returns what a server with this fault sends in place of the true reply, or None if it sends nothing."""
    if not fault:
        return reply
    message = dns.message.from_wire(reply)
    if fault == "no OPT":  # it counts the record and leaves it out
        return reply[:-_OPT_BYTES] if message.edns == 0 and not message.options else reply
    if fault == "addresses only":  # a load balancer that ignores other types and empty non-terminals
        return reply if message.answer and message.question[0].rdtype in (RdataType.A, RdataType.AAAA) else None
    if fault == "silent":
        return None
    message.answer, message.authority, message.additional = [], [], []
    message.flags &= ~dns.flags.AA
    message.set_rcode({"lame": dns.rcode.REFUSED, "failing": dns.rcode.SERVFAIL, "empty": dns.rcode.NOERROR}[fault])
    return message.to_wire()
