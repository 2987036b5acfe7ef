"""`sheetbend serve`."""

import gc
import signal
import sys

from sheetbend.commands.command import Command


def run_serve(command: Command) -> None:
    command.epilog = "Flags override the file. SIGHUP reloads. SIGTERM or Ctrl-C delivers what is owed, then exits."
    for flag, metavar, purpose in (
        ("--listen", "URL", "serve here, as in tls://0.0.0.0:853"),
        ("--forward", "URL", "ask this resolver and not the root servers, as in tls://192.0.2.53#dns.example.net"),
        ("--domain", "NAME", "serve ports 853 and 443 with a certificate from Let's Encrypt, whose terms you accept"),
    ):
        command.add_argument(flag, action="append", default=[], metavar=metavar, help=f"{purpose}; repeatable")
    command.add_argument("--no-dnssec", action="store_true", help="validate nothing")
    console = "serve the console, keep a day of history, and print the link to it"
    command.add_argument("--console", action="store_true", help=console)
    args = command.parse(config="a TOML file; without one, loopback only")
    # The imports take a moment. A signal during them must find nothing owed, or wait until it can reload.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    gc.disable()  # imports leave next to no garbage, and searching for it takes a sixth of their time
    from sheetbend.daemon.start import serve

    gc.freeze()
    gc.enable()
    path = args.config and args.config.absolute()
    flags = {"listen": args.listen, "forward": args.forward, "dnssec": not args.no_dnssec, "domains": args.domain}
    serve(path, flags | {"console": args.console})
