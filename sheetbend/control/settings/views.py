"""The entries of each kind, from the file and from the store, with what the server knows about them."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from boundary.items import Client
from sheetbend.config.overlay import no_such_group, without_settings
from sheetbend.config.services import SERVICES
from sheetbend.control.devices.seen import SeenDevices, Sighting
from sheetbend.control.downloads.refresher import ListDownloads
from sheetbend.control.health.lists import file_status
from sheetbend.control.runtime import Runtime
from sheetbend.control.settings import edits
from sheetbend.control.settings.file_entries import Row, file_entries, file_lists
from sheetbend.control.settings.store import SettingsStore
from sheetbend.control.status import Status

MOST_ADDRESSES = 8
"""The most addresses that are shown for one device. A phone takes a new IPv6 address each day."""


class Views:
    def __init__(
        self, runtime: Runtime, store: SettingsStore, seen: SeenDevices, downloads: ListDownloads, status: Status
    ) -> None:
        self._runtime, self._store, self._seen = runtime, store, seen
        self._downloads, self._status = downloads, status

    async def show(self, kind: str) -> list[Row]:
        edits.check_kind(kind)
        if kind == "devices":
            await self._seen.catch_up()
        metrics = await self._status.metrics() if kind == "lists" else Counter()
        rows = [*file_entries(without_settings(self._store.config), kind), *self._stored(kind)]
        match kind:
            case "rules" | "pauses":
                return list(self._timed(kind, rows))
            case "devices":
                return list(self._devices(rows))
            case "groups":
                return list(self._groups(rows))
            case "lists":
                return list(self._lists(rows, metrics))
        return rows

    async def services(self) -> list[Row]:
        return [{"service": key, **service._asdict()} for key, service in SERVICES.items()]

    async def clock(self) -> Row:
        local = time.localtime(now := self._store.clock())
        return {"time": now, "zone": local.tm_zone, "utc_offset": local.tm_gmtoff}

    def _stored(self, kind: str) -> Iterator[Row]:
        faults = self._store.config.faults
        for entry in self._store.stored.of(kind):
            row = entry.model_dump(exclude={"cert"})
            row |= {"key": entry.key, "source": "store", "problem": faults.get((kind, entry.key))}
            yield row | {"id": bool(row["id"])} if kind == "devices" else row

    def _timed(self, kind: str, rows: list[Row]) -> Iterator[Row]:
        """Yields the rules or pauses, without those that have expired, which stay stored until the next change."""
        now, groups = self._store.clock(), self._store.config.local.group_names
        entries: tuple[Any, ...] = self._store.stored.of(kind)
        for entry, row in zip(entries, rows, strict=True):
            if entry.group and entry.group not in groups:
                row["problem"] = no_such_group(entry.group, groups)
            if now < (row.get("until") or row.get("ends") or now + 1):
                row["in_force"] = entry.holds(now) and not row["problem"]
                yield row | {"subject": entry.subject, "summary": entry.summary} if kind == "rules" else row

    def _devices(self, rows: list[Row]) -> Iterator[Row]:
        components = self._runtime.components
        groups, roster, seen = components.local.groups, components.specs.roster, self._seen.by_device()
        for row in rows:
            known = roster.by_name.get(row["name"])
            sightings = seen.pop(("name", row["name"]), [])
            group = (known and known.group) or (sightings and groups.of(Client(sightings[0].address, "udp")).group)
            yield row | self._activity(sightings) | {"current_group": group or ""}
        for (_, key), sightings in seen.items():
            latest = sightings[0]
            marks = {"mac": [latest.mac], "addresses": []} if latest.mac else {"mac": [], "addresses": [latest.address]}
            row = {"key": key, "source": "seen", "problem": None, "name": "", "id": False, "group": "", **marks}
            group = groups.of(Client(latest.address, "udp")).group
            yield row | self._activity(sightings) | {"queries_per_second": None, "current_group": group}

    def _activity(self, sightings: list[Sighting]) -> Row:
        """Returns when and where a device was last seen. `sightings` has the newest first."""
        return {
            "last_seen": sightings[0].time if sightings else None,
            "seen_addresses": [each.address for each in sightings[:MOST_ADDRESSES] if self._seen.shows_addresses],
            "seen_mac": next((each.mac for each in sightings if each.mac), None),
            "host_name": next(filter(None, (self._seen.host_name(each.address) for each in sightings)), None),
        }

    def _groups(self, rows: list[Row]) -> Iterator[Row]:
        config, pauses = self._store.config, self._store.in_force.pauses
        inherits = {group.name: group.inherits for group in config.local.groups}
        for row in rows:
            name = row["name"]
            yield row | {
                "inherit": inherits.get(name, row["inherit"]),
                "devices": [client.name for client in config.clients if client.group == name],
                "paused_until": max((round(pause.ends) for pause in pauses if pause.covers(name)), default=None),
            }

    def _lists(self, rows: list[Row], metrics: Any) -> Iterator[Row]:
        places = [source.place for source in file_lists(without_settings(self._store.config))]
        places += [entry.url for entry in self._store.stored.lists]
        sources = self._runtime.components.local.lists.tallies
        statuses = {
            (each.kind, each.place): status for each, status in zip(sources, self._downloads.statuses(), strict=True)
        }
        for row, place, title in zip(rows, places, _titles(rows), strict=True):
            row |= {"title": title, "hits_since": int(self._status.began)}
            if status := statuses.get((row["kind"], place)) if row["enabled"] else None:
                file = file_status(status.file)
                yield row | status.figures(metrics) | {"bytes": file and file.st_size}
            else:
                yield row | {"rules": 0, "skipped": 0, "hits": 0, "bytes": None, "age_seconds": None, "error": None}


def _titles(rows: list[Row]) -> list[str]:
    """Gives each list the first of its possible titles that no other has: its name, its file, or its whole place."""
    choices = []
    for row in rows:
        url = urlsplit(row["url"]) if "://" in row["url"] else urlsplit("")._replace(path=row["url"])
        steps = url.path.strip("/").split("/")
        ends = ["/".join(steps[-count:]) for count in range(1, len(steps) + 1)]
        places = [" ".join(filter(None, (url.hostname, end))) for end in ends]
        choices.append([row["name"], *(f"{row['name']} ({each})" for each in places)] if row["name"] else places)
    counts = Counter(title for titles in choices for title in set(titles))
    titles = [next((title for title in titles if counts[title] == 1), titles[0]) for titles in choices]
    return [
        f"{title} ({titles[: at + 1].count(title)})" if titles.count(title) > 1 else title
        for at, title in enumerate(titles)
    ]
