"""Divides what was taken over between a configuration file, the files beside it, and the settings store."""

import json
import socket
import time
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sheetbend.config.document import Document
from sheetbend.config.host_network import FAR_AWAY, source_address
from sheetbend.config.load import parse
from sheetbend.config.overlay import LIST_KEYS, with_settings
from sheetbend.config.schema import Config
from sheetbend.config.stored import CONFIGURING, EVERYONE, MOST, Group, OwnRule, Stored
from sheetbend.importing.takeover import DEFAULT, DEFAULT_GROUP, FileList, Lines, Takeover
from sheetbend.policy.local import build_local
from transports.endpoint import Endpoint, is_loopback

CONSOLE_PORTS = range(8080, 8100)
ROOM_FOR_RULES = MOST["rules"] // 2
"""The most imported rules that go into the store. The other half stays free for the user."""


class Placed(NamedTuple):
    text: str
    """The text of the configuration file."""
    config: Config
    files: dict[Path, Lines]
    stored: Stored


def place(taken: Takeover, file: Path, state_dir: str) -> Placed:
    """Decides what goes into each file and into the store, but writes nothing. Raises ConfigError."""
    default = _default_group(taken)
    rules = _rules(taken, default)
    keys = _service_keys(taken, state_dir)
    files, groups = {}, {}
    for number, each in enumerate(taken.files, 1):
        files[path := file.with_name(f"{file.stem}-{each.kind}-{number}.txt")] = each.lines
        for name in each.groups:
            # The file cannot name a group of the store, so a group with such a list moves into the file.
            if name and name not in groups:
                groups[name] = taken.entries["groups"].pop(name).model_dump(exclude_none=True)
                taken.changed.append(f"the group {name} is in the configuration file, since it has a list file")
            table, prefix = (groups[name], "") if name else (keys, "local.")
            table.setdefault(prefix + LIST_KEYS[each.kind], []).append(path.name)
    text = "\n".join(_toml(taken.program, keys, list(groups.values()))) + "\n"
    stored = Stored().but(rules=rules, **{kind: taken.entries[kind].values() for kind in CONFIGURING})
    config = parse(Document(None, tomllib.loads(text)))
    for (kind, key), fault in with_settings(config, stored).faults.items():
        taken.leave(taken.entries[kind].pop(key).title, fault)
        stored = stored.but(**{kind: taken.entries[kind].values()})
    build_local(with_settings(Config(), Stored(names=stored.names, forwards=stored.forwards)), [])
    if "." not in taken.entries["forwards"]:
        taken.changed.append("no upstream was taken over, so names are resolved from the root servers")
    return Placed(text, config, files, stored)


def _default_group(taken: Takeover) -> str:
    """Makes a group for all other clients if they need one, and returns its name.

    A rule for everyone holds in every group, and a device without a group falls to that of its network.
    """
    groups: dict[str, Group] = taken.entries["groups"]
    devices = taken.entries["devices"]
    has_own_rules = any(DEFAULT in whom and groups.keys() - whom for whom in taken.rules.values())
    may_fall = any(each.networks for each in groups.values()) or any(
        "/" in address for each in devices.values() if each.group for address in each.addresses
    )
    if not (has_own_rules or taken.safe_search or (may_fall and any(not each.group for each in devices.values()))):
        return EVERYONE
    claimed = {network for group in groups.values() for network in group.networks}
    networks = tuple(each for each in ("0.0.0.0/0", "::/0") if each not in claimed)
    groups[DEFAULT_GROUP] = Group(name=DEFAULT_GROUP, networks=networks, safe_search=taken.safe_search, by_path=False)
    devices |= {
        key: each.model_copy(update={"group": DEFAULT_GROUP}) for key, each in devices.items() if not each.group
    }
    return DEFAULT_GROUP


def _rules(taken: Takeover, default: str) -> list[OwnRule]:
    """Returns the rules for the store. Those for which it has no room become lists."""
    others, now = taken.entries["groups"].keys() - {default}, int(time.time())
    rules: list[OwnRule] = []
    spare: dict[str, list[str]] = {}
    for rule, whom in taken.rules.items():
        groups = [EVERYONE] if whom >= {DEFAULT, *others} else sorted(name or default for name in whom)
        if len(rules) < ROOM_FOR_RULES or not rule.pattern:
            rules += [rule.model_copy(update={"group": group, "time": now}) for group in groups]
            continue
        for group in whom:
            spare.setdefault(group, []).append(f"{rule.line}\n")
    for group, lines in spare.items():
        inherited = set(spare.get(DEFAULT, ())) if group and taken.entries["groups"][group].inherit else set()
        if own := [line for line in lines if line not in inherited]:
            taken.files.append(FileList("blocklist", own.copy, [group]))
    if spare:
        taken.changed.append(f"the rules beyond the first {ROOM_FOR_RULES} are in files beside the configuration file")
    return rules


def _service_keys(taken: Takeover, state_dir: str) -> dict[str, Any]:
    def url(scheme: str, host: str, port: int) -> str:
        return f"{scheme}://{Endpoint(scheme, host, port).authority}"

    ports = {"udp": taken.port, "tcp": taken.port} | (taken.encrypted or ({"tls": 853} if taken.port == 53 else {}))
    keys: dict[str, Any] = {"listen": [url(scheme, host, ports[scheme]) for scheme in ports for host in taken.hosts]}
    keys |= {"state_dir": state_dir, "allow_attached": "allow" not in taken.keys}
    port = next((each for each in CONSOLE_PORTS if each not in ports.values() and _is_free(each)), CONSOLE_PORTS[0])
    is_local = all(map(is_loopback, taken.hosts))
    keys["admin.listen"] = f"127.0.0.1:{port}" if is_local else f"https://0.0.0.0:{port}"
    if "tls.cert" not in taken.keys and not is_local:
        name = taken.keys.setdefault("local.server_name", "dns.home.arpa")
        address = source_address(FAR_AWAY[0])
        keys |= {"tls.names": [name, address] if address else [name], "admin.hosts": [name]}
        if address and name == "dns.home.arpa":
            taken.add_name(name, address)
    return keys | taken.keys


def _is_free(port: int) -> bool:
    """Returns whether a port is free. The machine that ran the other program often has something on 8080."""
    with suppress(OSError), socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(("0.0.0.0", port))
        return True
    return False


def _toml(program: str, keys: dict[str, Any], groups: list[dict[str, Any]]) -> Iterator[str]:
    """Yields the configuration file's lines. JSON spells strings, numbers, truth values and arrays as TOML does."""
    yield f"# Imported from {program}. The lists, rules, groups, devices, names and upstreams are in the settings"
    yield "# store, in state_dir. Change them in the console: `sheetbend console` prints the link."
    tables: dict[str, dict[str, Any]] = {}
    for dotted, value in keys.items():
        table, _, key = dotted.rpartition(".")
        tables.setdefault(table and f"[{table}]", {})[key] = value
    for header, values in (*tables.items(), *(("[[local.groups]]", group) for group in groups)):
        yield f"\n{header}".rstrip()
        yield from (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items())
