"""Resolves one question with an empty cache, and records each step, for `query --trace` and the console."""

import asyncio
import secrets
from collections import Counter
from typing import Any

import dns.name
import dns.rcode
import dns.rdatatype
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.result import ResolutionError, Result
from resolver.rrcache.effort import Subscribers
from resolver.wire.objects import to_objects
from resolver.wire.records import ExtendedError, Key, RRset, split_key
from sheetbend.base.errors import UserError
from sheetbend.config.schema import Config
from sheetbend.node.waterfall import Waterfall
from sheetbend.node.wiring.resolution import build_resolver
from sheetbend.node.wiring.upstreams import build_forwarders

SECONDS = 15
"""The resolution's deadline, which is the same as a server's default."""

Line = dict[str, Any]


async def run_traced(config: Config, key: Key) -> Line:
    """Returns the steps, the wait and the outcome, as `--json` has them. Raises UserError."""
    rdtype = RdataType.make(split_key(key)[1])
    if dns.rdatatype.is_metatype(rdtype) and rdtype != RdataType.ANY:
        raise UserError(f"{RdataType.to_text(rdtype)} is not a type that a resolver looks up")
    forwarders = build_forwarders(config, secrets.token_bytes(32))
    resolver = build_resolver(config, forwarders, Counter(), keep_state=False)
    subscribers, waterfall = Subscribers(), Waterfall()
    subscribers.trace = waterfall.add
    try:
        result = await resolver.resolve(key, False, asyncio.get_running_loop().time() + SECONDS, subscribers)
    except ResolutionError as error:
        result = Result(dns.rcode.SERVFAIL, error=error.error)
    finally:
        forwarders.close()
    return waterfall.finish() | _outcome(result)


def _outcome(result: Result) -> Line:
    return {
        "rcode": dns.rcode.Rcode.to_text(result.rcode),
        "secure": result.secure,
        "extended_errors": [_error(result.error)] if result.error else [],
        "answer": _records(result.answer),
        "authority": _records(result.authority),
    }


def _error(error: ExtendedError) -> Line:
    return {"code": int(error.code), "name": EDECode.to_text(error.code), "text": error.text}


def _records(section: list[RRset]) -> list[Line]:
    return [
        {"name": str(rrset.name), "ttl": rrset.ttl, "type": RdataType.to_text(rrset.rdtype), "data": rdata.to_text()}
        for rrset in to_objects(section)
        for rdata in rrset
    ]
