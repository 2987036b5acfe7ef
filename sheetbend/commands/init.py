"""`sheetbend init`: writes one of the configurations in conf/, fitted to this machine."""

import argparse
import os
import re
import shlex
import sys
import tomllib
from collections.abc import Iterable
from ipaddress import IPv4Address
from pathlib import Path

import sheetbend
from sheetbend.base.errors import ConfigError, UserError
from sheetbend.base.files import replacing
from sheetbend.commands.command import Command
from sheetbend.config.document import Document
from sheetbend.config.fields import parse_exact_name
from sheetbend.config.host_network import FAR_AWAY, RESOLVED_STUBS, name_servers, source_address
from sheetbend.config.load import parse
from sheetbend.config.state_dir import SERVICE_FOLDER
from sheetbend.control.sockets import Sockets

KINDS = {
    "laptop": "this machine alone",
    "home": "a home network, with a blocklist, the history, and a console for its other machines",
    "public": "encrypted DNS for anyone on the Internet",
}
UNITS = Path("/etc/systemd/system")
CONFIG_HELP = f"the file to write (default: sheetbend.toml; with --systemd, in {SERVICE_FOLDER})"
HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
"""The folders that ProtectHome and PrivateTmp hide from the service."""

# The placeholders in the templates, which `init` replaces.
SAMPLE_ADDRESS, SAMPLE_DOMAIN, SAMPLE_FILE = "192.168.1.2", "dns.example.net", "/etc/sheetbend/sheetbend.toml"


def run_init(command: Command) -> None:
    add = command.add_argument
    add("kind", type=str.lower, choices=KINDS, help="; ".join(f"{kind}: {use}" for kind, use in KINDS.items()))
    add("--systemd", type=Path, nargs="?", const=UNITS, metavar="FOLDER", help=f"also write the units, to {UNITS}")
    add("--address", type=IPv4Address, help="home: this machine's address (default: that of its default route)")
    add("--domain", metavar="NAME", help="public: get a certificate for it from Let's Encrypt, agreeing to its terms")
    add("--force", action="store_true", help="replace files that exist")
    args = command.parse(config=CONFIG_HELP)
    for flag, kind in ("address", "home"), ("domain", "public"):
        if getattr(args, flag) is not None and args.kind != kind:
            raise ConfigError(f"--{flag} is for `init {kind}`")
    path = config_path(args)
    files = with_units(path, _configuration(args), args.systemd)
    refuse_existing(files, args.force)
    write_files(files)
    if args.kind == "public" and args.domain is None:
        print("No client will trust its own certificate: give --domain, or name one in the file.")
    print_how_to_start(path, args.systemd, needs_root=args.kind != "laptop", has_console=args.kind == "home")


def config_path(args: argparse.Namespace) -> Path:
    """Returns the file to write, by `--config` and `--systemd`."""
    folder: Path = SERVICE_FOLDER if args.systemd == UNITS else args.systemd or Path()
    path: Path = args.config or folder / "sheetbend.toml"
    is_folder = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises where we may not look)
    return path / "sheetbend.toml" if is_folder else path


def with_units(path: Path, configuration: str, units: Path | None) -> dict[Path, str]:
    """Returns the text of each file to write."""
    files = {path: configuration}
    if units:
        files[units / "sheetbend.service"] = _service(path.absolute())
        files[units / "sheetbend.socket"] = _socket(configuration)
    return files


def _template(name: str) -> str:
    """Reads a file from conf/, which a wheel has inside the package and a checkout beside it."""
    package = Path(sheetbend.__file__).parent
    return ((package if (package / "conf").is_dir() else package.parent) / "conf" / name).read_text("utf-8")


def _configuration(args: argparse.Namespace) -> str:
    text = _template(f"{args.kind}.toml")
    if args.kind == "laptop" and args.systemd:  # the C library asks no other port
        text = text.replace('"127.0.0.1:8053"', '"127.0.0.1:53"')
    if args.kind == "home":
        if not (address := args.address or source_address(FAR_AWAY[0])):
            print(f"This machine has no IPv4 route, so replace {SAMPLE_ADDRESS} in the file.", file=sys.stderr)
        if set(name_servers("/etc/resolv.conf")) & set(RESOLVED_STUBS):
            text = text.replace('["0.0.0.0",', f'["127.0.0.1", "{SAMPLE_ADDRESS}",')
        text = text.replace(SAMPLE_ADDRESS, str(address or SAMPLE_ADDRESS))
    if args.domain is not None:
        try:
            domain = parse_exact_name(args.domain).to_text(omit_final_dot=True)
            text = re.sub(r"(?m)^# (?=\[tls.acme]|names =|agree_to)", "", text).replace(SAMPLE_DOMAIN, domain)
            parse(Document(None, tomllib.loads(text)))
        except (ValueError, ConfigError) as error:
            raise ConfigError(f"--domain: {error}") from None
    return text


def _service(path: Path) -> str:
    def quoted(word: object) -> str:
        """Quotes a word for a command line, as systemd.service(5) reads it."""
        text = str(word).replace("%", "%%").replace("$", "$$")
        escaped = re.sub(r'["\\\n]', lambda match: f"\\x{ord(match[0]):02x}", text)
        return text if re.fullmatch(r"[\w./-]+", text) else f'"{escaped}"'

    unit = _template("sheetbend.service").replace(SAMPLE_FILE, quoted(path))
    return unit.replace("/usr/bin/env sheetbend", f"{quoted(sys.executable)} -m sheetbend")


def _socket(configuration: str) -> str:
    listeners = Sockets(1).listeners_for(parse(Document(None, tomllib.loads(configuration))))
    lines = "".join(f"Listen{'Datagram' if each.over_udp else 'Stream'}={each.authority}\n" for each in listeners)
    return re.sub(r"(?m)(^Listen.*\n)+", lambda _: lines, _template("sheetbend.socket"))


def refuse_existing(paths: Iterable[Path], force: bool) -> None:
    if not force and (present := [path for path in paths if os.path.lexists(path)]):
        raise UserError(f"{present[0]} exists already; --force replaces it")


def write_files(files: dict[Path, str]) -> None:
    mask = os.umask(0o022)  # the service's user must be able to read them
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            is_device = path.exists() and not path.is_file()  # such as /dev/stdout
            target = path.resolve() if path.is_symlink() else path
            with path.open("wb") if is_device else replacing(target, 0o644) as file:
                file.write(text.encode("utf-8", "surrogateescape"))
            print(f"Wrote {path}")
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
    finally:
        os.umask(mask)


def print_how_to_start(path: Path, units: Path | None, *, needs_root: bool, has_console: bool) -> None:
    if units:
        for place in map(Path.resolve, (Path(sheetbend.__file__).parent, Path(sys.executable), path)):
            if any(map(place.is_relative_to, HIDDEN)):
                print(f"The service cannot see {place}. Install under /opt, with the system's Python, and use /etc.")
        print("Start it, as root:\n  useradd --system sheetbend\n  systemctl enable --now sheetbend")
    else:
        root = " (its ports need root, or --systemd)" * needs_root
        print(f"Start it{root}:\n  sheetbend serve --config {shlex.quote(str(path))}")
    if has_console:
        print("Then get the link to its console:\n  sheetbend console")
