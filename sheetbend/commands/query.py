"""`sheetbend query`: one question, over any transport."""

import asyncio
import time
from ipaddress import ip_address
from pathlib import Path

import dns.exception
import dns.message
import dns.name
import dns.rdatatype
import dns.reversename
from dns.rdatatype import RdataType

from resolver.wire.records import AD, CD, RD, make_key
from resolver.wire.requests import write_query
from sheetbend.base.errors import UserError
from sheetbend.commands.command import Command, print_result, within
from sheetbend.commands.query_report import describe_reply, reply_lines
from sheetbend.config.fields import parse_name, parse_url
from sheetbend.doctor.asking import ask_server, trust_for
from transports.client.trust import expected_name

DEFAULT_SERVER = "udp://127.0.0.1:8053"


def run_query(command: Command) -> int:
    command.add_argument("name", metavar="NAME", help="a domain name, or an IP address to look up in reverse")
    command.add_argument("rdtype", metavar="TYPE", nargs="?", help="a record type (default: A, or PTR for an address)")
    source = command.add_mutually_exclusive_group()
    source.add_argument(
        "--server",
        metavar="URL",
        default=DEFAULT_SERVER,
        help="udp://, tcp://, tls://, https://, http://, quic:// or h3://, then host[:port] (default: %(default)s)",
    )
    source.add_argument("--trace", action="store_true", help="resolve from the root here, and show every step")
    command.add_argument("--ca-file", metavar="FILE", type=Path, help="trust these certificates, not the system's")
    command.add_argument("--dnssec", action="store_true", help="ask for signatures too (the DO bit)")
    command.add_argument("--cd", action="store_true", help="ask the server not to validate (the CD bit)")
    patience = "how long to wait (default: %(default)s)"
    command.add_argument("--timeout", metavar="SECONDS", type=within(float, 1e-6, 10**6), default=6, help=patience)
    command.add_argument("--json", action="store_true", help="print one JSON object")
    command.epilog = "The exit status is 0 if a reply came, whatever its response code."
    args = command.parse(config="the configuration that --trace follows")
    try:
        name, rdtype = _question(args.name, args.rdtype)
        server = parse_url(args.server)
        expected_name(server)
    except ValueError as error:
        raise UserError(str(error)) from None
    if args.trace:
        from sheetbend.commands.trace import run_trace

        return run_trace(name, rdtype, args.config, args.json)
    if args.config:
        raise UserError("--config goes with --trace; to ask a running server, give its listener as --server URL")
    trust = trust_for(server, args.ca_file)
    key = make_key(name.to_digestable(), rdtype)
    # Without DO, it takes AD to be told that an answer is validated (RFC 6840 §5.7).
    bits = RD | (CD if args.cd else 0) | (0 if args.dnssec else AD)
    query = write_query(key, bits, padded=server.encrypted, dnssec_ok=args.dnssec)
    began = time.monotonic()
    wire = asyncio.run(ask_server(server, trust, key, query, args.timeout))
    elapsed = time.monotonic() - began
    try:
        reply = dns.message.from_wire(wire, keyring=False, ignore_trailing=True)
    except dns.exception.DNSException as error:
        raise UserError(f"the reply from {server} is malformed: {error}") from None
    report = describe_reply(reply, server, elapsed, len(wire))
    print_result(args.json, report, reply_lines(report, reply))
    return 0


def _question(name: str, rdtype: str | None) -> tuple[dns.name.Name, RdataType]:
    """Reads the name and the type that the user typed. Raises ValueError with a message for them."""
    try:
        owner, usual = dns.reversename.from_address(str(ip_address(name))), "PTR"
    except (ValueError, dns.exception.DNSException):
        owner, usual = parse_name(name), "A"
    try:
        return owner, dns.rdatatype.from_text(rdtype or usual)
    except (ValueError, dns.exception.DNSException):
        raise ValueError(f"{rdtype!r} is not a record type, such as A, AAAA, MX, TXT or TYPE65") from None
