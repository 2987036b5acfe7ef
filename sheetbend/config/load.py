"""Builds a `Config` from the files, the environment and the flags, or says in one message what is wrong."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dns.name
from pydantic import ValidationError

from sheetbend.base.errors import ConfigError
from sheetbend.config import store_file
from sheetbend.config.advice import cause_of, main_fault, place_of
from sheetbend.config.document import Document, located
from sheetbend.config.keys import leaves
from sheetbend.config.overlay import with_settings
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import default_state_dir, is_stand_in
from sheetbend.config.tls import AcmeConfig, covers
from sheetbend.config.variables import apply_variables
from transports.endpoint import Endpoint

CONSOLE, CONSOLE_KEEP = Endpoint("http", "127.0.0.1", 8080), 86400
"""The address and the history's length that `--console` uses, unless the file sets them."""


def load(path: Path | None, **flags: Any) -> Config:
    """Returns the configuration that a server would run with: that of `load_file`, with the store's entries."""
    config = load_file(path, **flags)
    return with_settings(config, store_file.read(config.state_dir, path))


def load_served(path: Path | None, folder: Path, **flags: Any) -> Config:
    """As `load`, for a server that runs in this folder. A service may have that from systemd, and not from its file."""
    if is_stand_in(folder):
        return load(path, **flags)
    config = load_file(path, **flags).model_copy(update={"state_dir": folder})
    return with_settings(config, store_file.read(folder, path))


def load_file(
    path: Path | None,
    *,
    listen: Sequence[str] = (),
    forward: Sequence[str] = (),
    dnssec: bool = True,
    domains: Sequence[str] = (),
    console: bool = False,
) -> Config:
    """Returns the configuration without the settings store. The keywords are `serve`'s flags. Raises ConfigError."""
    document = Document(path)
    apply_variables(document, {name: value for name, value in os.environ.items() if name == "SHEETBEND_INCLUDE"})
    document.include()
    remarks = apply_variables(document, os.environ)
    document.values.setdefault("state_dir", default_state_dir(path))
    if domains:
        _certify(document.values, domains)
    config = parse(document)
    config._remarks = tuple(remarks)
    if domains and config.tls.acme and not config.tls.files:  # a further certificate may have the file's names
        config = _named_as(config, config.tls.acme.names)
    if listen:
        config = config.model_copy(update={"listen": _flag("listen", list(listen)).listen})
    if forward:
        root = next((each for each in config.forward if each.zone == dns.name.root), None)
        table = root.model_dump(include={"ca_file", "strategy", "dnssec"}) if root else {}
        table["bootstrap"] = [str(server) for server in root.bootstrap] if root else []
        flagged = _flag("forward", [table | {"upstreams": forward}]).forward
        config = config.model_copy(update={"forward": (*flagged, *(z for z in config.forward if z is not root))})
    if not dnssec:
        config = config.model_copy(update={"dnssec": config.dnssec.model_copy(update={"enabled": False})})
    if console:
        admin = config.admin.model_copy(update={"listen": config.admin.listen or CONSOLE})
        history = config.history.recording(CONSOLE_KEEP)
        config = config.model_copy(update={"admin": admin, "history": history})
    return config


def parse(document: Document, *, may_not_listen: bool = False) -> Config:
    """Validates a document against the schema. Raises ConfigError."""
    context = {"may_not_listen": may_not_listen, "folder": document.folder}
    try:
        config = Config.model_validate(document.values, context=context)
        faults = [f"{key}: must be a number, not true or false" for key in _truths_as_numbers(document, config)]
    except ValidationError as error:
        fault = main_fault(error)
        faults = [": ".join(filter(None, (place_of(fault), cause_of(fault))))]
    if faults:
        raise ConfigError(located(faults[0], document.path, document.origins))
    if any(origin.source != str(document.path or "") for origin in document.origins):
        config._origins = document.origins
    return config


def _truths_as_numbers(document: Document, config: Config) -> list[str]:
    """Returns the numeric keys that were given true or false. pydantic would read `serve_stale = true` as 1 s."""
    truths = {key for key, written in leaves(document.values) if isinstance(written, bool)}
    return [key for key, value in leaves(config) if key in truths and not isinstance(value, bool)]


def _certify(values: dict[str, Any], names: Sequence[str]) -> None:
    """Applies `--domain` by setting the names in `[tls.acme]`. The rest of that table stays."""
    try:
        AcmeConfig(names=tuple(names), agree_to_terms=True, dns_hook=Path())
    except ValidationError as error:
        raise ConfigError(f"--domain: {cause_of(error.errors()[0])}") from None
    if isinstance(tls := values.setdefault("tls", {}), dict) and isinstance(acme := tls.setdefault("acme", {}), dict):
        acme |= {"names": list(names), "agree_to_terms": True}
        for replaced in ("cert", "key", "names"):
            tls.pop(replaced, None)


def _named_as(config: Config, names: Sequence[str]) -> Config:
    """Makes clients and the console's link use a name of `--domain`, in place of one that its certificate lacks."""
    name, admin = config.local.server_name, config.admin
    local = config.local.model_copy(update={"server_name": name if name and covers(names, name) else None})
    if admin.hosts:
        hosts = dict.fromkeys((*(each for each in names if "*" not in each), *admin.hosts))
        admin = admin.model_copy(update={"hosts": tuple(hosts)})
    return config.model_copy(update={"local": local, "admin": admin})


def _flag(key: str, value: Any) -> Config:
    try:
        return Config.model_validate({key: value})
    except ValidationError as error:
        raise ConfigError(f"--{key}: {cause_of(error.errors()[0])}") from None
