"""Reads `AdGuardHome.yaml`, and the lists that AdGuard Home has downloaded beside it."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BeforeValidator, Field

from boundary.networks import parse_network
from sheetbend.base.errors import ConfigError
from sheetbend.base.files import read_text
from sheetbend.config.services import SERVICES
from sheetbend.control.settings.edits import new_id
from sheetbend.importing.takeover import DEFAULT, Section, Takeover, read_section
from sheetbend.policy.lists.sources import lines_of
from transports.endpoint import is_address

SERVICE_NAMES = {"twitter": "x", "disneyplus": "disney-plus", "amazon_streaming": "prime-video", "xboxlive": "xbox"}
PRIVATE_NETWORKS = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fd00::/8")
DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
USUAL_BLOCKED_HOSTS = ("version.bind", "id.server", "hostname.bind")
"""The names that AdGuard Home refuses by default. We refuse them anyway."""
MAC = re.compile(r"(?i)([\da-f]{2}[:-]){5}[\da-f]{2}|([\da-f]{4}\.){2}[\da-f]{4}")

Port = Annotated[int, Field(ge=0, lt=65536)]


class Switch(Section):
    enabled: bool = False


class Span(Section):
    start: str = "0s"
    end: str = "0s"


class Services(Section):
    ids: Sequence[str] = ()
    schedule: dict[str, Span | str] = Field(default_factory=dict)
    """When the services are not blocked, by day of the week."""


class Protection(Section):
    """The settings that a client may have for itself."""

    filtering_enabled: bool = True
    safe_search: Switch = Switch()
    safesearch_enabled: bool = False
    safebrowsing_enabled: bool = False
    parental_enabled: bool = False
    blocked_services: Annotated[
        Services, BeforeValidator(lambda value: {"ids": value} if isinstance(value, list) else value)
    ] = Services()

    @property
    def searches_safely(self) -> bool:
        return self.safe_search.enabled or self.safesearch_enabled


class Rewrite(Section):
    domain: str = ""
    answer: str = ""
    enabled: bool = True


class Filtering(Protection):
    protection_enabled: bool = True
    blocking_mode: Annotated[str, AfterValidator(str.lower)] = "default"
    blocked_response_ttl: int = Field(default=10, ge=0, lt=2**31)
    rewrites: Sequence[Rewrite] = ()
    rewrites_enabled: bool = True


class AdGuardClient(Protection):
    name: str
    ids: Sequence[str] = ()
    filtering_enabled: bool = False
    use_global_settings: bool = False
    use_global_blocked_services: bool = False
    upstreams: Sequence[str] = ()
    ignore_querylog: bool = False


class Clients(Section):
    persistent: Sequence[AdGuardClient] = ()


class AdGuardDns(Section):
    bind_hosts: Sequence[str] = ()
    port: Port = 53
    upstream_dns: Sequence[str] = ()
    upstream_dns_file: str = ""
    fallback_dns: Sequence[str] = ()
    bootstrap_dns: Sequence[str] = ()
    use_private_ptr_resolvers: bool = True
    local_ptr_upstreams: Sequence[str] = ()
    allowed_clients: Sequence[str] = ()
    disallowed_clients: Sequence[str] = ()
    blocked_hosts: Sequence[str] = ()
    bogus_nxdomain: Sequence[str] = ()
    aaaa_disabled: bool = False
    anonymize_client_ip: bool = False
    use_dns64: bool = False
    dns64_prefixes: Sequence[str] = ()
    edns_client_subnet: Switch | bool = False
    ipset: Sequence[str] = ()


class AdGuardFilter(Section):
    url: str
    name: str = ""
    enabled: bool = False
    id: int = 0


class Tls(Switch):
    server_name: str = ""
    port_https: Port = 443
    port_dns_over_tls: Port = 853
    port_dns_over_quic: Port = 853
    port_dnscrypt: Port = 0
    certificate_path: str = ""
    private_key_path: str = ""


class AdGuardQueryLog(Section):
    enabled: bool = True
    interval: str = "90d"
    ignored: Sequence[str] = ()


class AdGuardSettings(Section):
    dns: AdGuardDns
    filtering: Filtering = Filtering()
    filters: Sequence[AdGuardFilter] = ()
    whitelist_filters: Sequence[AdGuardFilter] = ()
    user_rules: Sequence[str] = ()
    clients: Annotated[
        Clients, BeforeValidator(lambda value: {"persistent": value} if isinstance(value, list) else value)
    ] = Clients()
    tls: Tls = Tls()
    dhcp: Switch = Switch()
    querylog: AdGuardQueryLog = AdGuardQueryLog()


def read_adguard(file: Path) -> Takeover:
    """Reads AdGuard Home's YAML file, with its downloaded lists. Raises ConfigError."""
    file = file / "AdGuardHome.yaml" if file.is_dir() else file
    taken, settings = Takeover("AdGuard Home"), read_section(AdGuardSettings, _document(file), file)
    filtered = _take_clients(taken, settings)
    _take_lists(taken, settings, filtered, file.absolute().parent)
    _take_rewrites(taken, settings.filtering)
    _take_upstreams(taken, settings.dns, file.absolute().parent)
    _take_service(taken, settings)
    _take_tls(taken, settings.tls, file.absolute().parent)
    return taken


def _document(file: Path) -> dict[str, Any]:
    """Parses the file, with every value as text, since YAML 1.1 would take some MAC addresses for numbers."""
    try:
        document = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # the error's own text would quote the line, which may be a key
        raise ConfigError(f"{file}: {f'line {mark.line + 1}: ' if mark else ''}not valid YAML") from None
    if not isinstance(document, dict) or not isinstance(document.get("dns"), dict):
        raise ConfigError(f"{file} has no dns section, so it is not the configuration of AdGuard Home")
    return {"filtering": document["dns"]} | document  # that is where earlier versions have those keys


def _take_clients(taken: Takeover, settings: AdGuardSettings) -> set[str]:
    """Gives each client with settings of its own a group. Returns the groups to which the lists apply."""
    common = settings.filtering
    taken.safe_search = common.searches_safely
    filtered = {DEFAULT} if common.filtering_enabled else set()
    _take_services(taken, common.blocked_services, DEFAULT)
    _leave_lookups(taken, common, "")
    for client in settings.clients.persistent:
        own = common if client.use_global_settings else client
        services = (common if client.use_global_blocked_services else client).blocked_services
        wanted = own.filtering_enabled, own.searches_safely, services
        group = DEFAULT
        if wanted != (common.filtering_enabled, common.searches_safely, common.blocked_services):
            inherit = own.filtering_enabled and common.filtering_enabled
            group = taken.add_group(client.name, inherit=inherit, safe_search=own.searches_safely) or DEFAULT
        if group:
            filtered |= {group} if own.filtering_enabled else set()
            _take_services(taken, services, group)
        if own is client:
            _leave_lookups(taken, client, f" for {client.name}")
        if _uncommented(client.upstreams):
            taken.leave(f"the upstreams of the client {client.name}", "all clients have the same upstreams here")
        _take_device(taken, client, group)
    return filtered


def _take_device(taken: Takeover, client: AdGuardClient, group: str) -> None:
    texts = [each.strip() for each in client.ids]
    mac = list(filter(MAC.fullmatch, texts))
    addresses = [each for each in texts if each not in mac and parse_network(each)]
    ids = [each for each in texts if each not in (*mac, *addresses)]
    public = {client.name.lower(), *taken.entries["groups"]}
    secret = next((each for each in ids if len(each) >= 8 and each.lower() not in public), None)
    for each in (each for each in ids if each != secret):
        why = "a device has one ID here, of 8 characters or more and unlike its name; set the device up again"
        taken.leave(f"the ClientID {each} of {client.name}", why)
    device = taken.add_device(
        client.name, addresses=addresses, mac=mac, id=secret or (new_id() if ids else None), group=group
    )
    if device and secret:
        taken.changed.append(f"{client.name} is served from any address by its ClientID, so keep that secret")
    if device and client.ignore_querylog:
        taken.keys.setdefault("history.skip", []).append(device.key)


def _leave_lookups(taken: Takeover, settings: Protection, whom: str) -> None:
    lookups = {"safe browsing": settings.safebrowsing_enabled, "parental control": settings.parental_enabled}
    for title, enabled in lookups.items():
        if enabled:
            taken.leave(f"{title}{whom}", "it is a service of AdGuard's; add a list in its place")


def _take_services(taken: Takeover, services: Services, group: str) -> None:
    """Takes over blocked services. Its schedule gives the free hours, and our rules the blocked ones."""
    spans = [span if isinstance(span := services.schedule.get(day), Span) else Span() for day in DAYS]
    (start, end), *others = {(int(_seconds(span.start)) // 60, int(_seconds(span.end)) // 60) for span in spans}
    between, whom = "", f" for {group}" * bool(group)
    if others and services.ids:
        taken.leave(f"the schedule of blocked services{whom}", "it differs from day to day, so they stay blocked")
    elif (start, end) == (0, 1440):
        return
    elif start != end:
        between = "-".join(f"{minutes // 60:02}:{minutes % 60:02}" for minutes in (end, start))
        if services.ids and (zone := services.schedule.get("time_zone", "Local")) != "Local":
            taken.changed.append(f"the schedule{whom} follows this machine's clock, and no longer that of {zone}")
    for name in services.ids:
        if (service := SERVICE_NAMES.get(name, name.replace("_", "-"))) in SERVICES:
            taken.add_rule(f"the service {name}", [group], service=service, action="block", between=between)
        else:
            taken.leave(f"the blocked service {name}{whom}", "our catalogue lacks it; block its domains")


def _seconds(duration: str) -> float:
    return sum(float(count) * UNITS[unit] for count, unit in re.findall(r"(\d{1,12}(?:\.\d+)?)(ms|[dhms])", duration))


def _take_lists(taken: Takeover, settings: AdGuardSettings, filtered: set[str], folder: Path) -> None:
    for kind, filters in ("blocklist", settings.filters), ("allowlist", settings.whitelist_filters):
        for each in filters:
            # In a container, the file is in conf/ and the data in work/.
            places = (top / "data" / "filters" / f"{each.id}.txt" for top in (folder, folder.parent / "work"))
            copy = next((partial(lines_of, place) for place in places if os.access(place, os.R_OK)), None)
            taken.add_list(each.url, each.name, kind, each.enabled and bool(filtered), filtered or {DEFAULT}, copy)
    for line in filter(None, (line.strip() for line in settings.user_rules)):
        if filtered:
            taken.add_line(f"the rule {line}", line, filtered)
        elif not line.startswith(("!", "#")):
            taken.leave(f"the rule {line}", "filtering is disabled")
    everyone = [DEFAULT, *taken.entries["groups"]]
    for line in sorted(set(_uncommented(settings.dns.blocked_hosts)).difference(USUAL_BLOCKED_HOSTS)):
        mask = f"|{line}^" if re.fullmatch(r"[\w.*-]+", line) else line
        taken.add_line(f"the disallowed domain {line}", f"{mask}$dnsrewrite=REFUSED", everyone)
    for address in settings.dns.bogus_nxdomain:
        taken.leave(f"the bogus address {address}", "put it in a blocklist")
    if settings.dns.aaaa_disabled:
        taken.add_line("dropping IPv6 addresses", "/./$dnstype=AAAA,dnsrewrite=NOERROR", everyone)


def _take_rewrites(taken: Takeover, filtering: Filtering) -> None:
    for each in sorted(filtering.rewrites, key=lambda each: is_address(each.answer)):  # there, an alias wins
        what = f"the rewrite of {each.domain} to {each.answer}"
        if not (each.enabled and filtering.rewrites_enabled):
            taken.leave(what, "it is disabled")
        elif each.answer in ("A", "AAAA") or each.answer.lower() == each.domain.lower():
            taken.leave(what, "a local name cannot make an exception for the public records")
        else:
            taken.add_name(each.domain, each.answer)


def _uncommented(lines: Sequence[str]) -> list[str]:
    return [line.strip() for line in lines if line.strip() and not line.strip().startswith("#")]


def _take_upstreams(taken: Takeover, dns: AdGuardDns, folder: Path) -> None:
    """Takes over the upstreams. AdGuard Home leaves validation to them, and so do we here."""
    lines = read_text(folder / dns.upstream_dns_file).splitlines() if dns.upstream_dns_file else dns.upstream_dns
    fallback = _uncommented(dns.fallback_dns)
    bootstrap = [each for each in _uncommented(dns.bootstrap_dns) if re.search(r"^(\w+://)?[\d.:\[\]a-f]+(/|$)", each)]
    strategy = "ordered" if fallback else "fastest"

    def add_all(zone: str, servers: list[str]) -> None:
        for server in servers:
            taken.add_upstream(zone, server, bootstrap=bootstrap, strategy=strategy, dnssec=False)

    lines = [*_uncommented(lines), *fallback]
    common = [server for line in lines if not line.startswith("[/") for server in line.split()]
    add_all(".", common)
    for line in (line for line in lines if line.startswith("[/")):
        zones, _, servers = line[2:].partition("/]")
        for zone in zones.split("/"):
            if zone:
                add_all(zone, common if servers.strip() == "#" else servers.split())
            else:
                taken.leave(f"the upstream {servers} for names without a dot", "only zones can be forwarded")
    for network in PRIVATE_NETWORKS if dns.use_private_ptr_resolvers else ():
        add_all(network, _uncommented(dns.local_ptr_upstreams))


def _take_service(taken: Takeover, settings: AdGuardSettings) -> None:
    dns, filtering, log = settings.dns, settings.filtering, settings.querylog
    taken.port = dns.port or 53
    if dns.bind_hosts and not {"0.0.0.0", "::"} & set(dns.bind_hosts):
        taken.hosts = list(dns.bind_hosts)
    taken.keys["local.null_address"] = filtering.blocking_mode in ("default", "null_ip", "custom_ip")
    taken.keys["local.ttl"] = filtering.blocked_response_ttl
    if filtering.blocking_mode not in ("default", "null_ip", "nxdomain"):
        answer = "0.0.0.0 or ::" if taken.keys["local.null_address"] else "NXDOMAIN"
        taken.changed.append(f"there is no blocking mode {filtering.blocking_mode}, so a blocked name gets {answer}")
    if not filtering.protection_enabled:
        taken.changed.append("protection was disabled, and is on here; `sheetbend pause` lifts it")
    # There, the disallowed clients count only if none are allowed.
    key, clients = ("allow", dns.allowed_clients) if dns.allowed_clients else ("deny", dns.disallowed_clients)
    if clients:
        taken.keys[key] = [each for each in clients if parse_network(each)]
    for each in (each for each in clients if not parse_network(each)):
        taken.leave(f"the access rule for the ClientID {each}", "a device with an ID is served, and no other")
    if dns.use_dns64:
        taken.keys |= {"local.dns64": True, "local.dns64_prefix": (*dns.dns64_prefixes, "64:ff9b::/96")[0]}
    if log.enabled:
        taken.keys["history.keep"] = min(int(_seconds(log.interval)), 10**9) or 86400
        taken.keys |= {"history.addresses": "short"} if dns.anonymize_client_ip else {}
    if log.enabled and set(log.ignored) - {"|.^", "."}:
        taken.leave("the domains that the query log ignores", "the history can leave out clients, but not names")
    if getattr(dns.edns_client_subnet, "enabled", dns.edns_client_subnet):
        taken.leave("EDNS Client Subnet", "no client's address is sent upstream")
    if dns.ipset:
        taken.leave("ipset", "there is nothing like it here")
    if settings.dhcp.enabled:
        taken.leave("the DHCP server and its leases", "turn on your router's before you stop AdGuard Home")


def _take_tls(taken: Takeover, tls: Tls, folder: Path) -> None:
    if not tls.enabled:
        return
    ports = {"tls": tls.port_dns_over_tls, "quic": tls.port_dns_over_quic, "https": tls.port_https}
    taken.encrypted = {scheme: port for scheme, port in ports.items() if port}
    files = {"tls.cert": folder / tls.certificate_path, "tls.key": folder / tls.private_key_path}
    if all(os.access(path, os.R_OK) and path.is_file() for path in files.values()):
        taken.keys |= {key: str(path) for key, path in files.items()}
    else:
        taken.leave("the certificate", "it is in no file that can be read here; set cert and key in [tls]")
    if tls.server_name:
        taken.keys |= {"local.server_name": tls.server_name, "admin.hosts": [tls.server_name]}
    if tls.port_dnscrypt:
        taken.leave("DNSCrypt", "it is not spoken")
