import json

import dns.flags

from tests.support.server import Server, sheetbend
from tests.support.upstream import address_of


def test_the_commands_work_through_a_long_path(tmp_path, upstream):
    with Server(tmp_path / ("long" * 40), upstream.url, top="workers = 2") as server:
        assert (server.folder / "state" / "control.sock").stat().st_mode & 0o777 == 0o600
        for name in ("a.example.com", "below.a.example.com", "ba.example.com"):
            server.ask(name)
        found = server.command("lookup", "A.Example.COM.").stdout
        assert found.startswith("; a.example.com. A: NOERROR, expires in ")
        assert found.endswith(f" IN A {address_of('a.example.com')}\n")
        assert server.command("flush", "a.example.com").stdout == "removed 2 cached answers\n"
        assert "not in the cache" in server.command("lookup", "a.example.com").stdout
        assert server.command("flush").stdout == "removed 1 cached answer\n"
        server.ask("ba.example.com")
        assert upstream.asked["ba.example.com."] == 2

        result = server.command("flush", "a..b")
        assert result.returncode == 1
        assert "is not a domain name" in result.stderr
        assert json.loads(server.command("stats", "--json").stdout)["queries_accepted"] == 4
        assert ["queries_answered", "4"] in map(str.split, server.command("stats").stdout.splitlines())


def test_without_a_server():
    result = sheetbend("stats")
    assert result.returncode == 1
    assert result.stderr.startswith("sheetbend: no server is running with the state directory ")


def test_lookup_names_the_type_of_an_answer_fetched_with_cd(tmp_path, upstream):
    with Server(tmp_path, upstream.url) as server:
        server.ask("a.example.com", flags=dns.flags.RD | dns.flags.CD)
        found = server.command("lookup", "a.example.com").stdout
        assert found.startswith("; a.example.com. A (for clients that set CD): NOERROR")
