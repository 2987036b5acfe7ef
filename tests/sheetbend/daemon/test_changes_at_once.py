"""Reloads, changes of the settings store and the replacement of workers, all at the same time."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import dns.rcode

from sheetbend.config import store_file
from tests.support.programs import wait_until
from tests.support.server import Server
from tests.support.service import command, stats

ROUNDS = range(4)


def test_each_acknowledged_change_is_on_disk_and_in_force_in_every_worker(tmp_path, upstream):
    (listed := tmp_path / "list").write_text("")
    with Server(tmp_path, upstream.url, top="workers = 2", tables='[local]\nblocklists = ["list"]') as server:

        def reload(number):
            listed.write_text(f"listed{number}.example\n")
            command(server, "reload")

        def block(number):
            command(server, "add_rule", "block", f"ads{number}.example")

        def name(number):
            command(server, "add", "names", {"name": f"host{number}.lan", "value": f"192.168.1.{number}"})

        def kill(_):
            with suppress(ProcessLookupError):
                os.kill(wait_until(lambda: stats(server)["worker_pids"])[0], signal.SIGKILL)

        with ThreadPoolExecutor(4) as pool:
            for number in ROUNDS:
                for done in [pool.submit(each, number) for each in (reload, name, kill, block)]:
                    done.result()
        stored = store_file.read(tmp_path / "state")
        assert len(stored.rules) == len(stored.names) == len(ROUNDS)
        wait_until(lambda: stats(server)["workers"] == 2)
        for number in [*ROUNDS] * 4:  # each new connection may reach either worker
            assert server.ask(f"ads{number}.example", scheme="tcp").rcode() == dns.rcode.NXDOMAIN
            assert server.ask(f"host{number}.lan", scheme="tcp").answer[0][0].address == f"192.168.1.{number}"
            assert server.ask(f"listed{ROUNDS[-1]}.example", scheme="tcp").rcode() == dns.rcode.NXDOMAIN
    assert "Traceback" not in server.log
