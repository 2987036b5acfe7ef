"""What the user's own configuration sets, in the shape of the store's entries. It shows no secret of the file."""

from collections.abc import Iterator
from typing import Any

from sheetbend.config.forward import SYSTEM_RESOLVER
from sheetbend.config.schema import Config
from sheetbend.config.stored import EVERYONE, network_text
from sheetbend.policy.lists.sources import ListSource, lists_of
from transports.endpoint import Endpoint

Row = dict[str, Any]


def file_entries(config: Config, kind: str) -> Iterator[Row]:
    """Yields the file's entries of one kind. `config` must be without the store's entries."""
    readers = {"devices": _devices, "groups": _groups, "lists": _lists, "names": _names, "forwards": _forwards}
    for row in readers[kind](config) if kind in readers else ():
        yield row | {"source": "file", "problem": None}


def file_lists(config: Config) -> dict[ListSource, list[str]]:
    """Returns each list with the groups that name it."""
    found: dict[ListSource, list[str]] = {}
    for group, table in ((EVERYONE, config.local), *((group.name, group) for group in config.local.groups)):
        for source in lists_of(table, config.local):
            found.setdefault(source, []).append(group)
    return found


def _devices(config: Config) -> Iterator[Row]:
    for client in config.clients:
        yield {
            "key": client.name,
            "name": client.name,
            "id": bool(client.id),
            "addresses": list(map(network_text, client.addresses)),
            "mac": list(client.mac),
            "group": client.group or EVERYONE,
            "queries_per_second": client.queries_per_second,
        }


def _groups(config: Config) -> Iterator[Row]:
    for group in config.local.groups:
        fields = {"name": group.name, "safe_search": group.safe_search, "by_path": group.by_path}
        yield {"key": group.name, **fields, "networks": list(map(str, group.networks)), "inherit": group.inherits}


def _lists(config: Config) -> Iterator[Row]:
    for source, groups in file_lists(config).items():
        label = source.label
        yield {"key": label, "url": label, "name": "", "kind": source.kind, "groups": groups, "enabled": True}


def _names(config: Config) -> Iterator[Row]:
    for text in config.local.records:
        name, *words = text.split()
        while words[0].upper() == "IN" or words[0][0].isdigit():  # the class, and the TTL
            del words[0]
        row = {"name": name.lower().removesuffix("."), "type": words[0].upper(), "value": " ".join(words[1:])}
        yield {"key": " ".join(row.values()), **row}


def _forwards(config: Config) -> Iterator[Row]:
    for table in config.forward:
        zone = table.zone.to_text(omit_final_dot=True)
        servers = {key: list(map(_server, getattr(table, key))) for key in ("upstreams", "bootstrap")}
        yield {"key": zone, "zone": zone, **servers, "strategy": table.strategy, "dnssec": table.dnssec}


def _server(server: Endpoint) -> str:
    if server == SYSTEM_RESOLVER:
        return "system"
    return server.public + (f"#{server.server_name}" if server.server_name else "")
