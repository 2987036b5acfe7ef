"""The URLs that name listeners and servers."""

import re
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

DEFAULT_PORTS = {"udp": 53, "tcp": 53, "tls": 853, "https": 443, "http": 80, "quic": 853, "h3": 443}
DOH_PATH = "/dns-query"
_TEMPLATE = re.compile(r"\{[?&](\w+,)*dns(,\w+)*\}")
"""For a POST no variable is defined, so this expands to nothing (RFC 8484 §4.1)."""

BindAddress = tuple[bool, str, int]
"""What a listener occupies: whether it is UDP, the address and the port."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A listener or a server, as its URL describes it."""

    scheme: str
    host: str
    port: int
    path: str = ""
    server_name: str = ""
    """The name to expect in a server's certificate, where that is not the host."""

    @property
    def encrypted(self) -> bool:
        return self.scheme in ("tls", "https", "quic", "h3")

    @property
    def bind_address(self) -> BindAddress:
        return self.over_udp, self.host, self.port

    @property
    def over_udp(self) -> bool:
        return self.scheme in ("udp", "quic", "h3")

    @property
    def numeric(self) -> bool:
        """Whether the host is an address and not a name."""
        return is_address(self.host)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def public(self) -> str:
        """A listener's URL for messages and reports. A path of the user's own choosing may be a secret."""
        return f"{self.scheme}://{self.authority}{self.path if self.path in ('', DOH_PATH) else '/...'}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}" + (f"#{self.server_name}" if self.server_name else "")


def shown(url: str) -> str:
    """Returns a URL for use in a message, without what may be a password or a token in its query."""
    return re.sub(r"(?<!\{)\?.*", "?...", re.sub(r"(?s)^(\s*[\w+-]+://)?.*@", r"\1***@", url))


def split_url(url: str) -> SplitResult:
    """Splits a URL and checks its port. Raises ValueError, whose message repeats no password, as urllib's would."""
    try:
        parts = urlsplit(url)
        _ = parts.port
        if re.match(r"\w+://(?!localhost)[^/@.\[]*:\d*[/?#][^=]*@", url):  # user:12/34@host would pass for a port
            raise ValueError
    except ValueError as error:
        cause = "its port, or a password before its host, is malformed" if "@" in url else error
        raise ValueError(f"{shown(url)!r} is not a valid URL: {cause}") from None
    return parts


def parse_server(url: str, any_port: bool = False) -> Endpoint:
    """Reads a server's URL. With `any_port`, it may have port 0.

    Raises ValueError with a message for the user. A bare address is `udp://`, which includes TCP on truncation.
    """
    text = url.strip()
    if "://" not in text:
        text = f"udp://[{text}]" if ":" in text and is_address(text) else f"udp://{text}"
    parts = split_url(_TEMPLATE.sub("", text))
    url, port = shown(url), parts.port
    if parts.scheme not in DEFAULT_PORTS:
        raise ValueError(f"{url!r} has an unknown scheme; use one of {', '.join(DEFAULT_PORTS)}")
    if parts.username is not None:
        raise ValueError(f"{url!r} has a user name or a password, which cannot be sent; leave it out")
    if not parts.hostname:
        raise ValueError(f"{url!r} needs the form {parts.scheme}://host[:port]")
    if port == 0 and not any_port:
        raise ValueError(f"{url!r} needs a port from 1 to 65535")
    if "{" in parts.netloc + parts.path + parts.query:
        raise ValueError(f"{url!r} has a placeholder other than {{?dns}}; write its value")
    if re.search(r"\s|,\w+://", text):
        raise ValueError(f"{url!r} is not one URL; give each a string of its own, with no space in it")
    path = "" if parts.path == "/" else parts.path
    if parts.scheme in ("https", "http", "h3"):
        path = (path or DOH_PATH) + (f"?{parts.query}" if parts.query else "")
    elif path or parts.query:
        raise ValueError(f"{url!r} has a path, which only https://, http:// and h3:// take")
    name = parts.fragment.lower().removesuffix(".")
    endpoint = Endpoint(parts.scheme, parts.hostname, DEFAULT_PORTS[parts.scheme] if port is None else port, path, name)
    if name and not endpoint.encrypted:
        raise ValueError(f"{url!r} names a certificate, but {parts.scheme}:// is not encrypted")
    return endpoint


def parse_listener(url: str, any_port: bool = False) -> list[Endpoint]:
    """Reads a listener's URL. Raises ValueError with a message for the user. A bare address is UDP and TCP."""
    endpoint, bare, url = parse_server(url, any_port), "://" not in url, shown(url)
    if endpoint.server_name:
        raise ValueError(f"{url!r} names a certificate, which a listener gets from [tls]; leave out the # and the name")
    host = "127.0.0.1" if endpoint.host == "localhost" else endpoint.host
    if not is_address(host):
        raise ValueError(f"{url!r} must give an IP address to listen on, such as 127.0.0.1, [::1] or 0.0.0.0")
    if mapped := getattr(ip_address(host), "ipv4_mapped", None):
        raise ValueError(f"{url!r} has an IPv4 address in IPv6 form; write {mapped}")
    if not re.fullmatch(r"[!-~]*", endpoint.path) or "?" in endpoint.path:
        raise ValueError(f"{url!r} needs a path in ASCII, with no space and no query")
    schemes = ["udp", "tcp"] if bare else [endpoint.scheme]
    return [Endpoint(scheme, str(ip_address(host)), endpoint.port, endpoint.path) for scheme in schemes]


def is_loopback(host: str) -> bool:
    """Tells whether an address or a host name stands for this machine, without looking it up."""
    return ip_address(host).is_loopback if is_address(host) else host == "localhost"


def is_address(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True
