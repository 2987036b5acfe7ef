import asyncio

import pytest

import sheetbend
from sheetbend.commands.cli import main
from tests.support.local import SOA, configured, rrsets
from tests.support.upstream import standard_reply

LOCAL = """blocklists = ["ads.txt"]
allowlists = ["allow.txt"]
rpz = ["policy.rpz"]
hosts = ["hosts"]
dns64 = true
records = ["alias.lan CNAME x.ads.example", "ok.lan CNAME x.ads.example", "loop.lan CNAME loop.lan"]
groups = [{name = "kids", networks = ["10.1.0.0/16"], blocklists = ["games.txt"]}]"""

FILES = {
    "ads.txt": "! head\n\n||ads.example^\n",
    "allow.txt": "ok.ads.example\nok.lan",
    "games.txt": "games.example",
    "hosts": "# head\n10.0.0.5 nas.lan",
    "policy.rpz": SOA + "drop.example CNAME rpz-drop.",
}
ROUTES = """forward = [{zone = "corp.example", upstreams = ["tls://127.0.0.1"]}]
stub = [{zone = "lab.corp.example", servers = ["127.0.0.1:5300"]}]"""


@pytest.mark.parametrize(
    ("words", "phrases"),
    [
        ("X.Ads.Example", ["blocked by a blocklist", "ads.txt: line 3", "NXDOMAIN"]),
        ("ok.ads.example", ["recursion", "allowed by", "allow.txt: line 1"]),
        ("drop.example", ["policy.rpz: line 2", "none over UDP"]),
        ("nas.lan", ["hosts: line 2", "A 10.0.0.5"]),
        ("nas.lan mx", ["no records of this type"]),
        ("10.0.0.5", ["PTR nas.lan."]),
        ("alias.lan", ["local.records", "x.ads.example. A: blocked"]),
        ("ok.lan", ["x.ads.example. A: resolved", "allowed by", "allow.txt: line 2"]),
        ("loop.lan", ["SERVFAIL"]),
        ("a.onion", ["special-use", "RFC 7686"]),
        ("_dns.resolver.arpa", ["discovery"]),
        ("games.example AAAA", ["recursion"]),
        ("games.example --client 10.1.2.3", ["group: kids", "games.txt: line 1"]),
        ("games.example --group kids", ["games.txt: line 1"]),
        ("games.example --client 198.18.0.1", ["refused"]),
        ("www.corp.example", ["forwarded to tls://127.0.0.1:853"]),
        ("www.lab.corp.example", ["127.0.0.1:5300 (stub zone lab.corp.example.)"]),
    ],
)
def test_explain(tmp_path, capsys, words, phrases):
    configured(tmp_path, LOCAL, FILES, ROUTES)
    assert main(["explain", *words.split(), "--config", str(tmp_path / "sheetbend.toml")]) == 0
    output = capsys.readouterr().out
    assert [phrase for phrase in phrases if phrase not in output] == [], output


@pytest.mark.parametrize(
    ("words", "cause"), [("a..b", "not a domain"), ("a AA", "not a record"), ("a --group x", "no group")]
)
def test_mistakes(capsys, words, cause):
    assert main(["explain", *words.split()]) == 1
    assert cause in capsys.readouterr().err


async def test_a_running_server_finds_the_rule_that_blocks_an_alias_target(tmp_path, capsys, upstream):
    def alias(query):
        reply = standard_reply(query)
        reply.answer = rrsets("shop.example. 300 CNAME x.ads.example.")
        return reply

    upstream.reply = alias
    top = f'listen = ["udp://127.0.0.1:0"]\nforward = [{{zone = ".", upstreams = ["{upstream.url}"], dnssec = false}}]'
    (file := tmp_path / "sheetbend.toml").write_text(f'{top}\nstate_dir = "state"\nlocal.blocklists = ["ads.txt"]')
    (tmp_path / "ads.txt").write_text(FILES["ads.txt"])
    async with sheetbend.Server(file):
        assert await asyncio.to_thread(main, ["explain", "shop.example", "--config", str(file)]) == 0
    output = capsys.readouterr().out
    assert "blocked by a blocklist" in output
    assert "ads.txt: line 3" in output
    assert upstream.asked == {"shop.example.": 1}
