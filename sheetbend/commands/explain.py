"""`sheetbend explain NAME`: asks the running server why it answers as it does. Without one, it sends nothing."""

import argparse
from ipaddress import ip_address
from pathlib import Path

from sheetbend.control.control_socket import NoServerError, call


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a domain name, or an address for its reverse name")
    parser.add_argument("type", metavar="TYPE", nargs="?", help="the record type (default: A)")
    parser.add_argument("--client", type=ip_address, metavar="ADDRESS", help="the address that asks")
    parser.add_argument("--group", metavar="NAME", help="the group that asks, as through its DoH path")
    parser.add_argument("--config", type=Path, metavar="FILE", help="the server's configuration file")


def run(args: argparse.Namespace) -> int:
    request = args.name, args.type or "", str(args.client or ""), args.group or ""
    try:
        lines = call(args.config, "explain", *request)
    except NoServerError:
        import asyncio  # these take most of a second to import, and a running server needs none of them

        from sheetbend.config.load import load
        from sheetbend.node.explanation import ExplainRequest, explain_offline

        lines = asyncio.run(explain_offline(ExplainRequest(*request), load(args.config)))
    print(*lines, sep="\n")
    return 0
