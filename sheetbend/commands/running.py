"""`sheetbend reload`, `lookup`, `explain`, `portal` and `console`, each of which is one call to the running server."""

import sys
from ipaddress import ip_address

from sheetbend.commands.command import Command, seconds
from sheetbend.control.control_socket import DEFAULTS_ASSUMED, NoServerError, call


def run_reload(command: Command) -> None:
    command.epilog = "It returns when the new configuration serves. If that is broken, the old one stays."
    args = command.parse()
    try:
        print("; ".join(["reloaded", *call(args.config, "reload")]))
    except NoServerError:
        from sheetbend.config.load import load  # slow to import

        load(args.config)  # the cause may be in the file, such as a misspelt state_dir
        raise


def run_lookup(command: Command) -> None:
    command.add_argument("name", metavar="NAME", help="the name; nothing is resolved")
    args = command.parse()
    found = call(args.config, "lookup", args.name)
    for question, (state, *records) in sorted(found.items()):
        print(f"; {question}: {state}", *records, sep="\n")
    if not found:
        print(f"; {args.name} is not in the cache")


def run_explain(command: Command) -> None:
    """Asks the running server. If none runs, it explains by the configuration alone, and sends nothing."""
    command.add_argument("name", metavar="NAME", help="a domain name, or an address for its reverse name")
    command.add_argument("type", metavar="TYPE", nargs="?", default="", help="the record type (default: A)")
    command.add_argument("--client", type=ip_address, metavar="ADDRESS", help="the address that asks")
    command.add_argument("--group", metavar="NAME", default="", help="the group that asks, as through its DoH path")
    args = command.parse(config="the server's configuration file")
    request = args.name, args.type, str(args.client or ""), args.group
    try:
        lines = call(args.config, "explain", *request)
    except NoServerError:
        import asyncio  # these take most of a second to import, and a running server needs none of them

        from sheetbend.config.load import load
        from sheetbend.node.explanation import ExplainRequest, explain_offline

        lines = asyncio.run(explain_offline(ExplainRequest(*request), load(args.config)))
        lines += [] if args.config else [f"note: {DEFAULTS_ASSUMED}"]
    print(*lines, sep="\n")


def run_portal(command: Command) -> None:
    command.add_argument(
        "seconds",
        metavar="SECONDS",
        nargs="?",
        default=300,
        type=lambda text: 0 if text.lower() == "off" else seconds(text),
        help="or a time such as 10m, or off (default: 300)",
    )
    args = command.parse()
    print(*call(args.config, "portal", str(args.seconds)), sep="\n")


def run_console(command: Command) -> None:
    """Prints the console's link to standard output, and advice to standard error."""
    command.epilog = "The link holds the token, so whoever has it can change the settings."
    link, *notes = call(command.parse().config, "console")
    print(link, flush=True)
    for note in notes:
        print(f"# {note}", file=sys.stderr)
