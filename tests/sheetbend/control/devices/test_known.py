"""Devices that are known by their address or MAC address, and those that have only asked."""

import subprocess
import sys

import dns.message
import dns.rcode

from sheetbend.control.control_socket import call
from tests.support.hierarchy.namespace import private_network
from tests.support.programs import PATIENCE, need, wait_until
from tests.support.server import Server
from tests.support.settings_api import household

MAC, OTHER_MAC, SERVER_MAC = "02:00:00:00:00:30", "02:00:00:00:00:31", "02:00:00:00:00:01"
ASK = """
import socket, sys
port, query, *pairs = sys.argv[1:]
for source, server in zip(pairs[::2], pairs[1::2]):
    family, *_, place = socket.getaddrinfo(server, port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as sock:
        sock.settimeout(20)
        sock.bind(socket.getaddrinfo(source, 0)[0][4])
        sock.sendto(bytes.fromhex(query), place)
        print(sock.recv(512)[3] & 15)
"""


async def test_addresses_name_a_client_within_allow_and_every_group_reaches_middleware(tmp_path, upstream):
    met = {}

    async def note(request, call_next):
        met[request.client.address] = request.client.name, request.client.group
        return await call_next(request)

    groups = [{"name": "kids"}, {"name": "guests", "networks": ["10.2.0.0/16"]}]
    clients = [
        {"name": "floor", "addresses": ["10.2.1.0/24", "fd00:1::/64"]},
        {"name": "tablet", "addresses": ["10.2.1.30", "198.51.100.30"], "group": "kids"},
    ]
    wanted = {
        "10.2.1.30": ("tablet", "kids"),
        "10.2.1.31": ("floor", "guests"),
        "10.2.2.1": ("", "guests"),
        "fd00:1::9": ("floor", ""),
        "10.3.0.1": ("", ""),
    }
    async with household(tmp_path, upstream, [note], local={"groups": groups}, clients=clients) as home:
        for address in wanted:
            await home.server.resolve("a.example", client=address)
        assert met == wanted
        assert (await home.server.resolve("a.example", client="198.51.100.30")).rcode() == dns.rcode.REFUSED
        assert "  group: kids" in await home.server._plane.explain("a.example", "A", "10.2.1.30")


async def test_a_device_shows_up_without_a_history_and_can_then_be_named(tmp_path, upstream, monkeypatch):
    for module in "node.devices", "control.devices.seen":
        monkeypatch.setattr(f"sheetbend.{module}.MOST_SIGHTINGS", 4)
    keys = {"local": {"hosts": [tmp_path / "hosts"]}, "history": {"skip": ["10.0.9.0/24"]}}
    (tmp_path / "hosts").write_text("10.0.0.7 tv.lan")
    async with household(tmp_path, upstream, **keys) as home:
        for address in "10.0.0.7", "10.0.9.1", "198.51.100.1":
            await home.server.resolve("a.example", client=address)
        (seen,) = await home.call("GET", "devices")
        assert (seen["source"], seen["addresses"], seen["host_name"]) == ("seen", ["10.0.0.7"], "tv.lan")
        await home.add("groups", name="kids")
        await home.add("devices", name="TV", addresses=seen["addresses"], group="kids")
        (named,) = await home.call("GET", "devices")
        assert (named["source"], named["current_group"], named["last_seen"]) == ("store", "kids", seen["last_seen"])
        for host in range(10):
            await home.server.resolve("a.example", client=f"10.0.1.{host}")
        assert (await home.show("devices")).keys() == {"TV", *(f"10.0.1.{host}" for host in range(6, 10))}


def test_a_mac_address_holds_from_the_first_query_of_each_new_address(tmp_path):
    """The device knows the server's MAC address already, so nothing but its query tells the server of it."""
    ip = need("ip", "iproute2")
    tables = f"[[clients]]\nname = 'tablet'\nmac = ['{MAC}']\ngroup = 'kids'\n[[local.groups]]\nname = 'kids'"
    server = Server(tmp_path, "udp://127.0.0.1:9", ["udp"], top="workers = 2", tables=tables, host="0.0.0.0")
    port = server.ports["udp"]
    server.config.write_text(server.config.read_text().replace('"]', f'", "udp://[::]:{port}"]', 1))
    pairs = [
        ("10.9.0.30", "10.9.0.1"),
        ("fd09::30", "fd09::1"),
        ("fd09::31", "fd09::1"),
        ("fe80::30%lan", "fe80::1%lan"),
    ]

    with private_network([]) as device:

        def run(*words, **options):
            options |= {"text": True, "timeout": PATIENCE, "stdout": subprocess.PIPE}
            return subprocess.run(device.command(*words), check=True, **options).stdout

        def rcodes():
            query = dns.message.make_query("games.example", "A", flags=0).to_wire().hex()
            return set(map(int, run(sys.executable, "-Sc", ASK, port, query, *sum(pairs, ())).split()))

        def link(name, addresses):
            lines = [
                f"address add {each.partition('%')[0]}{'/64 nodad' if ':' in each else '/24'}" for each in addresses
            ]
            return "".join(f"{line} dev {name}\n" for line in lines) + f"link set {name} up\n"

        server.prefix = device.command("unshare", "--net")
        with server:
            inside = ["nsenter", f"--target={server.process.pid}", "--net", ip]
            peer = f"peer name wan address {SERVER_MAC} netns {server.process.pid}"
            sources, servers = zip(*pairs, strict=True)
            run(ip, "-batch", "-", input=f"link add lan address {MAC} type veth {peer}\n{link('lan', sources)}")
            run(*inside, "-batch", "-", input="link set lo up\n" + link("wan", set(servers)))
            known = "".join(f"neigh replace {each.partition('%')[0]} lladdr {SERVER_MAC} dev lan\n" for each in servers)
            run(ip, "-batch", "-", input=known)
            wait_until(lambda: "state UP" in run(*inside, "link", "show", "wan"), "the link")
            call(server.config, "add_rule", "block", "games.example", "", "kids")
            assert "lladdr" not in run(*inside, "neigh", "show", "10.9.0.30")
            assert rcodes() == {dns.rcode.NXDOMAIN}
            (tablet,) = call(server.config, "show", "devices")
            assert (tablet["seen_mac"], len(tablet["seen_addresses"])) == (MAC, 4)

            # Another device takes over the addresses.
            run(ip, "-batch", "-", input=f"link set lan address {OTHER_MAC}\n{known}")
            run(*inside, "neigh", "flush", "dev", "wan")
            assert dns.rcode.NXDOMAIN not in rcodes()
            stranger = call(server.config, "show", "devices")[1]
            assert (stranger["source"], stranger["mac"], len(stranger["seen_addresses"])) == ("seen", [OTHER_MAC], 4)
