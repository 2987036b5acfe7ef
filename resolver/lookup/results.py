"""From a chain of steps to the result for the client."""

import dns.exception
import dns.rcode
from dns.edns import EDECode

from resolver.lookup.effort import RejectedError
from resolver.lookup.steps import Kind, Security, Step
from resolver.result import Result

RCODES = {Kind.NXDOMAIN: dns.rcode.NXDOMAIN, Kind.OVERFLOW: dns.rcode.YXDOMAIN}


def extend(result: Result, step: Step, now: int) -> None:
    """Raises RejectedError, and changes nothing, if one of the step's records is malformed."""
    age = max(0, now - step.origin.received)
    try:
        answer, authority = (
            [each for rrset in section for each in rrset.lasting(max(0, rrset.ttl - age)).to_dnspython()]
            for section in (step.answer, step.authority)
        )
    except dns.exception.DNSException:
        text = f"the reply for {step} has a malformed record"
        raise RejectedError(EDECode.INVALID_DATA, text) from None
    # Steps can share a DNAME or a proof.
    result.answer += [rrset for rrset in answer if rrset not in result.answer]
    result.authority += [rrset for rrset in authority if rrset not in result.authority]
    result.rcode = RCODES.get(step.kind, dns.rcode.NOERROR)
    result.secure &= step.security is Security.SECURE
    result.error = result.error or step.remark
    if step.signed_until is not None:
        result.expires = min(result.expires or step.signed_until, step.signed_until)
