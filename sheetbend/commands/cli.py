"""The command line."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from sheetbend.base.descriptors import fill_standard_streams
from sheetbend.base.errors import UserError, without_passwords
from sheetbend.base.version import VERSION
from sheetbend.compiled import FORM

SUMMARY = "A DNS-over-TLS, -HTTPS and -QUIC resolver that never loses a query"
BLOCKING = {
    "block": "block a name in the running server, by a rule of your own",
    "allow": "let a name through, whatever the lists say",
    "undo": "remove one of your own rules",
    "rules": "list your own rules",
    "services": "list the video, game and social services that can be blocked by name",
    "pause": "stop blocking for a while",
    "resume": "end a pause of blocking",
    "refresh": "download the lists now, and read the files of names again",
}
COMMANDS = {
    "init": "write a configuration for a laptop, a home or the public, and the systemd units",
    "import": "take over the settings of Pi-hole or AdGuard Home",
    "serve": "run the resolver in the foreground",
    "check": "check a configuration file, and bind nothing",
    "query": "ask a server one question, or trace a resolution from the root",
    "stats": "show the counters of the running server",
    "console": "print the link that signs you in to the running server's console",
    "history": "show past queries, newest first",
    "reload": "make the running server read its configuration again",
    "flush": "remove a name, or everything, from the running server's cache",
    "lookup": "show what the running server has cached for a name",
    "explain": "say which stage would answer a name, and why",
    **BLOCKING,
    "settings": "show, change or undo the running server's devices, groups, lists, names and upstreams",
    "portal": "use the network's own resolver for a few minutes, to reach its login page",
    "doctor": "try what the configuration needs of this machine and network",
    "setup": "print the settings that point a client at this server",
    "backup": "save the settings, keys, lists and history in one file, also while the server runs",
    "restore": "put a backup back, while the server is stopped",
    "bench": "benchmark session churn or steady load",
    "demo": "show the same session without the boundary and with it",
}
MODULES = dict.fromkeys(BLOCKING, "blocking") | {"import": "import_"}
"""Of the commands whose modules have other names."""


def main(argv: Sequence[str] | None = None) -> int:
    fill_standard_streams()
    try:
        args = _parse(list(sys.argv[1:] if argv is None else argv))
        status: int = args.run(args)
        print(end="", flush=True)  # does nothing if there is no standard output
    except UserError as error:
        print(f"sheetbend: {error}", file=sys.stderr)
        return error.status
    except BrokenPipeError:  # the reader of our output has left, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
        return 141
    except KeyboardInterrupt:
        return 130
    return status


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(without_passwords(message))


def _parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="sheetbend", description=SUMMARY)
    parser.add_argument("--version", action="version", version=f"sheetbend {VERSION} ({FORM})")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if words[:1] == [name]:  # importing only the chosen command keeps the start quick
            module = import_module(f"sheetbend.commands.{MODULES.get(name, name)}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(words)
