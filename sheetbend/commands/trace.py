"""`sheetbend query NAME --trace`: prints each step of a resolution, and where the wait went."""

import asyncio
import logging
from collections.abc import Iterator
from pathlib import Path

import dns.name
from dns.rdatatype import RdataType

from resolver.wire.records import make_key
from sheetbend.commands.command import print_result, printable
from sheetbend.config.host_network import HostNetwork
from sheetbend.config.load import load
from sheetbend.node.trace import Line, run_traced
from sheetbend.node.waterfall import describe_steps, describe_wait
from sheetbend.observe.outcomes import NO_ROOT


def run_trace(name: dns.name.Name, rdtype: RdataType, config_path: Path | None, as_json: bool) -> int:
    """Resolves the name and prints the steps. Returns the exit status, which is 1 if a client would get SERVFAIL."""
    config = load(config_path)
    config = HostNetwork.read(config).applied_to(config)
    logging.basicConfig(format="%(message)s")
    report = asyncio.run(run_traced(config, make_key(name.to_digestable(), rdtype)))
    if any(error["text"].startswith("no server for . ") for error in report["extended_errors"]):
        logging.getLogger(__name__).warning(NO_ROOT)
    print_result(as_json, {"name": name.to_text(), "type": RdataType.to_text(rdtype), **report}, _lines(report))
    return int(report["rcode"] == "SERVFAIL")


def _lines(outcome: Line) -> Iterator[str]:
    yield from describe_steps(outcome)
    trust = "" if outcome["rcode"] == "SERVFAIL" else ", secure" if outcome["secure"] else ", not validated"
    yield f"\n;; status: {outcome['rcode']}{trust}"
    yield f";; wait: {describe_wait(outcome)}"
    for error in outcome["extended_errors"]:
        yield printable(";; EDE: {code} ({name}): {text}".format(**error))
    for record in outcome["answer"] + outcome["authority"]:
        if record["type"] != "RRSIG":
            yield "{name}\t{ttl}\tIN\t{type}\t{data}".format(**record)
