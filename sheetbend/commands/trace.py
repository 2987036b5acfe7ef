"""`sheetbend query NAME --trace`: prints each step of a resolution, and where the wait went."""

import asyncio
import json
import logging
from pathlib import Path

import dns.name
import dns.rcode
import dns.rdatatype
from dns.rdatatype import RdataType

from resolver.wire.records import make_key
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
    if as_json:
        print(json.dumps({"name": name.to_text(), "type": RdataType.to_text(rdtype), **report}, indent=2))
    else:
        _print(report)
    return int(report["rcode"] == "SERVFAIL")


def _print(outcome: Line) -> None:
    print(*describe_steps(outcome), sep="\n")
    trust = "" if outcome["rcode"] == "SERVFAIL" else ", secure" if outcome["secure"] else ", not validated"
    print(f"\n;; status: {outcome['rcode']}{trust}")
    print(f";; wait: {describe_wait(outcome)}")
    for error in outcome["extended_errors"]:
        print(";; EDE: {code} ({name}): {text}".format(**error))
    for record in outcome["answer"] + outcome["authority"]:
        if record["type"] != "RRSIG":
            print("{name}\t{ttl}\tIN\t{type}\t{data}".format(**record))
