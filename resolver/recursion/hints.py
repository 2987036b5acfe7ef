"""The root servers, as IANA publishes them in named.root."""

from resolver.lookup.names import Name
from resolver.lookup.routing import Address

Hints = dict[Name, tuple[Address, ...]]

_ROOT_SERVERS = {
    b"a": ("198.41.0.4", "2001:503:ba3e::2:30"),
    b"b": ("170.247.170.2", "2801:1b8:10::b"),
    b"c": ("192.33.4.12", "2001:500:2::c"),
    b"d": ("199.7.91.13", "2001:500:2d::d"),
    b"e": ("192.203.230.10", "2001:500:a8::e"),
    b"f": ("192.5.5.241", "2001:500:2f::f"),
    b"g": ("192.112.36.4", "2001:500:12::d0d"),
    b"h": ("198.97.190.53", "2001:500:1::53"),
    b"i": ("192.36.148.17", "2001:7fe::53"),
    b"j": ("192.58.128.30", "2001:503:c27::2:30"),
    b"k": ("193.0.14.129", "2001:7fd::1"),
    b"l": ("199.7.83.42", "2001:500:9f::42"),
    b"m": ("202.12.27.33", "2001:dc3::35"),
}

ROOT_HINTS: Hints = {
    (b"net", b"root-servers", letter): tuple(map(Address, hosts)) for letter, hosts in _ROOT_SERVERS.items()
}
