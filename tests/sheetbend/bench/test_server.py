"""A server that a benchmark starts keeps to itself."""

import socket

import pytest

from sheetbend.bench.server import PROGRAM, free_endpoints, running_server, sheetbend_config
from sheetbend.config.state_dir import default_state_dir, state_dir_of
from sheetbend.control.control_socket import NoServerError, call
from transports.endpoint import parse_server


async def test_the_users_commands_do_not_find_it_and_systemd_does_not_hear_of_it(tmp_path, upstream, monkeypatch):
    listen = free_endpoints(["udp"])["udp"]
    (folder := tmp_path / "bench").mkdir()
    (folder / "config").write_text(sheetbend_config([listen], parse_server(upstream.url)))
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "service"))
    monkeypatch.setenv("NOTIFY_SOCKET", name := f"@sheetbend-test-{listen.port}")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name.replace("@", "\0"))
        async with running_server([*PROGRAM, "serve", "--config", "config"], folder, listen, "example.com"):
            assert state_dir_of(None) == default_state_dir()
            monkeypatch.delenv("STATE_DIRECTORY")
            with pytest.raises(NoServerError):
                call(None, "stats")
        with pytest.raises(BlockingIOError):
            systemd.recv(100, socket.MSG_DONTWAIT)
