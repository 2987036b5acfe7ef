"""`sheetbend explain NAME`: asks the running server why it answers as it does. Without one, it sends nothing."""

import argparse
import asyncio
from ipaddress import ip_address
from pathlib import Path

from sheetbend.config.load import load
from sheetbend.control.control_socket import NoServerError, call
from sheetbend.node.explanation import ExplainRequest, explain_offline


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a domain name, or an address for its reverse name")
    parser.add_argument("type", metavar="TYPE", nargs="?", help="the record type (default: A)")
    parser.add_argument("--client", type=ip_address, metavar="ADDRESS", help="the address that asks")
    parser.add_argument("--group", metavar="NAME", help="the group that asks, as through its DoH path")
    parser.add_argument("--config", type=Path, metavar="FILE", help="the server's configuration file")


def run(args: argparse.Namespace) -> int:
    request = ExplainRequest(args.name, args.type or "", str(args.client or ""), args.group or "")
    try:
        lines = call(args.config, "explain", *request)
    except NoServerError:
        lines = asyncio.run(explain_offline(request, load(args.config)))
    print(*lines, sep="\n")
    return 0
