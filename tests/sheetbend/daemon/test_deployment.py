import os
import pwd
import resource
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import dns.message
import dns.query
import psutil
import pytest

import sheetbend
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import spare_for, stand_in_for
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
            server.config.write_text(f"{server.config.read_text()}\n[history]\nkeep = 60\n")
            assert command(server, "reload") == [] and command(server, "write_history") == 60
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


async def test_names_in_memory_that_others_have_taken_do_not_stop_a_start(tmp_path, monkeypatch):
    monkeypatch.setattr("sheetbend.config.state_dir.MEMORY", tmp_path)
    config, taken = {"listen": [], "state_dir": Path(os.devnull, "state")}, []
    for _ in range(2):
        async with sheetbend.Server(config) as server:
            used = server.ca_file.parent
            assert used == stand_in_for(config["state_dir"])
            with pytest.raises(sheetbend.UserError, match="in use by another sheetbend"):
                await sheetbend.Server(config).start()
        assert used not in taken and not any(any(folder.iterdir()) for folder in taken)
        taken += [used, used.with_suffix("")]
        for folder in taken:
            folder.mkdir(exist_ok=True)
            folder.chmod(0o777)


def test_files_that_the_last_release_left_waiting_in_memory_are_found(tmp_path, monkeypatch):
    monkeypatch.setattr("sheetbend.config.state_dir.MEMORY", tmp_path)
    (old := spare_for(tmp_path / "state").with_suffix("")).mkdir(mode=0o700)
    assert spare_for(tmp_path / "state") == old


def test_a_server_that_has_imported_everything_imports_nothing_more(tmp_path, upstream):
    """That is what one with `user` relies on, if this user cannot read the installation."""
    program = """
import asyncio, sys, time, sheetbend
from sheetbend.base.preload import import_everything

async def main(folder, upstream, port):
    async with sheetbend.Server({"listen": [], "forward": [{"upstreams": [upstream]}]}) as server:
        import_everything()
        before = set(sys.modules)
        await server.reload({
            "listen": [f"{scheme}://127.0.0.1:0" for scheme in ("udp", "tls", "https", "quic", "h3")],
            "forward": [{"upstreams": [upstream], "dnssec": False}],
            "admin": {"listen": f"127.0.0.1:{port}"},
            "history": {"keep": 60},
            "local": {"blocklists": [f"{folder}/list"], "records": ["bücher.example LOC 1 N 1 E 1m"]},
        })
        await server.resolve("a.example")
        token = (await server._admin.link())[0].partition("=")[2]
        for path in ("", "metrics", "api/history", "api/backup"):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            head = f"Host: 127.0.0.1:{port}\\r\\nAuthorization: Bearer {token}\\r\\nConnection: close"
            writer.write(f"GET /{path} HTTP/1.1\\r\\n{head}\\r\\n\\r\\n".encode())
            assert (reply := await reader.read()).startswith(b"HTTP/1.1 200"), (path, reply)
            writer.close()
    print(*set(sys.modules) - before)

asyncio.run(main(*sys.argv[1:]))
"""
    (tmp_path / "list").write_text("/^ads[0-9]/\n")
    words = [sys.executable, "-c", program, tmp_path, upstream.url, str(free_port())]
    assert subprocess.check_output(words, text=True, timeout=PATIENCE).split() == []
