"""Kinds of value that several tables share."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import dns.exception
import dns.name
from pydantic import AfterValidator, PlainValidator, ValidationInfo

from transports.endpoint import Endpoint, parse_server


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("must be a string in quotes")
    return value


def parse_name(value: object) -> dns.name.Name:
    """A domain name as a person types it: any letter case, international, with or without the last dot."""
    try:
        if not (name := text(value).strip()):
            raise ValueError('must not be empty; the root is "."')
        return dns.name.from_text(name, idna_codec=dns.name.IDNA_2008_Practical).canonicalize()
    except dns.exception.DNSException as error:
        raise ValueError(f"{value!r} is not a domain name: {error}") from None


def host_of(typed: str) -> str:
    """The host of what is copied from a browser's address bar, with or without the scheme. A name stays as it is."""
    typed = typed.strip()
    if typed.lower().removesuffix(".").endswith(".arpa") or not re.search(r"/|^[^:]*:\d+$", typed):  # RFC 2317 has "/"
        return typed
    with suppress(ValueError):
        return urlsplit(typed if "://" in typed else f"//{typed}").hostname or typed
    return typed


def _from_folder(path: Path, info: ValidationInfo) -> Path:
    """Relative paths start at the configuration file's folder. Links stay unresolved, as they may be swapped."""
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL character")
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path.parts[0]} is nobody's home directory") from None


ConfigPath = Annotated[Path, AfterValidator(_from_folder)]
DomainName = Annotated[dns.name.Name, PlainValidator(parse_name)]
ServerUrl = Annotated[Endpoint, PlainValidator(lambda value: parse_server(text(value)))]
