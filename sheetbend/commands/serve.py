"""`sheetbend serve`."""

import argparse
import gc
import signal
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Flags override the file. SIGHUP reloads. SIGTERM or Ctrl-C delivers what is owed, then exits."
    parser.add_argument("--config", type=Path, metavar="FILE", help="a TOML file; without one, loopback only")
    parser.add_argument(
        "--listen", action="append", default=[], metavar="URL", help="serve here, as in tls://0.0.0.0:853; repeatable"
    )
    parser.add_argument(
        "--forward",
        action="append",
        default=[],
        metavar="URL",
        help="ask this resolver and not the root servers, as in tls://192.0.2.53#dns.example.net; repeatable",
    )
    parser.add_argument(
        "--domain",
        action="append",
        default=[],
        metavar="NAME",
        help="serve on ports 853 and 443 with a certificate from Let's Encrypt, whose terms you accept; repeatable",
    )
    parser.add_argument("--no-dnssec", action="store_true", help="validate nothing")
    parser.add_argument(
        "--console", action="store_true", help="serve the console, keep a day of history, and print the link to it"
    )


def run(args: argparse.Namespace) -> int:
    # The imports take a moment. A signal during them must find nothing owed, or wait until it can reload.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _exit)
    gc.disable()  # imports leave next to no garbage, and searching for it takes a sixth of their time
    from sheetbend.config.load import load_file
    from sheetbend.daemon.start import serve

    gc.freeze()
    gc.enable()
    path = args.config and args.config.absolute()
    flags = {"listen": args.listen, "forward": args.forward, "dnssec": not args.no_dnssec, "domains": args.domain}
    serve(path, lambda: load_file(path, console=args.console, **flags), show_token=args.console)
    return 0


def _exit(*_: object) -> None:
    raise SystemExit(0)
