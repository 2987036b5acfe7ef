"""Addresses and networks that come and go."""

import dns.message
import dns.rrset
import pytest

from tests.support.laptop import laptop_in
from tests.support.programs import wait_until
from tests.support.server import Server
from tests.support.service import command, stats
from tests.support.upstream import address_of, standard_reply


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
        wait_until(lambda: not served("2001:db8:5::9"))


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
        limits.resolution_time = 1
        forward = [{zone = ".", upstreams = ["10.9.0.1"], dnssec = false}]"""
    with serving(laptop, tmp_path, toml) as server:
        assert "SERVFAIL" in laptop.dig("@127.0.0.1", "shop.example")
        working.append(True)
        assert "SERVFAIL" in laptop.dig("@127.0.0.1", "shop.example")
        laptop.ip("address add 192.168.7.2/24 dev wifi", "route add default via 192.168.7.1")
        wait_until(lambda: "the network has changed" in server.log)
        assert laptop.dig("@127.0.0.1", "+short", "shop.example").strip() == address_of("shop.example")
