"""`sheetbend init`: writes one of the configurations in conf/, fitted to this machine."""

import argparse
import os
import re
import shlex
import sys
import tomllib
from ipaddress import IPv4Address
from pathlib import Path

import sheetbend
from sheetbend.base.errors import ConfigError, UserError
from sheetbend.base.files import replacing
from sheetbend.config.document import Document
from sheetbend.config.fields import parse_exact_name
from sheetbend.config.host_network import FAR_AWAY, RESOLVED_STUBS, name_servers, source_address
from sheetbend.config.load import parse
from sheetbend.config.state_dir import SERVICE_FOLDER
from sheetbend.control.sockets import Sockets

KINDS = {
    "laptop": "this machine alone",
    "home": "a home network, with a blocklist",
    "public": "encrypted DNS for anyone on the Internet",
}
UNITS = Path("/etc/systemd/system")
HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
"""From the service, by ProtectHome and PrivateTmp."""

# What the templates have in the place of each.
SAMPLE_ADDRESS, SAMPLE_DOMAIN, SAMPLE_FILE = "192.168.1.2", "dns.example.net", "/etc/sheetbend/sheetbend.toml"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("kind", type=str.lower, choices=KINDS, help="; ".join(f"{kind}: {use}" for kind, use in KINDS.items()))
    add("--config", type=Path, metavar="FILE", help=f"default: sheetbend.toml; with --systemd, in {SERVICE_FOLDER}")
    add("--systemd", type=Path, nargs="?", const=UNITS, metavar="FOLDER", help=f"also write the units, to {UNITS}")
    add("--address", type=IPv4Address, help="home: this machine's address (default: that of its default route)")
    add("--domain", metavar="NAME", help="public: get a certificate for it from Let's Encrypt, agreeing to its terms")
    add("--force", action="store_true", help="replace files that exist")


def run(args: argparse.Namespace) -> int:
    for flag, kind in ("address", "home"), ("domain", "public"):
        if getattr(args, flag) is not None and args.kind != kind:
            raise ConfigError(f"--{flag} is for `init {kind}`")
    path = args.config or (SERVICE_FOLDER if args.systemd == UNITS else args.systemd or Path()) / "sheetbend.toml"
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where we may not look)
        path /= "sheetbend.toml"
    files = {path: _configuration(args)}
    if args.systemd:
        files[args.systemd / "sheetbend.service"] = _service(path.absolute())
        files[args.systemd / "sheetbend.socket"] = _socket(files[path])
    _write(files, args.force)
    print(*_next_steps(args, path), sep="\n")
    return 0


def _template(name: str) -> str:
    """A wheel has conf/ inside the package, and a checkout beside it."""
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
        """As systemd.service(5) reads a command line."""
        text = str(word).replace("%", "%%").replace("$", "$$")
        escaped = re.sub(r'["\\\n]', lambda match: f"\\x{ord(match[0]):02x}", text)
        return text if re.fullmatch(r"[\w./-]+", text) else f'"{escaped}"'

    unit = _template("sheetbend.service").replace(SAMPLE_FILE, quoted(path))
    return unit.replace("/usr/bin/env sheetbend", f"{quoted(sys.executable)} -m sheetbend")


def _socket(configuration: str) -> str:
    listeners = Sockets(1).listeners_for(parse(Document(None, tomllib.loads(configuration))))
    lines = "".join(f"Listen{'Datagram' if each.over_udp else 'Stream'}={each.authority}\n" for each in listeners)
    return re.sub(r"(?m)(^Listen.*\n)+", lambda _: lines, _template("sheetbend.socket"))


def _write(files: dict[Path, str], force: bool) -> None:
    if not force and (present := [path for path in files if os.path.lexists(path)]):
        raise UserError(f"{present[0]} exists already; --force replaces it")
    mask = os.umask(0o022)  # the service's user must be able to read them
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            is_device = path.exists() and not path.is_file()  # such as /dev/stdout
            with (
                path.open("wb")
                if is_device
                else replacing(path.resolve() if path.is_symlink() else path, 0o644) as file
            ):
                file.write(text.encode("utf-8", "surrogateescape"))
            print(f"Wrote {path}")
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
    finally:
        os.umask(mask)


def _next_steps(args: argparse.Namespace, path: Path) -> list[str]:
    lines = []
    if args.kind == "public" and args.domain is None:
        lines.append("No client will trust its own certificate: give --domain, or name one in the file.")
    if not args.systemd:
        root = " (its ports need root, or --systemd)" * (args.kind != "laptop")
        return [*lines, f"Start it{root}:", f"  sheetbend serve --config {shlex.quote(str(path))}"]
    needed = (Path(sheetbend.__file__).parent, Path(sys.executable), path)
    for place in (place.resolve() for place in needed):
        if any(map(place.is_relative_to, HIDDEN)):
            lines.append(f"The service cannot see {place}. Install under /opt, with the system's Python, and use /etc.")
    return [*lines, "Start it, as root:", "  useradd --system sheetbend", "  systemctl enable --now sheetbend"]
