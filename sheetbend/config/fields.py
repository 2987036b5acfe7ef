"""Kinds of value that several tables share."""

import re
from contextlib import suppress
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import dns.exception
import dns.name
from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainValidator,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from boundary.networks import Network
from sheetbend.config.spellings import server_url, zone_names
from transports.endpoint import Endpoint, is_address, parse_server, shown, split_url

NETWORK_WORDS = dict.fromkeys(("*", "any", "all"), '"0.0.0.0/0" and "::/0"') | {"localhost": '"127.0.0.0/8" and "::1"'}


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("must be a string in quotes")
    return value


def parse_name(value: object) -> dns.name.Name:
    """Reads a domain name as people type it: in any letter case, international, with or without the last dot."""
    try:
        if not (name := text(value).strip()):
            raise ValueError('must not be empty; the root is "."')
        return dns.name.from_text(name, idna_codec=dns.name.IDNA_2008_Practical).canonicalize()
    except dns.exception.DNSException as error:
        cause = "" if "@" in str(value) else f": {error}"  # it may quote a URL's password
        raise ValueError(f"{shown(str(value))!r} is not a domain name{cause}") from None


def parse_zones(value: object) -> list[dns.name.Name]:
    """Reads a zone's name, a network for its reverse zones, or a list of those, in any resolver's spelling."""
    if isinstance(value, list | tuple) and value:
        return list(dict.fromkeys(zone for each in value for zone in parse_zones(text(each))))
    return [parse_exact_name(name) for name in zone_names(text(value))]


def parse_exact_name(value: object) -> dns.name.Name:
    """Reads a name, but refuses a pattern, URL or list, which would match nothing. With a backslash, any passes."""
    name, typed = parse_name(value), text(value).strip()
    marks = b"-_/" if name.is_subdomain(dns.name.from_text("arpa")) else b"-_"  # RFC 2317 has "/"
    usual = all(label.translate(None, marks).isalnum() or not label.strip(marks) for label in name.labels)
    if "\\" in typed or (usual and not re.fullmatch(r"\d+(\.\d+)+\.?", typed)):
        return name
    if is_address(typed):
        advice = "it is an address"
    elif re.fullmatch(r"\d[\d./*]*", typed):
        advice = "a network is written as in 192.168.7.0/24"
    elif re.search(r"[\s,;]", typed):
        advice = "give each name a string of its own, in a list"
    elif "*" in typed:
        advice = f"a zone holds all names below it, so write {typed.rpartition('*')[2].partition('.')[2] or '.'}"
    else:
        advice = f"write {host}" if (host := host_of(typed)) != typed else "it takes letters, digits, - and _"
    raise ValueError(f"{shown(typed)!r} is not a domain name; {advice}")


def each_zone(tables: Any, validate: ValidatorFunctionWrapHandler) -> tuple[Any, ...]:
    """Copies a table whose `zone` stands for several, once for each."""
    return tuple(
        table.model_copy(update={"zone": zone})
        for table, written in zip(validate(tables), tables, strict=True)
        for zone in (parse_zones(written.get("zone", ".")) if isinstance(written, dict) else [table.zone])
    )


def _all_zones(values: Any, validate: ValidatorFunctionWrapHandler) -> tuple[dns.name.Name, ...]:
    return tuple(parse_zones(values)) if validate(values) else ()


def parse_url(value: object) -> Endpoint:
    return parse_server(server_url(text(value)))


def https_url(typed: str, form: str = "a URL of the form https://host/path") -> str:
    """Checks a URL that we download from. `form` is what the message asks for if it is wrong."""
    url = split_url(typed.strip())
    if url.username is not None:
        raise ValueError("a user name or a password cannot be sent; leave it out")
    if url.scheme != "https" or not url.hostname or url.port == 0:
        raise ValueError(f"must be {form}")
    return url.geturl()


def checked_network(value: object) -> Network:
    try:
        return ip_network(text(value).strip(), strict=False)
    except ValueError:
        advice = NETWORK_WORDS.get(str(value).lower(), '"192.168.1.0/24", or one address')
        raise ValueError(f"{shown(str(value))!r} is not a network; write {advice}") from None


def host_of(typed: str) -> str:
    """Returns the host of a URL that was pasted, with or without its scheme. A plain name stays as it is."""
    typed = typed.strip()
    is_reverse = typed.lower().removesuffix(".").endswith((".in-addr.arpa", ".ip6.arpa"))  # RFC 2317 has "/"
    if is_reverse or not re.search(r"[/?#]|^[^:]*:\d+$", typed):
        return typed
    with suppress(ValueError):
        return urlsplit(typed if "://" in typed else f"//{typed}").hostname or typed
    return typed


def from_folder(path: Path, info: ValidationInfo) -> Path:
    """Makes a path absolute, from the configuration file's folder. Links stay unresolved, as they may be swapped."""
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    if re.match(r"[a-z]+:/", str(path)):
        raise ValueError("must be a path, not a URL")
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL character")
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path.parts[0]} is not the home directory of any user") from None


ConfigPath = Annotated[Path, AfterValidator(from_folder)]
ANY_CASE = BeforeValidator(lambda value: text(value).strip().lower())
"""Lets a key that takes one of a few words have it in any letter case."""
DomainName = Annotated[dns.name.Name, PlainValidator(parse_exact_name)]
Zone = Annotated[dns.name.Name, PlainValidator(lambda value: parse_zones(value)[0])]
"""The `zone` key of a table. If it stands for several zones, `each_zone` copies the table for the others."""
Zones = Annotated[tuple[Zone, ...], WrapValidator(_all_zones)]
Networks = tuple[Annotated[Network, PlainValidator(checked_network)], ...]
ServerUrl = Annotated[Endpoint, PlainValidator(parse_url)]
