"""Changes of the settings store that the disk has not taken."""

import zipfile

import pytest

import sheetbend
from sheetbend.commands.cli import main
from sheetbend.commands.setup import enrol, new_client
from sheetbend.config import store_file
from sheetbend.config.load import load
from tests.support.disks import small_disk


@pytest.fixture
async def left_waiting(tmp_path):
    """Yields the file of a server that has stopped with a rule unwritten. The disk has room again."""
    with small_disk() as disk:
        (config := tmp_path / "dns.toml").write_text(f'state_dir = "{disk.path}/state"\ntls.names = ["dns.home.arpa"]')
        async with sheetbend.Server({"listen": [], "state_dir": disk.path / "state"}) as server:
            await server._plane.rules.add("block", "saved.example")
            disk.fill()
            assert not (await server._plane.rules.add("block", "waiting.example"))["saved"]
        disk.make_room()
        yield config


async def test_a_change_while_the_server_is_stopped_keeps_what_waits_and_is_backed_up(left_waiting, tmp_path):
    config = load(left_waiting)
    enrol(new_client("phone", None), config, left_waiting)
    assert main(["backup", str(tmp_path / "home.zip"), "--config", str(left_waiting)]) == 0
    saved = store_file.parse(zipfile.ZipFile(tmp_path / "home.zip").read("state/settings.json"))
    async with sheetbend.Server({"listen": [], "state_dir": config.state_dir}) as server:
        for stored in saved, server._plane.settings.stored:
            assert [each.name for each in stored.rules + stored.devices] == [
                "saved.example",
                "waiting.example",
                "phone",
            ]


async def test_a_change_is_not_called_saved_where_the_state_directory_cannot_be_made():
    with small_disk() as disk:
        disk.remount("ro")
        async with sheetbend.Server({"listen": [], "state_dir": disk.path / "state"}) as server:
            reply = await server._plane.rules.add("block", "ads.example")
    assert not reply["saved"] and "lost when the server stops" in reply["notes"][-1]
