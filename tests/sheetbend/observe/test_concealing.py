"""No client's ID reaches the log, wherever the client is set and whoever handles the records."""

import logging

import sheetbend
from sheetbend.config import store_file
from sheetbend.config.stored import Device, Stored
from tests.support.programs import wait_until
from tests.support.server import Server

IN_FILE, IN_STORE, ADDED = IDS = "k7x2m9qd4w", "p3v8n5rt6y", "b9c4h2js7e"
FAILING = """
async def fail(request, call_next):
    raise ValueError("no answer for " + str(request.message.question[0].name))
"""


def store_device(folder):
    store_file.save(folder, Stored(devices=(Device(name="phone", id=IN_STORE),)))


def test_the_command_hides_the_id_of_a_stored_device_from_its_start(tmp_path, upstream):
    store_device(tmp_path / "state")
    (tmp_path / "failing.py").write_text(FAILING)
    with Server(tmp_path, upstream.url, tables='[[middleware]]\ncall = "failing.py:fail"') as server:
        server.ask(f"{IN_STORE}.example.com")
        wait_until(lambda: "ValueError: no answer for" in server.log)
    assert IN_STORE not in server.log and "no answer for xxxxxxxxxx.example.com" in server.log


async def test_an_embedded_server_hides_ids_from_the_programs_handlers(tmp_path, caplog):
    async def fail(request, call_next):
        raise ValueError("no answer for " + " ".join(IDS).upper())

    store_device(tmp_path)
    config = {"listen": [], "state_dir": tmp_path, "clients": [{"name": "laptop", "id": IN_FILE}]}
    factory = logging.getLogRecordFactory()
    async with sheetbend.Server(config, middleware=[fail]) as server:
        async with sheetbend.Server({"listen": []}):
            logging.getLogger("resolver.any").warning("%s is 100%%", IN_STORE)
        await server._plane.entries.add("devices", {"name": "tablet", "id": ADDED})
        await server.resolve("example.com")
        logging.getLogger("program").warning("its own %s", "k7x2m9qd4w")
    *ours, own = caplog.text.lower().splitlines()
    assert [each for each in IDS if each in "".join(ours)] == [] and IN_FILE in own
    assert "xxxxxxxxxx is 100%" in caplog.text and "no answer for xxxxxxxxxx xxxxxxxxxx xxxxxxxxxx" in caplog.text
    assert logging.getLogRecordFactory() is factory
