"""`sheetbend stats`."""

import argparse
import os
import socket
from pathlib import Path

from sheetbend.config.document import state_dir_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE")
    parser.add_argument("--json", action="store_true")


def run(args: argparse.Namespace) -> int:
    os.chdir(state_dir_of(args.config))
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect("control.sock")
        print(sock.makefile().read())
    return 0
