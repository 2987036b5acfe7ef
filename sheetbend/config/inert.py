"""Finds settings that have no effect beside the others. They are no errors: one may turn a feature off for a while."""

from collections.abc import Iterator
from ipaddress import IPv4Network, IPv6Network

import dns.name
from pydantic import BaseModel

from sheetbend.config.local import Source
from sheetbend.config.schema import Config

MAPPED = IPv6Network("::ffff:0:0/96")


def inert_settings(config: Config) -> list[str]:
    """Returns a sentence on each setting that has no effect."""
    found = [
        (f"{place}.{key}", reason)
        for place, table, keys, inert, reason in _conditions(config)
        for key in keys.split()
        if inert and getattr(table, key) != type(table).model_fields[key].default
    ]
    found += _networks(config)
    if not set(config.local.trusted_lists) <= set(_lists(config)):
        found.append(("a URL in local.trusted_lists", "no list has exactly that URL"))
    for group in config.local.groups:
        if group.by_path is False and not config.has_members(group):
            found.append((f"the group {group.name}", "no client can join it; give it networks or devices"))
    unfit = [
        f"the stored {kind[:-1]} {key.partition('?')[0]} does not fit: {fault}"
        for (kind, key), fault in config.faults.items()
    ]
    return [*config._remarks, *unfit, *dict.fromkeys(f"{key} has no effect, since {reason}" for key, reason in found)]


def _conditions(config: Config) -> Iterator[tuple[str, BaseModel, str, bool, str]]:
    """Yields a table's name, the table, some of its keys, whether they have no effect, and the reason."""
    local, cache, schemes = config.local, config.cache, {listener.scheme for listener in config.listen}
    for zone in config.forward:
        place, servers = f"forward ({zone.zone})" if len(config.forward) > 1 else "forward", zone.upstreams
        plain = not any(server.encrypted for server in (*servers, *zone.bootstrap))
        yield place, zone, "ca_file", plain, "no upstream is encrypted; DNS over TLS is tls://ADDRESS#NAME"
        yield place, zone, "bootstrap", all(each.numeric for each in servers), "no upstream is given by name"
        yield place, zone, "strategy", len(servers) == 1, "there is one upstream"
    forwarded = any(zone.zone == dns.name.root for zone in config.forward)
    yield "recursion", config.recursion, "root_hints prime", forwarded, "the zone . is forwarded"
    iterating = "qname_minimisation ipv4 ipv6 allow_loopback"
    yield "recursion", config.recursion, iterating, forwarded and not config.stub, "the zone . is forwarded"
    validating = "trust_anchors negative_anchors aggressive_nsec time_servers"
    yield "dnssec", config.dnssec, validating, not config.dnssec.enabled, "validation is off"
    yield "cache", cache, "shared_timeout", not cache.shared, "cache.shared is not set"
    yield "cache", cache, "stale_wait", not cache.serve_stale, "cache.serve_stale is 0"
    yield "local", local, "dns64_prefix", not local.dns64, "local.dns64 is off"
    yield "local", local, "rebinding_exceptions", not local.rebinding_protection, "local.rebinding_protection is off"
    no_url = not any(isinstance(each, str) for each in _lists(config))
    downloading = "refresh download_ca_file download_timeout download_bytes"
    yield "local", local, downloading, no_url, "no list is a URL; files are read at a reload"
    yield "admin", config.admin, "hosts", not config.admin.listen, "admin.listen is not set"
    plain = not any(listener.encrypted for listener in filter(None, (*config.listen, config.admin.listen)))
    certifying = "cert names acme certificates ticket_secret_file"
    yield "tls", config.tls, certifying, plain, "no listener is encrypted; DNS over TLS is tls://ADDRESS"
    no_http = not schemes & {"http", "https", "h3"}
    yield "proxy", config.proxy, "headers_from", no_http, "no listener speaks HTTP"
    yield "limits", config.limits, "http_header_bytes", no_http, "no listener speaks HTTP"
    yield "limits", config.limits, "quic_unproven", not schemes & {"quic", "h3"}, "no listener speaks QUIC"
    yield "limits", config.limits, "udp_answer_bytes", "udp" not in schemes, "no listener is udp://"


def _lists(config: Config) -> list[Source]:
    tables = (config.local, *config.local.groups)
    return [each for table in tables for each in (*table.blocklists, *table.allowlists, *table.rpz)]


def _networks(config: Config) -> Iterator[tuple[str, str]]:
    groups = {f"the group {group.name}": group.networks for group in config.local.groups}
    proxies = {f"proxy.{key}": networks for key, networks in config.proxy}
    access = {"allow": config.allow, "deny": config.deny, "limits.exempt": config.limits.exempt}
    for key, networks in {**access, **proxies, **groups}.items():
        for network in networks:
            if isinstance(network, IPv6Network) and network.subnet_of(MAPPED):
                ours = IPv4Network((network.network_address.packed[12:], network.prefixlen - 96))
                yield f"{network} in {key}", f"IPv4 clients go by their own addresses; write {ours}"
            elif key in groups and not config.allow_attached and not any(map(network.overlaps, config.allow)):
                yield f"{network} in {key}", "allow leaves it out"
