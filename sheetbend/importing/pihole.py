"""Reads the folder of Pi-hole 6: its settings from `pihole.toml`, and its blocking from `gravity.db`."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from boundary.networks import parse_network
from resolver.wire.names import host_name, lineage
from sheetbend.base.errors import ConfigError
from sheetbend.config.document import read_toml
from sheetbend.importing.takeover import DEFAULT, Section, Takeover, read_section
from sheetbend.policy.lists.built_in import small_list
from transports.endpoint import is_address

DEFAULT_ID = 0
"""The group of clients that Pi-hole has not been told of."""
ALLOW_EXACT, DENY_EXACT, ALLOW_REGEX, DENY_REGEX = range(4)
WILDCARD = re.compile(r"\((?:\\\.\|\^|\^\|\\\.)\)([\w-]+(?:\\\.[\w-]+)*)\$")
"""The pattern that Pi-hole makes of a domain that is added as a wildcard."""
REPLIES = {"NXDOMAIN": "NXDOMAIN", "NODATA": "NOERROR", "REFUSED": "REFUSED"}


class Blocking(Section):
    active: bool = True
    mode: str = "NULL"


class Domain(Section):
    name: str = "lan"


class PiholeDns(Section):
    upstreams: Sequence[str] = ()
    hosts: Sequence[str] = ()
    host_record: str = Field("", alias="hostRecord")
    aliases: Sequence[str] = Field((), alias="cnameRecords")
    reverse_servers: Sequence[str] = Field((), alias="revServers")
    expand_hosts: bool = Field(False, alias="expandHosts")
    domain: Domain | str = "lan"
    dnssec: bool = False
    port: int = Field(53, ge=0, lt=65536)
    listening_mode: str = Field("LOCAL", alias="listeningMode")
    blocking: Blocking = Blocking()
    block_ttl: int = Field(2, alias="blockTTL", ge=0, lt=2**31)
    special_domains: dict[str, bool] = Field({}, alias="specialDomains")


class Dhcp(Section):
    active: bool = False
    hosts: Sequence[str] = ()


class Misc(Section):
    privacylevel: int = 0
    etc_dnsmasq_d: bool = False
    dnsmasq_lines: Sequence[str] = ()


class Database(Section):
    days: int = Field(default=91, alias="maxDBdays")


class PiholeSettings(Section):
    dns: PiholeDns
    dhcp: Dhcp = Dhcp()
    misc: Misc = Misc()
    database: Database = Database()


def read_pihole(folder: Path) -> Takeover:
    """Reads /etc/pihole, or an unpacked Teleporter archive. Raises ConfigError."""
    if folder.name in ("pihole.toml", "gravity.db"):
        folder = folder.parent
    if (folder / "etc/pihole/pihole.toml").exists():
        folder /= "etc/pihole"
    if not (file := folder / "pihole.toml").exists():
        advice = "give the folder of Pi-hole 6, such as /etc/pihole, or unpack a Teleporter archive and give that"
        if (folder / "setupVars.conf").exists():
            advice = "this is Pi-hole 5, so update it with `pihole -up` first"
        raise ConfigError(f"{folder} has no pihole.toml; {advice}")
    taken, settings = Takeover("Pi-hole"), read_section(PiholeSettings, read_toml(file), file)
    _take_names(taken, settings)
    _take_upstreams(taken, settings.dns)
    for line in filter(None, (line.strip() for line in settings.misc.dnsmasq_lines)):
        _take_dnsmasq_line(taken, line)
    if settings.misc.etc_dnsmasq_d:
        taken.leave("the files in /etc/dnsmasq.d", "they are not read")
    _take_service(taken, settings)
    Gravity(folder / "gravity.db", taken).take()
    return taken


def _take_names(taken: Takeover, settings: PiholeSettings) -> None:
    dns = settings.dns
    domain = dns.domain if isinstance(dns.domain, str) else dns.domain.name
    for line in dns.hosts:
        if len(words := line.partition("#")[0].split()) == 1 or (words and not is_address(words[0])):
            taken.leave(f"the local record {line}", "it is not an address followed by names")
            continue
        for name in words[1:]:
            for each in [f"{name}.{domain}"] * (dns.expand_hosts and "." not in name) + [name]:
                taken.add_name(each, words[0])
    words = _fields(dns.host_record)
    for name in (word for word in words if not is_address(word) and not word.isdecimal()):
        for address in filter(is_address, words):
            taken.add_name(name, address)
    for line in settings.dhcp.hosts if settings.dhcp.active else ():
        _take_static_lease(taken, line, domain)
    for line in dns.aliases:
        if len(words := [word for word in _fields(line) if not word.isdecimal()]) < 2:
            taken.leave(f"the alias {line}", "it has no target")
        for name in words[:-1]:
            taken.add_name(name, words[-1])


def _take_static_lease(taken: Takeover, line: str, domain: str) -> None:
    """Takes over a static lease. Its fields come in any order, so its name is the word that is nothing else."""
    words = [word.strip("[]") for word in _fields(line)]
    others = r"\d+[smhdw]?|infinite|ignore|\w\w(-\w\w){5}"
    names = [word for word in words if re.fullmatch(r"[\w-]+", word) and not re.fullmatch(others, word)]
    for address in filter(is_address, words if names else ()):
        taken.add_name(f"{names[0]}.{domain}", address)
        taken.add_name(names[0], address)


def _take_dnsmasq_line(taken: Takeover, line: str) -> None:
    parts = re.fullmatch(r"(server|address) *= */([^#]+)/(.+)", line)
    if parts and parts[1] == "server" and parts[3] != "#":
        for zone in parts[2].split("/"):
            taken.add_upstream(zone, parts[3], dnssec=False)
    elif parts and is_address(parts[3]):
        for zone in parts[2].split("/"):
            for name in (zone.strip("."), f"*.{zone.strip('.')}"):
                taken.add_name(name, parts[3])
    elif not line.startswith("#"):
        taken.leave(f"the dnsmasq line {line}", "only server=/ZONE/ADDRESS and address=/ZONE/ADDRESS are read")


def _take_upstreams(taken: Takeover, dns: PiholeDns) -> None:
    for server in dns.upstreams:
        taken.add_upstream(".", server, dnssec=dns.dnssec, strategy="fastest")
    for line in dns.reverse_servers:
        if len(words := _fields(line)) < 3 or words[0].lower() != "true":
            taken.leave(f"the conditional forwarding {line}", "it is disabled or incomplete")
            continue
        for zone in (words[1], *words[3:4]):
            taken.add_upstream(zone, words[2], dnssec=False)


def _take_service(taken: Takeover, settings: PiholeSettings) -> None:
    dns, mode = settings.dns, settings.dns.blocking.mode.upper()
    taken.port = dns.port or 53
    taken.keys |= {"local.null_address": mode != "NXDOMAIN" and mode != "NX", "local.ttl": dns.block_ttl}
    if mode not in ("NULL", "NXDOMAIN", "NX"):
        taken.changed.append(f"there is no blocking mode {mode}, so a blocked name gets 0.0.0.0 or ::")
    if not (dns.special_domains.get("mozillaCanary", True) or dns.special_domains.get("iCloudPrivateRelay", True)):
        taken.keys["local.canaries"] = False
    if not dns.blocking.active:
        taken.changed.append("blocking was disabled, and is on here; `sheetbend pause` lifts it")
    if dns.listening_mode.upper() != "LOCAL":
        taken.changed.append("only private and attached networks are served; add any others to `allow`")
    if settings.misc.privacylevel:
        taken.changed.append("the history is off, since the privacy level hid the queries")
    elif settings.database.days:
        taken.keys["history.keep"] = 86400 * min(settings.database.days % 2**32, 3650)
    if settings.dhcp.active:
        taken.leave("the DHCP server and its leases", "turn on your router's before you stop Pi-hole")


def _fields(line: str) -> list[str]:
    return [word.strip() for word in line.split(",") if word.strip()]


class Gravity:
    """Reads `gravity.db`. A client may be in several groups there, so each combination in use becomes one of ours."""

    def __init__(self, path: Path, taken: Takeover) -> None:
        self._path, self._taken = path, taken
        self._tables = {name for (name,) in self._rows("SELECT name FROM sqlite_master")}
        self._titles = {number: str(name) for number, name in self._rows('SELECT id, name FROM "group"')}
        self._enabled = {number for (number,) in self._rows('SELECT id FROM "group" WHERE enabled')}
        self._default = frozenset(self._enabled & {DEFAULT_ID})
        self._groups: dict[frozenset[int], str] = {self._default: DEFAULT}
        """Our group's name, by the set of Pi-hole's groups that it stands for."""

    def take(self) -> None:
        for number in sorted(self._titles.keys() - {DEFAULT_ID}):
            name = self._group(frozenset([number]))
            if number not in self._enabled:
                self._taken.changed.append(f"the group {name} was disabled, so it has no devices here")
        self._take_clients()
        self._take_lists()
        self._take_rules()

    def _rows(self, query: str, *values: object) -> Iterator[Any]:
        try:
            with closing(sqlite3.connect(f"{self._path.absolute().as_uri()}?mode=ro", uri=True)) as database:
                database.text_factory = partial(str, encoding="utf-8", errors="replace")
                yield from database.execute(query, values)
        except sqlite3.Error as error:
            raise ConfigError(f"{self._path} cannot be read as the database of Pi-hole 6: {error}") from None

    def _memberships(self, table: str) -> dict[int, set[int]]:
        found = defaultdict(set)
        for number, group in self._rows(f"SELECT {table}_id, group_id FROM {table}_by_group"):
            found[number].add(group)
        return found

    def _group(self, numbers: frozenset[int]) -> str:
        if numbers not in self._groups:
            title = " and ".join(self._titles[number] for number in sorted(numbers)) or "no lists"
            self._groups[numbers] = self._taken.add_group(title, inherit=DEFAULT_ID in numbers) or DEFAULT
        return self._groups[numbers]

    def _applying(self, numbers: set[int]) -> set[str]:
        """Returns those of our groups that get what is assigned to these groups of Pi-hole."""
        return {name for own, name in self._groups.items() if own & numbers}

    def _take_clients(self) -> None:
        taken, members = self._taken, self._memberships("client")
        for number, written, comment in self._rows("SELECT id, CAST(ip AS TEXT), comment FROM client ORDER BY id"):
            text, group = written.strip(), self._group(frozenset(members[number] & self._enabled))
            title = str(comment or "").strip() or text
            if (network := parse_network(text)) and network.num_addresses > 1 and group:
                taken.add_network(text, group)
            elif network:
                taken.add_device(title, addresses=[text], group=group)
            elif re.fullmatch(r"(\w\w[:-]){5}\w\w", text):
                taken.add_device(title, mac=[text], group=group)
            elif addresses := [
                each.value
                for each in taken.entries["names"].values()
                if each.name == text.lower() != each.value
                if is_address(each.value)
            ]:
                taken.add_device(title, addresses=addresses, group=group)
            else:
                how = "an interface" if text.startswith(":") else "a host name"
                taken.leave(f"the client {text}", f"it is known by {how}; name it in the console once it has asked")

    def _take_lists(self) -> None:
        members = self._memberships("adlist")
        query = "SELECT id, CAST(address AS TEXT), comment, enabled, type FROM adlist ORDER BY id"
        for number, address, comment, enabled, allows in self._rows(query):
            table, kind = ("antigravity", "allowlist") if allows else ("gravity", "blocklist")
            copy = partial(self._downloaded, table, number)
            has_copy = bool(enabled and table in self._tables and next(copy(), None))
            groups = self._applying(members[number])
            self._taken.add_list(address, str(comment or ""), kind, bool(enabled), groups, copy if has_copy else None)

    def _downloaded(self, table: str, number: int) -> Iterator[str]:
        """Yields a list's downloaded lines, as plain names or in the Adblock form that covers subdomains."""
        return (f"{line}\n" for (line,) in self._rows(f"SELECT domain FROM {table} WHERE adlist_id = ?", number))

    def _take_rules(self) -> None:
        """Takes over the rules.

        Pi-hole goes by rules that allow, then exact denials, allowlists, blocklists, and last by patterns that deny.
        """
        taken, members = self._taken, self._memberships("domainlist")
        rows = list(self._rows("SELECT id, type, trim(domain), enabled FROM domainlist ORDER BY type % 2, id"))
        rewrites = any(kind == DENY_REGEX and enabled and ";reply=" in text for _, kind, text, enabled in rows)
        subscribed = self._rows("SELECT lower(domain) FROM antigravity") if "antigravity" in self._tables else ()
        allowlisted = {line.removeprefix("@@") for (line,) in subscribed}
        allowing: dict[str, list[str]] = defaultdict(list)
        for number, kind, text, enabled in rows:  # those that allow come first
            allows, groups = kind in (ALLOW_EXACT, ALLOW_REGEX), self._applying(members[number])
            what = f"the rule to {'allow' if allows else 'deny'} {text}"
            try:
                if not (enabled and groups):
                    raise ValueError("it is disabled, or in no group")
                mask, options = _pattern(text) if kind in (ALLOW_REGEX, DENY_REGEX) else (f"|{text.lower()}^", [])
            except ValueError as error:
                taken.leave(what, error)
                continue
            for group in groups if allows and not options else ():
                allowing[group].append(mask)
            if kind == DENY_EXACT and not allowlisted.isdisjoint(_lines_covering(text)):
                # Here only a rule by name beats an allowlist. It would beat the imported rules that allow, too.
                if denied := {group for group in groups if not _matches(allowing[group], text)}:
                    taken.add_rule(what, denied, name=text, action="block")
                    taken.changed.append(f"{what} covers its subdomains too, since an allowlist has that name")
                if not (groups := groups - denied):
                    continue
            first = ["important"] * (kind != DENY_REGEX)
            for extra in [first, ["dnsrewrite"]] if allows and rewrites else [first]:
                modifiers = ",".join([*extra, *options])
                taken.add_line(what, f"{'@@' * allows}{mask}{'$' * bool(modifiers)}{modifiers}", groups)


def _lines_covering(name: str) -> list[str]:
    """Returns the lines by which one of Pi-hole's lists can cover the name."""
    labels = name.lower().split(".")
    return [name.lower(), *(f"||{'.'.join(labels[at:])}^" for at in range(len(labels)))]


def _matches(masks: list[str], text: str) -> bool:
    (table,) = small_list("rule", "", masks).values()
    return bool((name := host_name(text)) and table.by_name(lineage(name)))


def _pattern(text: str) -> tuple[str, list[str]]:
    """Returns a regular expression and its extensions as the mask and modifiers of a list's line."""
    expression, *extensions = text.split(";")
    options = []
    for key, _, value in (each.partition("=") for each in extensions if each):
        if key.lower() == "querytype":
            negated = "~" * value.startswith("!")
            options.append("dnstype=" + "|".join(negated + each for each in _fields(value.lstrip("!").upper())))
        elif key.lower() == "reply" and (value.upper() in REPLIES or is_address(value)):
            options.append(f"dnsrewrite={REPLIES.get(value.upper(), value)}")
        elif key.lower() != "reply":  # a reply that we lack leaves a plain block
            raise ValueError(f"there is nothing like ;{key} here")
    if len({option.partition("=")[0] for option in options}) < len(options):
        raise ValueError("it has the same option twice")
    if wildcard := WILDCARD.fullmatch(expression):
        return "||{}^".format(wildcard[1].replace("\\", "").lower()), options
    return "/{}/".format(re.sub(r"\(\?#[^)]*\)", "", expression)), options
