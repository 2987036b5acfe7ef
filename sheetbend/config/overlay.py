"""Lays the settings store over what the file, the environment and the flags have set.

The user's file wins. A stored entry that no longer fits it is left out and noted in `Config.faults`, so that no edit of
the file can be refused for an entry that is out of the user's sight.
"""

from collections.abc import Iterator
from ipaddress import ip_address

from boundary.networks import is_private
from sheetbend.config.clients import ClientConfig, client_faults
from sheetbend.config.forward import ForwardZone
from sheetbend.config.local import GroupConfig, ListsConfig, Source
from sheetbend.config.schema import Config, unvalidated_if_private
from sheetbend.config.stored import CONFIGURING, EVERYONE, Stored
from transports.endpoint import is_address

LIST_KEYS = {"blocklist": "blocklists", "allowlist": "allowlists", "rpz": "rpz"}
"""The key in `[local]` or in a group, by the kind of list."""

Faults = dict[tuple[str, str], str]


def without_settings(config: Config) -> Config:
    """Returns the configuration as it was before `with_settings`."""
    if not config._overlaid:
        return config
    plain = config.model_copy(update=config._overlaid)
    plain._overlaid, plain._faults = {}, {}
    return plain


def with_settings(config: Config, stored: Stored) -> Config:
    """Returns the configuration with the store's entries, in place of any that it had from there."""
    config = without_settings(config)
    if not any(map(stored.of, CONFIGURING)):
        return config
    faults: Faults = {}
    groups = [*config.local.groups, *_groups(config, stored, faults)]
    names = [group.name for group in groups]
    _check_lists(stored, names, faults)
    local = {
        **_lists(config.local, stored, EVERYONE),
        "groups": tuple(group.model_copy(update=_lists(group, stored, group.name)) for group in groups),
        "records": (*config.local.records, *_records(stored)),
    }
    parts = {
        "local": config.local.model_copy(update=local),
        "clients": (*config.clients, *_clients(config, stored, names, faults)),
        "forward": (*config.forward, *_forwards(config, stored, faults)),
    }
    merged = config.model_copy(update=parts)
    merged._overlaid, merged._faults = {key: getattr(config, key) for key in parts}, faults
    return merged


def _groups(config: Config, stored: Stored, faults: Faults) -> Iterator[GroupConfig]:
    names = {group.name.lower(): group.name for group in config.local.groups}
    owners = {network: group.name for group in config.local.groups for network in group.networks}
    for entry in stored.groups:
        if other := names.get(entry.name.lower()):
            faults["groups", entry.key] = f"there is a group {other} already"
            continue
        names[entry.name.lower()] = entry.name
        group = GroupConfig.model_validate(entry.model_dump())
        for network in group.networks:
            if (other := owners.setdefault(network, group.name)) != group.name:
                faults["groups", entry.key] = f"the group {other} has the network {network} already"
        own = tuple(network for network in group.networks if owners[network] == group.name)
        yield group.model_copy(update={"networks": own})


def _check_lists(stored: Stored, groups: list[str], faults: Faults) -> None:
    for entry in stored.lists:
        for group in set(entry.groups).difference(groups, [EVERYONE]):
            faults["lists", entry.key] = no_such_group(group, groups)


def _lists(table: ListsConfig, stored: Stored, group: str) -> dict[str, tuple[Source, ...]]:
    used = [entry for entry in stored.lists if entry.enabled and group in entry.groups]
    return {
        key: tuple(dict.fromkeys((*getattr(table, key), *(entry.url for entry in used if entry.kind == kind))))
        for kind, key in LIST_KEYS.items()
    }


def _records(stored: Stored) -> list[str]:
    """Returns the stored names as records. As in a hosts file, a private address gets a PTR to its first name."""
    reverse: dict[str, str] = {}
    for entry in stored.names:
        has_address = entry.type in ("A", "AAAA") and is_address(entry.value)  # zone-file syntax allows more
        if has_address and "*" not in entry.name and is_private(entry.value):
            reverse.setdefault(ip_address(entry.value).reverse_pointer, entry.name)
    given = {entry.name for entry in stored.names}
    pointers = (f"{name} PTR {target}" for name, target in reverse.items() if name not in given)
    return [*(entry.key for entry in stored.names), *pointers]


def _clients(config: Config, stored: Stored, groups: list[str], faults: Faults) -> list[ClientConfig]:
    """Returns the stored devices as `[[clients]]` tables. A device whose group is gone stays, without a group."""
    clients = []
    for device in stored.devices:
        if device.group and device.group not in groups:
            faults["devices", device.key] = no_such_group(device.group, groups)
        group = device.group if device.group in groups else None
        clients.append(ClientConfig.model_validate(device.model_dump() | {"group": group}))
    first = len(config.clients)
    unfit = dict(client_faults([*config.clients, *clients], groups, config.published_names))
    faults |= {("devices", clients[at - first].name): fault for at, fault in unfit.items() if at >= first}
    return [client for at, client in enumerate(clients, first) if at not in unfit]


def _forwards(config: Config, stored: Stored, faults: Faults) -> Iterator[ForwardZone]:
    taken = {table.zone for tables in (config.forward, config.stub) for table in tables}
    for entry in stored.forwards:
        tables = entry.tables()
        if zones := [table.zone for table in tables if table.zone in taken]:
            faults["forwards", entry.key] = f"the zone {zones[0]} is already a forward or stub zone"
            continue
        taken.update(table.zone for table in tables)
        yield from tables if config.dnssec.trust_anchors else map(unvalidated_if_private, tables)


def no_such_group(group: str, groups: list[str]) -> str:
    return f"there is no group {group!r}; there are: {', '.join(groups) or 'none'}"
