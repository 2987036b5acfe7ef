from ipaddress import ip_network

import pytest

from boundary.networks import client_key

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
