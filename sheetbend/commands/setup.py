"""`sheetbend setup CLIENT`. The settings go to standard output, and what to do with them to standard error."""

import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from sheetbend.base.errors import ConfigError, UserError
from sheetbend.commands.command import Command
from sheetbend.config import store_file
from sheetbend.config.clients import ClientConfig
from sheetbend.config.load import load, load_served
from sheetbend.config.overlay import with_settings, without_settings
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import state_dir_of
from sheetbend.config.stored import Device, Stored
from sheetbend.control.control_socket import NoServerError, call
from sheetbend.control.devices.recipes import RECIPES
from sheetbend.control.devices.target import SetupTarget
from sheetbend.control.settings.edits import added, checked, edited, new_id
from sheetbend.control.settings.offline import edit_stopped
from sheetbend.control.tls.acme import NO_CERTIFICATE

OTHER_NAMES = {"resolved": "systemd-resolved", "chromium": "chrome"} | dict.fromkeys(
    ("ios", "iphone", "macos", "mobileconfig"), "apple"
)


def run_setup(command: Command) -> None:
    command.add_argument("client", type=_client, choices=RECIPES, metavar="CLIENT", help=", ".join(RECIPES))
    command.add_argument(
        "--domain", action="append", default=[], metavar="NAME", help="as given to `serve`, if that is not running"
    )
    command.add_argument("--name", help="serve the device from any address, as this one of [[clients]]; made if new")
    command.add_argument("--address", type=ip_address, help="the address at which the client reaches the server")
    command.add_argument("--group", metavar="NAME", help="put the client in this group")
    command.add_argument("--ca-file", type=Path, metavar="FILE", help="the private CA that issued the certificate")
    args = command.parse(config="the server's configuration file")
    config = load(args.config, domains=args.domain) if args.config else _running_config(args.domain)
    groups = [group.name for group in config.local.groups if config.is_open(group) or args.name is not None]
    if args.group is not None and args.group not in groups:
        raise UserError(f"no group {args.group!r} is open to this client; there are: {', '.join(groups) or 'none'}")
    client = None if args.name is None else _known(config, args.name, args.group) or new_client(args.name, args.group)
    address, ca_file = args.address and str(args.address), args.ca_file and args.ca_file.absolute()
    target = SetupTarget(config, address, None if client else args.group, ca_file, client)
    settings = RECIPES[args.client](target)  # first, so that a device that cannot be served is not added
    if client and client not in config.clients:
        client, notes = enrol(client, config, args.config)
        target = SetupTarget(config, address, None, ca_file, client)
        settings = RECIPES[args.client](target)
        target.notes += notes
    print(settings, end="", flush=True)
    for note in target.notes:
        print(f"# {note}", file=sys.stderr)


def _running_config(domains: list[str]) -> Config:
    """Returns the configuration of the server that runs, as far as it can tell us, or else the default one."""
    folder = state_dir_of(None)
    try:
        stats, file, flags = (call(None, each) for each in ("stats", "config_file", "flags"))
    except UserError:
        return load(None, domains=domains)
    path = Path(file) if file else None
    return load_served(path, folder, **flags | {"domains": domains or _domains(stats, path)})


def _domains(stats: dict[str, Any], path: Path | None) -> list[str]:
    """Returns the names that the running server was given with `--domain`. Raises UserError."""
    with suppress(ConfigError):  # the environment may hold the rest of [tls.acme]
        if (tls := load(path).tls).files or tls.acme:
            return []
    if "localhost" not in stats["certificate_names"]:
        return [name for name in stats["certificate_names"] if "*" not in name]
    if any(problem.startswith(NO_CERTIFICATE) for problem in stats["problems"]):
        raise UserError("the server has no certificate yet, and `sheetbend stats` says why; to go on, give --domain")
    return []


def _known(config: Config, name: str, group: str | None) -> ClientConfig | None:
    client = next((each for each in config.clients if each.name == name.strip()), None)
    if client and group not in (None, client.group):
        raise UserError(
            f"the client {client.name} exists already; change its group with `sheetbend settings`, or in the file"
        )
    if client and not (client.id or client.cert):
        if client in without_settings(config).clients:
            raise UserError(f"the file gives the client {client.name} no id; add one there, or leave out --name")
        return client.model_copy(update={"id": new_id()})  # so far it was known only at home
    return client


def new_client(name: str, group: str | None) -> ClientConfig:
    device = checked(Device, {"name": name, "id": new_id()})
    return ClientConfig(name=device.name, id=device.id, group=group)


def enrol(client: ClientConfig, config: Config, config_file: Path | None) -> tuple[ClientConfig, list[str]]:
    """Stores the client. Returns it, or the one of that name that another command has just stored, and notes."""
    try:
        return client, _store(client, config, config_file)
    except UserError:
        now = with_settings(config, store_file.read(config.state_dir, config_file))
        if other := next((each for each in now.clients if each.name == client.name and each.id), None):
            return other, []
        raise


def _store(client: ClientConfig, config: Config, config_file: Path | None) -> list[str]:
    """Adds the client to the settings store, or gives it its ID there. Returns notes for the user."""
    fields = {"name": client.name, "id": client.id, "group": client.group}
    is_new = all(each.name != client.name for each in config.clients)
    notes = [f"Stored the client {client.name}. Its settings hold a secret; `sheetbend settings remove` revokes it."]

    def edit(old: Stored) -> Stored:
        known = None if is_new else old.find("devices", client.name)
        return (edited(old, "devices", known, fields) if known else added(old, "devices", fields))[0]

    try:
        words = ("add", "devices") if is_new else ("edit", "devices", client.name)
        return notes + [f"Note: {note}." for note in call(config_file, *words, fields)["notes"]]
    except NoServerError:
        edit_stopped(config, edit, f"set up the device {client.name}", config_file)
    notes.append(f"No server is running with the state directory {config.state_dir}; it is served once one starts.")
    if not config_file:
        notes.append("If your server has another state_dir, run this again with its --config.")
    return notes


def _client(word: str) -> str:
    return OTHER_NAMES.get(word.lower(), word.lower())
