"""Addresses and networks that come and go."""

import shutil
import socket
import sys
from pathlib import Path

import dns.message
import dns.rrset
import pytest

from tests.support.laptop import laptop_in
from tests.support.programs import PATIENCE, wait_until
from tests.support.server import Server
from tests.support.service import command, stats
from tests.support.upstream import address_of, standard_reply
from transports.server.mmsg import Batches
from transports.server.options import IP_PKTINFO
from transports.server.udp_socket import UdpSocket


@pytest.fixture
def laptop(tmp_path):
    with laptop_in(tmp_path) as machine:
        yield machine


def serving(laptop, tmp_path, toml):
    server = Server(tmp_path, None)
    server.config.write_text(f'state_dir = "state"\n{toml}')
    server.prefix = laptop.prefix
    return server


def saying(address):
    def reply(query):
        message = dns.message.make_response(query, recursion_available=True)
        message.answer.append(dns.rrset.from_text(query.question[0].name, 3600, "IN", "A", address))
        return message

    return reply


def test_an_address_that_comes_late_and_one_with_a_scope(laptop, tmp_path):
    laptop.ip("address add fe80::53/64 dev wifi nodad")
    listen = '["127.0.0.1", "192.168.7.2", "[2001:db8::2]", "[fe80::53%wifi]", "[fe80::54%wifi]"]'
    with serving(laptop, tmp_path, f'listen = {listen}\nallow = ["0.0.0.0/0", "::/0"]\nworkers = 2') as server:
        assert laptop.dig("@127.0.0.1", "+short", "localhost") == "127.0.0.1\n"
        problems = wait_until(lambda: stats(server)["problems"])
        assert [text.split()[5] for text in problems] == ["192.168.7.2", "2001:db8::2", "fe80::54%wifi"]
        laptop.ip(*(f"address add {a} dev wifi nodad" for a in ("192.168.7.2/24", "2001:db8::2/64", "fe80::54/64")))
        for address in ("192.168.7.2", "2001:db8::2", "fe80::53%wifi", "fe80::54%wifi"):
            for transport in ("+notcp", "+tcp"):
                assert laptop.dig(f"@{address}", transport, "+short", "localhost") == "127.0.0.1\n"
        wait_until(lambda: stats(server)["health"] == "ok")


def test_attached_networks_are_allowed_as_they_come(laptop, tmp_path):
    clients = {"2001:db8:5::9": "::1", "100.99.1.1": "127.0.0.1", "203.0.113.9": "127.0.0.1"}
    laptop.ip(*(f"address add {client} dev lo" for client in (*clients, "2001:db8:6::9", "11.0.0.9")))

    def served(client, server="::1"):
        return "status: NOERROR" in laptop.dig(f"@{server}", "-b", client, "localhost")

    with serving(laptop, tmp_path, 'listen = ["127.0.0.1", "::1"]\nallow_attached = true') as server:
        assert not any(served(*each) for each in clients.items())
        wait_until(lambda: "refused 2001:db8:5::9, which is not in `allow`" in server.log)
        assert server.log.count("refused") == 1
        laptop.ip("address add 11.0.0.1/22 dev wifi")  # a provider's subnet
        laptop.ip(*(f"address add {a} dev wifi nodad" for a in ("2001:db8:5::1/64", "100.64.0.7", "203.0.113.1/24")))
        wait_until(lambda: all(served(*each) for each in clients.items()))
        assert not served("2001:db8:6::9")
        assert "status: REFUSED" in laptop.dig("@127.0.0.1", "-b", "11.0.0.9", "localhost")
        laptop.ip("address del 2001:db8:5::1/64 dev wifi")
        laptop.ip("address add 100.70.0.9/16 dev air", "route add default via 100.70.0.1")  # a provider's NAT
        wait_until(lambda: not served("2001:db8:5::9") and not served("100.99.1.1", "127.0.0.1"))


def test_system_follows_the_network_and_never_leads_to_us(laptop, tmp_path):
    laptop.resolver("10.1.0.1", saying("10.1.1.1"))
    laptop.resolver("10.2.0.1", saying("10.2.2.2"))
    laptop.resolv_conf.write_text("nameserver 127.0.0.1\nnameserver 127.0.0.53\n")
    toml = 'listen = ["127.0.0.1"]\n[[forward]]\nzone = "lan"\nupstreams = ["system"]\ndnssec = false'
    with serving(laptop, tmp_path, toml):
        assert "the system names no resolver but this one" in laptop.dig("@127.0.0.1", "nas.lan")
        for network in (1, 2):
            laptop.resolv_conf.write_text(f"# DHCP\nnameserver 127.0.0.1\nnameserver\t10.{network}.0.1 # x\n")
            expected = f"10.{network}.{network}.{network}\n"
            wait_until(lambda expected=expected: laptop.dig("@127.0.0.1", "+short", "nas.lan") == expected)


def test_a_portal(laptop, tmp_path):
    laptop.resolver("10.9.0.1")
    asked = laptop.resolver("10.1.0.1", saying("10.1.1.1"))
    toml = """listen = ["127.0.0.1"]
        local.rebinding_protection = true
        forward = [{zone = ".", upstreams = ["10.9.0.1"], dnssec = false}]"""

    def address():
        return laptop.dig("@127.0.0.1", "+short", "shop.example").strip()

    with serving(laptop, tmp_path, toml) as server:
        assert "names no resolver" in server.command("portal").stderr
        laptop.resolv_conf.write_text("nameserver 10.1.0.1")
        assert (address(), asked) == (address_of("shop.example"), [])
        assert "for 600 s, queries go to 10.1.0.1" in server.command("portal", "10m").stdout
        command(server, "reload")
        assert address() == "10.1.1.1"
        assert "sheetbend portal off" in stats(server)["problems"][0]
        server.command("portal", "off")
        assert (address(), stats(server)["health"]) == (address_of("shop.example"), "ok")
        command(server, "portal", "0.5")
        wait_until(lambda: stats(server)["health"] == "ok")
        assert address() == address_of("shop.example")


def test_failures_are_forgotten_when_the_network_changes(laptop, tmp_path):
    working = []
    laptop.resolver("10.9.0.1", lambda query: working and standard_reply(query))
    toml = """listen = ["127.0.0.1"]
        cache.failure_ttl = 300
        limits.resolution_time = 0.5
        forward = [{zone = ".", upstreams = ["10.9.0.1"], dnssec = false}]"""
    with serving(laptop, tmp_path, toml) as server:
        assert "SERVFAIL" in laptop.dig("@127.0.0.1", "shop.example")
        wait_until(lambda: not stats(server)["resolutions_pending"])  # the work outlasts the client's wait
        working.append(True)
        assert "SERVFAIL" in laptop.dig("@127.0.0.1", "shop.example")
        laptop.ip("address add 192.168.7.2/24 dev wifi", "route add default via 192.168.7.1")
        wait_until(lambda: "the network has changed" in server.log)
        assert laptop.dig("@127.0.0.1", "+short", "shop.example").strip() == address_of("shop.example")


def test_a_wildcard_answers_at_a_link_local_address(laptop, tmp_path):
    laptop.ip("address add fe80::53/64 dev wifi nodad", "address add fd00::9/64 dev wifi nodad")
    with serving(laptop, tmp_path, 'listen = ["::"]'):
        assert laptop.dig("@fe80::53%wifi", "-b", "fd00::9", "+short", "localhost") == "127.0.0.1\n"


def test_the_datagram_that_activates_a_wildcard_socket_is_answered_from_its_address(laptop):
    assert "\nPassPacketInfo=yes\n" in (Path(__file__).parents[3] / "conf/sheetbend.socket").read_text()
    with laptop.namespace.socket(socket.SOCK_DGRAM) as passed, laptop.namespace.socket(socket.SOCK_DGRAM) as client:
        passed.setsockopt(socket.IPPROTO_IP, IP_PKTINFO, 1)  # what that line does
        passed.bind(("0.0.0.0", 53))
        passed.setblocking(False)
        client.settimeout(PATIENCE)
        client.sendto(b"query", ("127.0.0.2", 53))
        batches = Batches(UdpSocket(passed))
        ((route, *_),) = wait_until(batches.receive)
        assert batches.send([(route, b"answer", None)]) == []
        assert client.recvfrom(100) == (b"answer", ("127.0.0.2", 53))


def test_the_next_networks_router_has_the_same_address(laptop, tmp_path):
    nas = ["10.1.1.1"]
    laptop.resolver("192.168.1.1", lambda query: saying(nas[0])(query))
    laptop.resolv_conf.write_text("nameserver 192.168.1.1")
    neighbour = "neighbour replace 192.168.1.254 dev wifi lladdr 02:00:00:00:00:0{}".format
    laptop.ip("address add 192.168.1.20/24 dev wifi", "route add default via 192.168.1.254", neighbour(1))
    server = serving(laptop, tmp_path, 'listen = ["127.0.0.1"]\n[[forward]]\nzone = "lan"\nupstreams = ["system"]')

    def is_current():
        return laptop.dig("@127.0.0.1", "+short", "nas.lan").split() == nas

    with server:
        assert is_current()
        nas[0] = "10.2.2.2"
        assert not is_current()
        laptop.ip(neighbour(2))
        wait_until(is_current)
    nas[0] = "10.3.3.3"
    laptop.ip(neighbour(3))
    with server:
        assert is_current()


def test_the_container_does_not_serve_its_gateway(laptop, tmp_path):
    laptop.ip("address add 172.17.0.2/16 dev wifi", "route add default via 172.17.0.254")
    laptop.ip("address add 10.89.0.7/24 dev air")
    script = """import pathlib, sys
from boundary.networks import within
from sheetbend.config.host_network import HostNetwork
from sheetbend.config.load import load
config = load(pathlib.Path(sys.argv[1]))
for change in ({}, {"allow_gateway": True}, {"allow": config.allow}):
    allow = HostNetwork.read(config.model_copy(update=change)).applied_to(config).allow
    print(*(each for each in sys.argv[2:] if not within(each, allow)))"""
    (tmp_path / "conf.d").mkdir()
    file = shutil.copy(Path(__file__).parents[3] / "conf/container.toml", tmp_path)
    proxies = ["172.17.0.254", "172.17.0.1", "172.17.0.2", "10.89.0.1", "10.89.0.7"]
    result = laptop.run(sys.executable, "-c", script, file, *proxies, "127.0.0.1", "172.17.0.3", "192.168.1.9")
    assert [line.split() for line in result.stdout.splitlines()] == [proxies, [], []], result.stderr


WITHOUT_IPV6 = """
import errno, socket
def __init__(self, family=-1, *rest, init=socket.socket.__init__, **options):
    if family == socket.AF_INET6:
        raise OSError(errno.EAFNOSUPPORT, "Address family not supported by protocol")
    init(self, family, *rest, **options)
socket.socket.__init__ = __init__
"""


def test_init_home_without_ipv6_and_with_the_routers_zone(laptop, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_IPV6)
    laptop.prefix += ["env", f"PYTHONPATH={tmp_path}"]
    router = laptop.resolver("192.168.1.254", saying("192.168.1.5"))
    assert not laptop.sheetbend("init", "home", "--address", "192.168.1.2", "--systemd", tmp_path / "units").returncode
    units = (tmp_path / "units/sheetbend.socket").read_text()
    assert ("ListenDatagram=0.0.0.0:53\n" in units, "[::]" in units, "\nPassPacketInfo=yes\n" in units) == (1, 0, 1)
    toml = (tmp_path / "units/sheetbend.toml").read_text().replace('["0.0.0.0", "::",', '["0.0.0.0:5300", "[::]:5300",')
    # The router has taken port 53 in this namespace.
    with serving(laptop, tmp_path, f'{toml}\n[[forward]]\nzone = "lan"\nupstreams = ["192.168.1.254"]'):
        assert laptop.dig("@127.0.0.1", "-p5300", "+short", "nas.lan") == "192.168.1.5\n"
        assert "dns.home.arpa. 300 IN A 192.168.1.2" in " ".join(
            laptop.dig("@127.0.0.1", "-p5300", "_dns.resolver.arpa", "SVCB").split()
        )
    assert router == ["nas.lan."]
