"""The compiled lists in the running program."""

import os

import dns.rcode
import psutil

from tests.support.server import Server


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
