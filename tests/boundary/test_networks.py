from ipaddress import ip_network

import pytest

from boundary.networks import client_key, is_private, is_public

LAN = [ip_network("2001:db8:0:1::/64")]


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        ("192.0.2.1", "192.0.2.2", False),
        ("192.0.2.1", "::ffff:192.0.2.1", True),
        ("::ffff:192.0.2.1", "::ffff:192.0.2.2", False),
        ("64:ff9b::192.0.2.1", "64:ff9b::192.0.2.2", False),
        ("2001:db8::1", "2001:DB8::ffff:0:0:2", True),
        ("2001:db8::1", "2001:db8:0:2::1", False),
        ("2001:db8:0:1::1", "2001:db8:0:1::2", False),
        ("fd00::1", "fd00::2", False),
        ("fe80::1%eth0", "fe80::2%eth0", False),
    ],
)
def test_which_addresses_share_an_allowance(one, other, shared):
    assert (client_key(one, LAN) == client_key(other, LAN)) == shared


@pytest.mark.parametrize(
    ("addresses", "kind"),
    [
        ("10.0.0.1 172.31.0.1 192.168.0.1 100.64.0.1 169.254.0.1 127.0.0.1 0.0.0.0", "private"),
        ("::1 :: fd00::1 fe80::1%eth0 fec0::1 ::ffff:10.0.0.1", "private"),
        ("9.9.9.9 172.32.0.1 100.128.0.1 2620:fe::fe ::ffff:9.9.9.9", "public"),
        ("192.0.2.1 198.18.0.1 2001:db8::1", "neither"),
    ],
)
def test_private_and_public_addresses(addresses, kind):
    for address in addresses.split():
        assert (is_private(address), is_public(address)) == (kind == "private", kind == "public")
