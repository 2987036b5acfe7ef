"""A server on a disk that is full, read-only or has damaged its files."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
import pytest

import sheetbend
from sheetbend.base import durable
from sheetbend.commands.cli import main
from sheetbend.commands.setup import enrol, new_client
from sheetbend.config.load import load
from sheetbend.console.token import read_token
from sheetbend.control.control_socket import call
from sheetbend.control.history.search import HistoryFilter, search
from sheetbend.control.tls.selfmade import self_made
from sheetbend.node.wiring.root_files import RootKeyFile
from tests.support.disks import small_disk
from tests.support.programs import PATIENCE, free_port, wait_until
from tests.support.server import SHEETBEND, Server
from tests.support.website import Website


@pytest.fixture
def disk():
    with small_disk() as disk:
        yield disk


def on_disk(disk, folder, upstream, tables=""):
    """A server in the disk's namespace, and a way to command it from outside."""
    server = Server(folder, upstream.url, ("udp", "https"), tables=tables)
    server.config.write_text(server.config.read_text().replace('"state"', f'"{disk.inside}/state"', 1))
    server.prefix = disk.enter
    (outside := folder / "outside.toml").write_text(f'state_dir = "{disk.path}/state"')
    return server, lambda *words: call(outside, *words)


def run_inside(disk, server, *words):
    command = [*disk.enter, *SHEETBEND, *words, "--config", server.config]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)


def test_on_a_full_disk_it_starts_serves_says_so_and_catches_up(disk, tmp_path, upstream):
    state = disk.path / "state"
    old = self_made(state, (), datetime.now(UTC) - timedelta(days=61))
    disk.fill()
    server, command = on_disk(
        disk, tmp_path, upstream, f"[admin]\nlisten = '127.0.0.1:{free_port()}'\n[cache]\nsave_interval = 0.1"
    )
    with server:
        assert "is saved once it can be" in command("add_rule", "block", "ads.example")["notes"][-1]
        assert server.ask("ads.example").rcode() == dns.rcode.NXDOMAIN
        assert server.ask("example.com").answer
        seen = command("stats")
        assert seen["certificate_expiry_timestamp_seconds"] == old.chain[0].not_valid_after_utc.timestamp()
        assert "admin-token, server-key.pem, settings.json (No space left on device)" in seen["problems"][0]
        made = run_inside(disk, server, "setup", "firefox", "--name", "phone")
        assert "No space left" in made.stderr and not (state / "settings.json").exists()
        wait_until(lambda: "cache-0.bin: No space left" in server.log)
        disk.make_room()
        wait_until(lambda: command("stats")["health"] == "ok")
        assert (state / "cache-0.bin").exists()
        assert command("stats")["certificate_expiry_timestamp_seconds"] > seen["certificate_expiry_timestamp_seconds"]
        saved = (state / "settings.json").read_text()
        assert "ads.example" in saved and "phone" in saved and len((state / "admin-token").read_text()) == 32


def test_old_history_leaves_a_full_disk(disk, tmp_path):
    program = """if True:
        import sys
        from pathlib import Path
        from tests.sheetbend.control.history.test_store import HistoryStore, add
        store = HistoryStore(Path(sys.argv[1]))
        add(store, [(at, f"n{at}.example.", "c", "cached") for at in range(9000)])
        print(flush=True), input()
        store.expire(6000)
    """
    command = [*disk.enter, "--wd=.", sys.executable, "-c", program, disk.inside / "history.sqlite"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        disk.fill()
        process.communicate(b"\n", PATIENCE)
    shutil.copy(disk.path / "history.sqlite", tmp_path)
    assert [row["id"] for row in search(tmp_path, HistoryFilter(), 9000)] == list(range(9000, 6000, -1))


def test_read_only_after_a_crash_commands_find_the_server_and_rules_are_saved_later(disk, tmp_path, upstream):
    server, _ = on_disk(disk, tmp_path, upstream)
    with server:
        server.process.kill()
    disk.remount("ro")
    assert (disk.path / "state" / "control.sock").exists()
    with server:
        seen = json.loads(run_inside(disk, server, "stats", "--json").stdout)
        assert "The state directory cannot be written" in seen["problems"][0]
        assert "Read-only file system" in run_inside(disk, server, "block", "ads.example").stdout
        disk.remount("rw")
    assert "ads.example" in (disk.path / "state" / "settings.json").read_text()


@pytest.mark.parametrize(
    "damage", [lambda data: bytes(len(data)), lambda data: data[: len(data) // 2]], ids=["zeros", "cut"]
)
async def test_each_damaged_file_is_set_aside_and_reported(tmp_path, damage):
    config = {
        "listen": [],
        "state_dir": tmp_path,
        "admin": {"listen": f"127.0.0.1:{free_port()}"},
        "history": {"keep": 60},
    }
    async with sheetbend.Server(config) as server:
        await server._plane.rules.add("block", "ads.example")
        await server.resolve("localhost")
    (tmp_path / "root-keys.json").write_text('{"version": 1}')
    names = (
        "admin-token",
        "ca-key.pem",
        "history.sqlite",
        "root-keys.json",
        "server-key.pem",
        "settings.json",
        "timeline.json",
    )
    damaged = {name: damage((tmp_path / name).read_bytes()) for name in names}
    for name, data in damaged.items():
        (tmp_path / name).write_bytes(data)
    async with sheetbend.Server(config) as server:
        await server.resolve("localhost")
        await server._plane.history.write()
        assert RootKeyFile(tmp_path, writable=True).states.trusted == ()
        problems = " ".join((await server.stats())["problems"])
    assert {path.stem: path.read_bytes() for path in durable.recently_set_aside(tmp_path)} == damaged
    assert [name for name in names if f"set aside as {name}.damaged" not in problems] == []
    assert len(bytes.fromhex(read_token(tmp_path))) == 16


def test_a_cut_list_is_downloaded_again_though_it_blocks_its_own_host(tmp_path, upstream):
    """The file of clients is cut too, which must not keep the server from starting."""

    def only_loopback(query):
        reply = dns.message.make_response(query, recursion_available=True)
        if (question := query.question[0]).rdtype == dns.rdatatype.A:
            reply.answer.append(dns.rrset.from_text(question.name, 60, "IN", "A", "127.0.0.1"))
        return reply

    upstream.reply = only_loopback
    with Website(tmp_path, ["lists.example.com", "mirror.example.com"]) as site:
        urls = {host: site.url.replace("127.0.0.1", f"{host}.example.com") for host in ("lists", "mirror")}
        page = site.page("lists.example.com\nmirror.example.com\n" + "".join(f"ads{n}.example\n" for n in range(50)))
        moved = site.page("", 302, Location=f"{urls['mirror']}/moved")
        site.respond = lambda request: (page if request.path == "/moved" else moved)(request)
        tables = f"[local]\nblocklists = ['{urls['lists']}/ads']\ndownload_ca_file = '{site.certificate}'"
        server = Server(tmp_path, upstream.url, tables=tables)

        def blocked(name):
            return server.ask(name).rcode() == dns.rcode.NXDOMAIN

        with server:
            wait_until(lambda: blocked("mirror.example.com"))
            assert "52 loaded" in call(server.config, "refresh")[0]
        (copy,) = (tmp_path / "state" / "lists").glob("*.v1")
        copy.write_bytes(copy.read_bytes()[:400])
        (tmp_path / "state" / "clients.toml").write_text('[[clients]]\nname = "pho')
        with server:
            wait_until(lambda: blocked("ads49.example"))
            (problem,) = call(server.config, "stats")["problems"]
    assert "differs from what was downloaded" in server.log and "clients.toml.damaged" in problem
    assert site.requests == ["/ads", "/moved"] * 3


def test_many_setups_at_once_lose_no_client_and_leave_the_configuration_alone(tmp_path):
    (config := tmp_path / "sheetbend.toml").write_text(
        text := 'state_dir = "state"\n[tls]\nnames = ["dns.home.arpa"]\n'
    )
    names, loaded = ["a", "b", "c", "a"] * 4, load(config)
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda name: enrol(new_client(name, None), loaded, config)[0], names))
    assert sorted(load(config).clients, key=lambda each: each.name) == made[:3] and len(set(made)) == 3
    assert config.read_text() == text


def test_init_on_a_full_disk_keeps_the_old_file(disk, capsys):
    (config := disk.path / "sheetbend.toml").write_text("workers = 2\n")
    disk.fill()
    assert main(["init", "laptop", "--config", str(config), "--force"]) == 1
    assert config.read_text() == "workers = 2\n" and "No space left" in capsys.readouterr().err


async def test_a_reload_that_runs_out_of_memory_is_counted_and_shown(tmp_path, monkeypatch):
    def exhaust(*_):
        raise MemoryError

    async with sheetbend.Server(config := {"listen": [], "state_dir": tmp_path}) as server:
        monkeypatch.setattr("sheetbend.control.reloader.build_components", exhaust)
        with pytest.raises(sheetbend.UserError, match="ran out of memory"):
            await server.reload(config | {"allow": []})
        seen = await server.stats()
    assert seen["reloads_by_outcome"]["failed"] == 1 and "The last reload failed" in seen["problems"][0]
