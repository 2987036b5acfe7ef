import os
import pwd
import resource
import shlex
import socket
import subprocess
import tempfile
from pathlib import Path

import dns.message
import dns.query
import psutil
import pytest

import sheetbend
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import stand_in_for
from sheetbend.control.sockets import Sockets
from tests.support.clients.sockets import connect
from tests.support.programs import PATIENCE, free_port, need, running, wait_until
from tests.support.queries import assert_serves
from tests.support.server import SHEETBEND, Server
from tests.support.service import command, fetch, issue, stats


@pytest.mark.parametrize("scheme", ["tls", "https", "quic", "udp", "tcp"])
def test_the_kdig_line_can_be_pasted(tmp_path, upstream, scheme):
    kdig = need("kdig", "knot-dnsutils")
    with Server(tmp_path / "a folder", upstream.url, (scheme,)) as server:
        (line,) = (line for line in server.log.splitlines() if line.startswith("  kdig "))
        assert "status: NOERROR" in subprocess.check_output([kdig, *shlex.split(line)[1:]], text=True)
        assert stats(server)["queries_by_transport"].keys() == {scheme}


def test_the_service_manager_is_told_and_the_descriptor_limit_raised(tmp_path, upstream, monkeypatch):
    server = Server(tmp_path, upstream.url)
    server.prefix = [need("prlimit", "util-linux"), "--nofile=256:1000"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0sheetbend-notify-{os.getpid()}")
        manager.settimeout(PATIENCE)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@sheetbend-notify-{os.getpid()}")
        monkeypatch.setenv("WATCHDOG_USEC", "30000000")

        def hear(*expected):
            for start in expected:
                wait_until(lambda start=start: manager.recv(100).startswith(start), start)

        with server:
            hear(b"READY=1", b"WATCHDOG=1")
            assert resource.prlimit(stats(server)["worker_pids"][0], resource.RLIMIT_NOFILE) == (1000, 1000)
            command(server, "reload")
            hear(b"RELOADING=1\nMONOTONIC_USEC=", b"READY=1")
            server.terminate()
            hear(b"STOPPING=1")


@pytest.mark.parametrize("datagram", [False, True])
def test_socket_activation(tmp_path, upstream, datagram):
    server = Server(tmp_path, upstream.url, ("udp" if datagram else "tls",), top="workers = 2")
    (port,) = server.ports.values()
    server.config.write_text(server.config.read_text().partition("\n")[2])  # without `listen`
    activate = [need("systemd-socket-activate", "systemd"), f"--listen=127.0.0.1:{port}"]
    activate += ["--datagram"] if datagram else ["--fdname=tls"]
    with running([*activate, *SHEETBEND, "serve", "--config", server.config], tmp_path / "log"):
        wait_until(lambda: "Listening on" in server.log)
        query = dns.message.make_query("example.com", "A")
        for _ in range(2):
            if datagram:
                assert dns.query.udp(query, server.host, PATIENCE, port).answer
            else:
                assert dns.query.tls(query, server.host, PATIENCE, port, verify=False).answer
            command(server, "reload")
        assert stats(server)["listeners"] == [server.url(*server.ports)]


def test_a_passed_socket_stands_in_only_for_its_own_address(tmp_path, upstream):
    server = Server(tmp_path, upstream.url, ("tcp",))
    port, url = server.ports["tcp"], server.url("tcp")
    urls = [url, url.replace("127.0.0.1", "127.0.0.2")]
    server.config.write_text(server.config.read_text().replace(f'["{url}"]', str(urls)))
    activate = [need("systemd-socket-activate", "systemd"), f"--listen=127.0.0.1:{port}"]
    with running([*activate, *SHEETBEND, "serve", "--config", server.config], tmp_path / "log"):
        wait_until(lambda: "Listening on" in server.log)
        for _ in range(2):
            for host in ("127.0.0.1", "127.0.0.2"):
                assert dns.query.tcp(dns.message.make_query("example.com", "A"), host, PATIENCE, port).answer
            command(server, "reload")
        assert stats(server)["listeners"] == urls


@pytest.mark.parametrize(
    ("passed", "v6_only", "configured", "also_bound", "warned"),
    [
        ("::", False, "127.0.0.1", False, False),
        ("::", True, "127.0.0.1", True, False),
        ("::1", True, "127.0.0.1", True, False),
        ("0.0.0.0", None, "127.0.0.1", False, False),
        ("127.0.0.1", None, "0.0.0.0", False, True),
    ],
)
def test_a_listener_is_covered_by_a_passed_socket_or_bound_or_named(
    caplog, passed, v6_only, configured, also_bound, warned
):
    with socket.socket(socket.AF_INET6 if ":" in passed else socket.AF_INET) as sock:  # it never listens
        if v6_only is not None:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, v6_only)
        sock.bind((passed, 0))
        config = Config(listen=[f"tls://{configured}:{sock.getsockname()[1]}"])
        listeners = Sockets(1, [(sock, "")]).listeners_for(config)
    assert [each.host for each in listeners] == [passed] + [configured] * also_bound
    assert ("is not served" in caplog.text) == warned


def test_root_is_given_up_after_binding_and_reading_the_key(upstream):
    if os.geteuid():
        pytest.skip("only root can become another user")
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        issue(folder / "ca", folder)
        (folder / "key.pem").chmod(0o600)
        admin = f"[admin]\nlisten = '127.0.0.1:{(port := free_port())}'"
        tables = f"[tls]\ncert = 'cert.pem'\nkey = 'key.pem'\n{admin}"
        server = Server(folder, upstream.url, ("tls",), top="user = 'nobody'", tables=tables)
        server.ca_file = folder / "ca" / "ca.pem"
        nobody = pwd.getpwnam("nobody")
        with server, connect(server, "dot") as connection:
            command(server, "reload")
            assert_serves(connection)
            assert [fetch(port, path)[0] for path in ("/", "/metrics")] == [200, 200]
            assert command(server, "lookup", "bücher.example") == {}
            for pid in (server.process.pid, *stats(server)["worker_pids"]):
                assert set(psutil.Process(pid).uids()) == {nobody.pw_uid}
                assert set(psutil.Process(pid).gids()) == {nobody.pw_gid}
        assert {path.stat().st_uid for path in (folder / "state").iterdir()} == {nobody.pw_uid}
        assert (folder / "state" / "cache-0.bin").exists()


def test_with_a_read_only_state_directory_it_runs_from_memory_and_keeps_its_ca(tmp_path, upstream):
    server = Server(tmp_path, upstream.url, ("tls",), top="workers = 2")
    issue(state := tmp_path / "state", tmp_path / "unused")
    read_only = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    server.prefix = [need("unshare", "util-linux"), "--map-root-user", "--mount", "sh", "-c", read_only, state]
    before = sorted(state.iterdir())
    with server, connect(server, "dot") as connection:
        assert_serves(connection)
        assert command(server, "reload") == []
        wait_until(lambda: stats(server)["queries_answered"])
        assert stand_in_for(state).exists()
    assert "Read-only file system. Running from memory" in server.log
    assert "health is degraded: The state directory cannot be written" in server.log
    assert (sorted(state.iterdir()), stand_in_for(state).exists()) == (before, False)


async def test_a_stand_in_that_others_can_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr("sheetbend.config.state_dir.MEMORY", tmp_path)
    config = {"listen": [], "state_dir": Path(os.devnull, "state")}
    async with sheetbend.Server(config) as server:
        assert server.ca_file.parent == stand_in_for(config["state_dir"])
    server.ca_file.parent.symlink_to(tmp_path)
    with pytest.raises(sheetbend.UserError, match=r"Not a directory; nor a temporary one: .* is someone else's"):
        await sheetbend.Server(config).start()
