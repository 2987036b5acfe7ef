"""The command line."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from sheetbend.base.descriptors import fill_standard_streams
from sheetbend.base.errors import UserError
from sheetbend.base.version import VERSION
from sheetbend.commands.command import Command
from sheetbend.compiled import FORM

SUMMARY = "A DNS-over-TLS, -HTTPS and -QUIC resolver that never loses a query"
BLOCKING = {
    "block": "block a name in the running server, by a rule of your own",
    "allow": "let a name through, whatever the lists say",
    "undo": "remove one of your own rules",
    "rules": "list your own rules",
    "services": "list the video, game, social and chat services that can be blocked by name",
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
MODULES = dict.fromkeys(("reload", "lookup", "explain", "portal", "console"), "running")
MODULES |= dict.fromkeys(BLOCKING, "blocking") | {"import": "import_"}
"""The module of each command that has none of its own name. The command `x` is the function `run_x` there."""


def main(argv: Sequence[str] | None = None) -> int:
    fill_standard_streams()
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        print(end="", flush=True)  # does nothing if there is no standard output
    except UserError as error:
        print(f"sheetbend: {error}", file=sys.stderr)
        return error.status
    except BrokenPipeError:  # the reader of our output has left, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
        return 141
    except KeyboardInterrupt:
        return 130
    return status or 0


def _run(words: Sequence[str]) -> int | None:
    """Imports and runs the chosen command alone, which keeps the start quick. Returns its exit status, if any."""
    parser = Command(prog="sheetbend", description=SUMMARY)
    parser.add_argument("--version", action="version", version=f"sheetbend {VERSION} ({FORM})")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="name", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    command = commands.choices[name := parser.parse_args(words[:1]).name]
    command.words = words[1:]
    status: int | None = getattr(import_module(f"sheetbend.commands.{MODULES.get(name, name)}"), f"run_{name}")(command)
    return status
