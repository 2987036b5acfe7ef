"""The compiled lists in the running program."""

import asyncio
import fcntl
import gc
import os
import signal
import weakref

import dns.rcode
import psutil
import pytest

import sheetbend
from sheetbend.node.cache import caches
from tests.support.programs import PATIENCE, wait_until
from tests.support.server import Server
from tests.support.service import gone, stats


def test_workers_share_one_compilation_through_reloads_and_restarts(tmp_path, upstream):
    (tmp_path / "ads").write_text("one.example\n")
    file = tmp_path / "state" / "compiled" / "rules.v1"
    tables = '[local]\nblocklists = ["ads"]\n[log]\nlevel = "debug"'
    server = Server(tmp_path, upstream.url, top="workers = 4", tables=tables)

    def mappings():
        """For each process, where it has mapped the file that is there now."""
        supervisor = psutil.Process(server.process.pid)
        return [
            [region.addr for region in process.memory_maps(grouped=False) if region.path == os.path.realpath(file)]
            for process in (supervisor, *supervisor.children())
        ]

    assert "1 loaded" in server.command("check").stdout
    assert not file.parent.exists()
    with server:
        before = mappings()
        assert list(map(len, before)) == [1] * 5
        assert server.command("reload").returncode == 0
        assert mappings() == before
        assert server.log.count("compiled the lists") == 1

        (tmp_path / "ads").write_text("two.example\n")
        assert server.command("reload").returncode == 0
        assert all(mappings())
        assert server.log.count("compiled the lists") == 2
        assert server.ask("two.example").rcode() == dns.rcode.NXDOMAIN
    with server:
        assert server.ask("two.example").rcode() == dns.rcode.NXDOMAIN
        assert "compiled the lists" not in server.log
        assert "ads: 1 loaded, 0 skipped" in server.log


def test_a_dead_worker_is_replaced_while_lists_are_compiled(tmp_path, upstream):
    (tmp_path / "ads").write_text("one.example\n")
    with Server(tmp_path, upstream.url, tables='[local]\nblocklists = ["ads"]') as server:
        (worker,) = stats(server)["worker_pids"]
        supervisor, folder = psutil.Process(server.process.pid), os.open(tmp_path / "state" / "compiled", os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # the compiler needs this, so it takes as long as the test likes
            (tmp_path / "ads").write_text("two.example\n")
            supervisor.send_signal(signal.SIGHUP)
            wait_until(lambda: len(supervisor.children()) == 2)
            os.kill(worker, signal.SIGKILL)
            wait_until(lambda: gone(worker))
            assert server.ask("one.example").rcode() == dns.rcode.NXDOMAIN
        finally:
            os.close(folder)
        wait_until(lambda: server.ask("two.example").rcode() == dns.rcode.NXDOMAIN)


async def test_a_reload_of_hosts_leaves_the_cache_alone_and_needs_no_collection(tmp_path, upstream, monkeypatch):
    (hosts := tmp_path / "hosts").write_text("10.0.0.1 one.lan\n")
    (ads := tmp_path / "ads").write_text("one.example\n")
    forward, local = [{"upstreams": [upstream.url], "dnssec": False}], {"hosts": [hosts], "blocklists": [ads]}
    async with sheetbend.Server({"listen": [], "forward": forward, "local": local}) as server:
        await server.resolve("example.com")
        built = server._node.running.components.local
        replaced, built = [weakref.ref(built.lists.table), weakref.ref(built.unfiltered.own)], None
        monkeypatch.setattr(caches, "in_turns", lambda _: pytest.fail("the reload went through the cache"))
        hosts.write_text("10.0.0.2 two.lan\n")
        ads.write_text("two.example\n")
        gc.disable()
        try:
            await server.reload()
            assert (await server.resolve("two.lan")).answer and (await server.resolve("example.com")).answer
            assert [each() for each in replaced] == [None, None]
        finally:
            gc.enable()
        assert upstream.asked["example.com."] == 1


async def test_a_failed_write_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr("sheetbend.control.reloader.POLL_SECONDS", 0.002)
    (tmp_path / "ads").write_text("ads.example")
    (obstacle := tmp_path / "compiled").touch()
    config = {"listen": [], "state_dir": tmp_path, "local": {"blocklists": [tmp_path / "ads"]}}
    async with sheetbend.Server(config) as server, asyncio.timeout(PATIENCE):
        assert "cannot save rules.v1" in (await server.stats())["problems"][0]
        obstacle.unlink()
        while (await server.stats())["problems"]:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert (tmp_path / "compiled" / "rules.v1").exists()
        assert (await server.resolve("ads.example")).rcode() == dns.rcode.NXDOMAIN
