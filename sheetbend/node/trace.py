"""`sheetbend query NAME --trace`: resolves in this process, and shows each referral and each link of trust."""

import asyncio
import json
import logging
import secrets
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dns.name
import dns.rcode
import dns.rdatatype
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.result import ResolutionError, Result
from resolver.rrcache.effort import Event, Subscribers
from resolver.wire import names
from resolver.wire.objects import to_objects
from resolver.wire.records import ExtendedError, Key, RRset, make_key, split_key
from sheetbend.base.errors import UserError
from sheetbend.config.host_network import Attachment
from sheetbend.config.load import load
from sheetbend.config.schema import Config
from sheetbend.node.wiring.resolution import build_resolver
from sheetbend.node.wiring.upstreams import build_forwarders
from sheetbend.observe.outcomes import NO_ROOT

SECONDS = 15
"""Longer than a server allows, since the cache is empty and a person is watching."""

Line = dict[str, Any]


def run_trace(name: dns.name.Name, rdtype: RdataType, config_path: Path | None, as_json: bool) -> int:
    """The exit status is 1 if a client would get SERVFAIL."""
    config = load(config_path)
    config = Attachment.read(config).applied_to(config)
    logging.basicConfig(format="%(message)s")
    steps: list[Line] = []
    result = asyncio.run(
        _resolve(config, make_key(name.to_digestable(), rdtype), steps.append if as_json else _print_step)
    )
    outcome = _outcome(result)
    if result.error and result.error.text.startswith("no server for . "):
        logging.getLogger(__name__).warning(NO_ROOT)
    if as_json:
        print(
            json.dumps({"name": name.to_text(), "type": RdataType.to_text(rdtype), "steps": steps, **outcome}, indent=2)
        )
    else:
        _print_outcome(outcome)
    return int(result.rcode == dns.rcode.SERVFAIL)


async def run_traced(config: Config, key: Key) -> Line:
    """The steps and the outcome, as `--json` has them. Raises UserError."""
    steps: list[Line] = []
    return {"steps": steps, **_outcome(await _resolve(config, key, steps.append))}


async def _resolve(config: Config, key: Key, show: Callable[[Line], None]) -> Result:
    rdtype = RdataType.make(split_key(key)[1])
    if dns.rdatatype.is_metatype(rdtype) and rdtype != RdataType.ANY:
        raise UserError(f"{RdataType.to_text(rdtype)} is not a type that a resolver looks up")
    forwarders = build_forwarders(config, secrets.token_bytes(32))
    resolver = build_resolver(config, forwarders, Counter(), keep_state=False)
    loop = asyncio.get_running_loop()
    began = loop.time()

    def trace(event: Event) -> None:
        elapsed = round((loop.time() - began) * 1000, 1)
        show({**event._asdict(), "name": names.to_text(event.name), "milliseconds": elapsed})

    subscribers = Subscribers()
    subscribers.trace = trace
    try:
        return await resolver.resolve(key, False, began + SECONDS, subscribers)
    except ResolutionError as error:
        return Result(dns.rcode.SERVFAIL, error=error.error)
    finally:
        forwarders.close()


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


def _print_step(step: Line) -> None:
    print("{milliseconds:7.0f} ms  {0}{kind:<9} {name}  {text}".format("    " * step["depth"], **step), flush=True)


def _print_outcome(outcome: Line) -> None:
    trust = "" if outcome["rcode"] == "SERVFAIL" else ", secure" if outcome["secure"] else ", not validated"
    print(f"\n;; status: {outcome['rcode']}{trust}")
    for error in outcome["extended_errors"]:
        print(";; EDE: {code} ({name}): {text}".format(**error))
    for record in outcome["answer"] + outcome["authority"]:
        if record["type"] != "RRSIG":
            print("{name}\t{ttl}\tIN\t{type}\t{data}".format(**record))
