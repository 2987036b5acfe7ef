import subprocess
import sys

import pytest

from tests.support.hierarchy.namespace import private_network

SCRIPT = """link add near type veth peer name far
address add 2001:db8:1::5/64 dev near
address add 2001:db8:2::5/128 dev near
address add 2001:db8:3::5/56 dev far
address add 192.0.2.1/24 dev far
"""
PRINT = "from transports.server.lan import Lan; print(*sorted(Lan()))"


def test_the_lan_is_the_ipv6_subnets_of_all_interfaces_but_loopback():
    with private_network(["2001:db8:9::1/64"]) as namespace:
        if subprocess.run(namespace.command("ip", "-batch", "-"), input=SCRIPT, text=True, check=False).returncode:
            pytest.skip("this system has no veth interfaces")
        found = subprocess.check_output(namespace.command(sys.executable, "-c", PRINT), text=True)
    assert found.split() == ["2001:db8:1::/64", "2001:db8:2::/64", "2001:db8:3::/56"]
