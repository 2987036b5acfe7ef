"""Servers and zones as the users of Unbound, dnsmasq, AdGuard Home, Blocky and systemd-resolved write them.

What has one meaning is taken. The rest raises ValueError with our spelling of it.
"""

import base64
import io
import json
import re
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

from transports.endpoint import is_address, shown

SCHEMES = {"tcp-tls": "tls", "dot": "tls", "doh": "https", "doq": "quic", "doh3": "h3", "tcp+udp": "udp", "dns": "udp"}
SCHEMES |= {scheme: scheme for scheme in ("udp", "tcp", "tls", "https", "http", "quic", "h3")}
STAMPS = {0: "udp", 2: "https", 3: "tls", 4: "quic"}

_WITH_KEY = re.compile(
    r"(?:server|dns|fallbackdns|forward-addr|stub-addr|interface|listen-address) ?(?:=|: ) *(.+)", re.I
)
_WITH_ZONES = re.compile(r"/(.*)/([^/]*)|\[/(.*?)/\](.*)")
_ADDRESS = re.compile(r"(?P<host>\[.*\]|[^@#/]*?)(?:[@#](?P<port>\d+))?(?P<path>/[^#]*)?(?:#(?P<name>.*))?")


def server_url(typed: str) -> str:
    """Rewrites a server from another resolver's spelling to our URL. Any other text stays as it is."""
    text = typed.strip()
    if keyed := _WITH_KEY.fullmatch(text):
        text = keyed[1]
    _refuse_what_is_no_url(text)
    scheme, colon, rest = text.partition(":")
    if colon and scheme.lower() in SCHEMES:
        scheme, rest = SCHEMES[scheme.lower()], rest.removeprefix("//")
    elif "://" in text:
        return text
    else:
        scheme, rest = "", text
    if not (parts := _ADDRESS.fullmatch(rest)):
        if re.fullmatch(r"[\d.]+(#\d+)?@[\w.#]+", rest) and is_address(address := re.split("[@#]", rest)[0]):
            raise ValueError(f"a source address or interface cannot be chosen; write {address}")
        return text
    host, port, path, name = parts.groups("")
    if re.fullmatch(r"[\d.:]+%.+", host) and not is_address(host):
        raise ValueError(f"an interface cannot be chosen for this address; leave out %{host.partition('%')[2]}")
    if ":" in host and is_address(host):
        host = f"[{host}]"
    if not scheme and (name or port == "853"):  # as Unbound and systemd-resolved write DNS over TLS
        scheme = "tls"
    return f"{scheme and f'{scheme}://'}{host}{port and f':{port}'}{path}{name and f'#{name}'}"


def listener_url(typed: object) -> str:
    text = str(typed).strip()
    if port := re.fullmatch(r"(\w+://)?(?:\*?:)?(\d+)", text):
        hosts = " or ".join(f'"{port[1] or ""}{host}:{port[2]}"' for host in ("127.0.0.1", "0.0.0.0"))
        raise ValueError(f"a listener needs an address too; write {hosts}")
    return server_url(text)


def _refuse_what_is_no_url(text: str) -> None:
    if text.lower().startswith("sdns://"):
        raise ValueError(f"DNS stamps are not read; {_stamp(text[7:])}")
    if routed := _WITH_ZONES.fullmatch(text):
        zones = (routed[1] or routed[3] or ".").split("/")
        zone = json.dumps(zones[0] if len(zones) == 1 else zones, ensure_ascii=False)
        urls = [server_url(each) for each in (routed[2] or routed[4] or "ADDRESS").split()]
        servers = json.dumps(urls, ensure_ascii=False)
        raise ValueError(f"a zone needs a [[forward]] table of its own; write zone = {zone} and upstreams = {servers}")
    words = [shown(word) for word in re.split(r"[\s,;]+", text)]
    if len(words) > 1 and not re.search("[/@]", words[0].partition("://")[2] or words[0]) and "@" not in text:
        raise ValueError(f"give each server a string of its own, as in {json.dumps(words, ensure_ascii=False)}")


def _stamp(text: str) -> str:
    """Returns advice on what to write for a DNS stamp.

    A stamp has a protocol, 8 bytes of properties, and then fields that each begin with their length.
    """

    def field() -> bytes:
        length = data.read(1)[0]
        value = data.read(length & 0x7F)
        return field() if length & 0x80 else value  # of a set of hashes, more follow

    with suppress(ValueError, LookupError):
        data = io.BytesIO(base64.urlsafe_b64decode(text + "=="))
        scheme, address = STAMPS[data.read(9)[0]], field().decode()
        if scheme == "udp":
            return f"write {address!r}"
        _, host, path = field(), field().decode(), field().decode() if scheme == "https" else ""
        name = host.partition(":")[0]
        return f"write {f'{scheme}://{address}{path}#{name}' if address else f'{scheme}://{host}{path}'!r}"
    return "write a tls://, https:// or quic:// URL, as DNSCrypt is not supported"


def record_advice(typed: str) -> str | None:
    """Returns advice on how to write, as a record, a name and an address from dnsmasq or a hosts file."""
    words = [word for word in re.split(r"[\s/,=]+|: ", re.sub(r"^(address|host-record)=", "", typed.strip())) if word]
    addresses = [word for word in words if is_address(word)]
    if len(words) != 2 or len(addresses) != 1:
        return None
    (name,) = {*words} - {*addresses}
    record = f"{name} {'AAAA' if ':' in addresses[0] else 'A'} {addresses[0]}"
    return f'a record needs its type; write "{record}"' + f', and "*.{record}" for the names below it' * ("/" in typed)


def zone_names(typed: str) -> list[str]:
    """Reads `*.lan`, `.lan`, `~lan`, `/lan/`, `[/lan/]` and `||lan^` as `lan`, and a network as its reverse zones."""
    text = typed.strip()
    if several := re.fullmatch(r"/(.+)/|\[/(.+)/\]", text):
        return [name for each in (several[1] or several[2]).split("/") for name in zone_names(each)]
    with suppress(ValueError):
        return _reverse_zones(ip_network(text, strict=False))
    if text in ("*", "*.", "#", "~."):
        return ["."]
    return [re.sub(r"^(?:\|\||~?\*?\.(?=[^.])|~)|\^$", "", text)]


def _reverse_zones(network: IPv4Network | IPv6Network) -> list[str]:
    """Returns a network's reverse zones. A label stands for 8 or 4 bits, so there may be several."""
    bits = 8 if network.version == 4 else 4
    length = -(-network.prefixlen // bits) * bits
    cut = (network.max_prefixlen - length) // bits
    parts = network.subnets(new_prefix=length)
    return [ip_address(part.network_address.packed).reverse_pointer.split(".", cut)[-1] for part in parts]
