"""Log text and clients' IDs stay where they belong."""

import os
from pathlib import Path

import dns.rcode

from sheetbend import Server as Embedded
from sheetbend.config.load import load
from tests.support.clients.sockets import connect
from tests.support.programs import answers, running, wait_until
from tests.support.queries import assert_serves
from tests.support.server import SHEETBEND, Server, sheetbend
from tests.support.service import command, stats

ID = "k7x2m9qd4w"


def test_without_standard_streams_no_socket_takes_their_place(tmp_path, upstream):
    server = Server(tmp_path, upstream.url)
    closed = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *SHEETBEND, "serve", "--config", server.config]
    with running(closed, tmp_path / "log") as process:
        wait_until(lambda: answers(server.ports["tcp"], "localhost"))
        assert command(server, "reload") == []
        for pid in process.pid, *stats(server)["worker_pids"]:
            assert {str(Path(f"/proc/{pid}/fd/{number}").readlink()) for number in range(3)} == {os.devnull}


def test_an_id_in_an_error_reaches_no_history_log_or_dnstap(tmp_path, upstream):
    (tmp_path / "anchors").write_text(f"{ID}.dns.example.net. DS 1 13 2 {'00' * 32}")
    (tmp_path / "broken.py").write_text("async def call(request, _):\n    raise ValueError(request.message.question)")
    tables = f"""
        [[forward]]
        zone = "example.net"
        upstreams = ["{upstream.url}"]
        [dnssec]
        trust_anchors = "anchors"
        [[middleware]]
        call = "broken.py:call"
        zones = ["example.org"]
        [history]
        keep = 60
        [log]
        level = "debug"
        queries = true
        dnstap_file = "tap"
        [[clients]]
        name = "phone"
        id = "{ID}"
    """
    with Server(tmp_path, upstream.url, tables=tables) as server:
        replies = [server.ask(f"{ID.upper()}.dns.example.{top}", use_edns=0) for top in ("net", "org")]
    assert [reply.rcode() for reply in replies] == [dns.rcode.SERVFAIL] * 2
    assert ID in replies[0].extended_errors()[0].text
    for name in ("log", "tap", "state/history.sqlite"):
        kept = (tmp_path / name).read_bytes().lower()
        assert ID.encode() not in kept and b"x" * len(ID) in kept, name


def test_setup_without_config_finds_the_server_and_keeps_the_id_private(tmp_path, upstream):
    server = Server(tmp_path, upstream.url, ["tls"], tables="[tls]\nnames = ['dns.home.arpa']")
    server.config.write_text(text := server.config.read_text().replace('state_dir = "state"', "allow = []"))
    with server:
        name = sheetbend("setup", "android", "--name", "phone").stdout.split()[-1]
        server.ca_file = (state := load(server.config).state_dir) / "ca.pem"
        with connect(server, "dot", server_name=name) as connection:
            assert_serves(connection)
    assert server.config.read_text() == text
    assert [path.stat().st_mode & 0o777 for path in (state, state / "settings.json")] == [0o700, 0o600]


def test_the_file_of_clients_can_set_nothing_else(tmp_path):
    (config := tmp_path / "sheetbend.toml").write_text(f'state_dir = "."\n[[clients]]\nname = "a"\nid = "{ID}"')
    tables = "".join(f'[[clients]]\nname = "{name}"\nid = "{name * 8}"\n' for name in "ab")
    (tmp_path / "clients.toml").write_text(f"workers = 3\n{tables}")
    assert (load(config).workers, [each.id for each in load(config).clients]) == (1, [ID, "bbbbbbbb"])


async def test_a_state_directory_that_systemd_made_for_everyone_is_closed(tmp_path):
    (state := tmp_path / "state").mkdir()
    state.chmod(0o755)
    async with Embedded({"listen": [], "state_dir": state}):
        assert state.stat().st_mode & 0o777 == 0o700
    assert "\nStateDirectoryMode=0700\n" in (Path(__file__).parents[3] / "conf" / "sheetbend.service").read_text()
