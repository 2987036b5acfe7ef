"""Every run is in a network namespace, where doctor can reach nothing but our own servers."""

import sys
import time

import dns.message
import dns.rcode
import pytest

from sheetbend.config.schema import Config
from sheetbend.doctor.machine import check_ports, check_server
from tests.support.hierarchy import sample
from tests.support.hierarchy.authority import respond
from tests.support.hierarchy.zones import DAY, Zone
from tests.support.laptop import laptop_in
from tests.support.programs import free_port, running, wait_until
from tests.support.server import SHEETBEND, Server
from tests.support.upstream import standard_reply

FORWARD = 'forward = [{zone = ".", upstreams = ["10.9.0.1"], dnssec = false}]'


@pytest.fixture
def laptop(tmp_path):
    with laptop_in(tmp_path) as machine:
        yield machine


@pytest.fixture
def doctor(laptop, tmp_path):
    def run(toml, status):
        """Its lines, each finding with its remedy."""
        (tmp_path / "doctor.toml").write_text(f'state_dir = "state"\n{toml}')
        result = laptop.sheetbend("doctor", "--config", tmp_path / "doctor.toml")
        assert (result.returncode, result.stderr) == (status, ""), result.stdout
        return result.stdout.replace("\n       remedy:", " ->").splitlines()

    return run


def faults(lines):
    return [line.removeprefix("FAULT  ") for line in lines if line.startswith("FAULT")]


def refusing(query):
    reply = dns.message.make_response(query)
    reply.set_rcode(dns.rcode.REFUSED)
    return reply


def test_each_fault_has_its_remedy(laptop, doctor, tmp_path):
    laptop.resolver("10.9.0.1")
    laptop.resolver("10.9.0.2", refusing)
    (tmp_path / "good").write_text("ads.example")
    (tmp_path / "bad").write_text("<html>")
    other = Server(tmp_path / "other", "udp://10.9.0.1", ("tls",))
    other.prefix = laptop.prefix
    holder = (
        "import socket, time; s = socket.create_server(('127.0.0.1', 8053)); print('held', flush=1); time.sleep(60)"
    )
    toml = f"""listen = ["127.0.0.1:8053", "tls://192.168.7.2"]
        local.blocklists = ["good", "bad", "https://127.0.0.1:1/list?key=secret"]
        stub = [{{zone = "corp", servers = ["10.9.0.1"]}}]
        [[forward]]
        upstreams = ["10.9.0.1", "10.9.0.2", "tcp://10.9.0.1", "{other.url("tls")}", "2001:db8::53", "system"]
        dnssec = false
        [[forward]]
        zone = "lan"
        upstreams = ["{other.url("tls")}"]
        ca_file = "{other.ca_file}"
    """
    with other, running([*laptop.prefix, sys.executable, "-c", holder], tmp_path / "holder") as process:
        wait_until((tmp_path / "holder").read_text)
        lines = doctor(toml, status=1)
    expected = [
        ("tcp://127.0.0.1:8053 is in use by python", f"(process {process.pid}) -> stop that program"),
        ("tls://192.168.7.2:853: this machine does not have", "correct `listen`"),
        ("udp://10.9.0.2:53", "have its operator allow"),
        ("tcp://10.9.0.1:53: unreachable", "check its address and port"),
        ("certificate not trusted", "ca_file"),
        ("[2001:db8::53]", "no IPv6 route to it; use the upstream's IPv4 address; behind a login page, run"),
        ("upstream system", "join a network"),
        ("stub zone corp. is not authoritative", "use [[forward]]"),
        ("bad: 0 loaded", "check its format"),
        ("https://127.0.0.1:1/list cannot be downloaded", "check its URL"),
    ]
    for line, (cause, remedy) in zip(faults(lines), expected, strict=True):
        assert cause in line and remedy in line
    assert lines[-1] == "10 faults found"
    assert sum("its certificate is trusted" in line for line in lines) == 1
    assert "secret" not in str(lines)


def test_whether_the_system_really_uses_us(laptop, doctor, tmp_path):
    laptop.resolver("10.9.0.1")
    toml = f'listen = ["127.0.0.1"]\n{FORWARD}'
    server = Server(tmp_path, None)
    server.config.write_text(f'state_dir = "state"\n{toml}')
    server.prefix = laptop.prefix
    with server:
        laptop.resolv_conf.write_text("nameserver 127.0.0.1\n")
        lines = doctor(toml, status=0)
        assert "ok     udp://127.0.0.1:53 is held by the running server" in lines
        assert lines[-2:] == ["ok     the system asks us", "no faults found"]

        laptop.resolv_conf.write_text("nameserver 10.9.0.1\nnameserver 127.0.0.1\n")
        assert faults(doctor(toml, status=1)) == [
            "this machine's programs do not ask us, but 10.9.0.1 -> set nameserver in /etc/resolv.conf to 127.0.0.1"
        ]
    assert doctor(FORWARD, status=0)[-2].startswith("note   this machine's programs do not ask us")


def test_the_stored_settings_are_those_of_the_server_that_runs(laptop, tmp_path):
    laptop.resolver("10.9.0.1")
    laptop.resolver("10.9.0.2", refusing)
    server = Server(tmp_path, None)
    server.config.write_text(f'listen = ["127.0.0.1"]\n{FORWARD}')
    server.prefix = [*laptop.prefix, "env", f"SHEETBEND_STATE_DIR={tmp_path / 'elsewhere'}"]
    with server:
        assert laptop.sheetbend("settings", "add", "forwards", "zone=corp", "upstreams=10.9.0.2").returncode == 0
        found = laptop.sheetbend("doctor").stdout
    assert any("udp://10.9.0.2:53" in fault for fault in faults(found.splitlines())), found
    assert "ok     udp://127.0.0.1:53 is held by the running server" in found


def test_the_flags_are_those_of_the_server_that_runs(laptop, tmp_path):
    laptop.resolver("10.9.0.1")
    assert "this is about the default configuration" in laptop.sheetbend("explain", "localhost").stdout
    command = [*laptop.prefix, *SHEETBEND, "serve", "--forward", "10.9.0.1", "--no-dnssec"]
    with running(command, tmp_path / "log"):
        wait_until(lambda: "listening on" in (tmp_path / "log").read_text())
        found = laptop.sheetbend("doctor")
    assert found.returncode == 0 and "10.9.0.1" in found.stdout and "default config" not in found.stdout, found.stdout


def test_all_of_a_problems_remedy_is_shown():
    (finding,) = check_server({"problems": ["Names do not resolve; check the network; behind a login page, log in."]})
    assert finding.remedy == "check the network; behind a login page, log in."


def test_a_port_is_not_taken_for_the_running_servers_because_its_digits_begin_alike():
    config = Config(listen=[f"udp://127.0.0.1:{(port := free_port()) // 10}"])
    (finding,) = check_ports(config, {"listeners": [f"udp://127.0.0.1:{port}"]})
    assert "running server" not in finding.text


@pytest.mark.parametrize(
    ("network", "found"),
    [
        ("only UDP", []),
        ("the clock is behind", ["the root's signatures show the clock to be at least"]),
        ("intercepted", ["port 53 is intercepted", "the root's keys cannot be validated"]),
        ("blocked", ["port 53 is blocked", "the root's keys cannot be validated"]),
    ],
)
def test_recursion(laptop, doctor, tmp_path, network, found):
    now = int(time.time()) + 30 * DAY * ("clock" in network)
    zones = sample.sign(now, sample.delegate([Zone(".", {"a.root-servers.net.": sample.ROOT})]))
    (tmp_path / "hints").write_text(f". NS a.\na. A {sample.ROOT}\na. AAAA 2001:db8::1\n")
    (tmp_path / "anchors").write_text(f". 9 IN DS {zones[0].ds()}\n")
    if network == "blocked":
        laptop.ip(f"address add {sample.ROOT} dev lo")
    else:
        laptop.resolver(sample.ROOT, standard_reply if network == "intercepted" else lambda q: respond(zones, q))
    lines = doctor('recursion.root_hints = "hints"\ndnssec.trust_anchors = "anchors"', status=1)
    found = found if network in ("intercepted", "blocked") else ["TCP port 53 is blocked over IPv4", *found]
    assert [line[: len(start)] for line, start in zip(faults(lines), found, strict=True)] == found
    if network == "only UDP":
        assert any(line.startswith("note   there is no IPv6 route") for line in lines)
        assert "ok     the root's keys validate, so the clock is about right" in lines


def test_a_plain_upstream_that_the_network_answers_for(laptop, doctor):
    for address in ("9.9.9.9", "192.0.2.254"):
        laptop.resolver(address)
    (fault,) = faults(doctor(FORWARD.replace("10.9.0.1", "9.9.9.9"), status=1))
    assert fault.startswith("port 53 is intercepted") and "tls://" in fault
