import os
import stat

import pytest

from sheetbend.base import durable
from sheetbend.base.files import replacing
from tests.support.disks import small_disk
from tests.support.programs import wait_until


@pytest.fixture
def disk(monkeypatch):
    monkeypatch.setattr(durable, "RETRY_SECONDS", 0.02)
    with small_disk("64k") as disk:
        yield disk


def test_the_file_is_synced_before_it_has_its_name_and_each_new_name_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "new" / "file", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((stat.S_ISDIR(os.fstat(fd).st_mode), path.exists())))
    assert durable.save(path, b"data") == ""
    assert synced == [(True, False), (False, False), (True, True)]
    assert [each.stat().st_mode & 0o777 for each in (path.parent, path)] == [0o700, 0o600]


def test_the_newest_data_waits_for_room_and_the_old_file_stays_whole(disk):
    with durable.using(disk.path):
        durable.save(path := disk.path / "file", b"1")
        disk.fill()
        assert [durable.save(path, data) for data in (b"2", b"3")] == ["No space left on device"] * 2
        assert (path.read_bytes(), durable.load(path, int), list(durable.unwritten(disk.path))) == (b"1", 3, [path])
        disk.make_room()
        wait_until(lambda: not durable.unwritten(disk.path))
    assert [(each.name, each.read_bytes()) for each in disk.path.iterdir()] == [("file", b"3")]


@pytest.mark.parametrize("clock_error", [-86400, 86400])
@pytest.mark.parametrize("written_since", [False, True])
def test_what_waits_outlasts_a_restart_unless_it_is_out_of_date(disk, tmp_path, written_since, clock_error):
    (path := disk.path / "file").write_bytes(b"old")
    os.utime(path, (then := path.stat().st_mtime + clock_error, then))
    disk.fill()
    with durable.using(disk.path, spare=(spare := tmp_path / "spare")):
        durable.save(path, b"waited")
    disk.make_room()
    if written_since:
        path.write_bytes(b"newer")
    with durable.using(disk.path, spare=spare):
        assert path.read_bytes() == (b"newer" if written_since else b"waited")
    assert not spare.exists()


def test_a_spare_folder_that_others_can_write_is_neither_read_nor_written(disk, tmp_path):
    (tmp_path / "planted").write_bytes(b"1")
    tmp_path.chmod(0o777)
    with durable.using(disk.path, spare=tmp_path):
        disk.fill()
        assert durable.save(disk.path / "secret", b"2") and durable.load(disk.path / "planted", int) is None
    assert [each.name for each in tmp_path.iterdir()] == ["planted"]


def test_no_damaged_file_is_overwritten_even_if_it_cannot_be_renamed_at_once(disk):
    path = disk.path / "file"
    with durable.using(disk.path):
        for junk, how in (b"first", "rw"), (b"second", "ro"):
            path.write_bytes(junk)
            disk.remount(how)
            assert durable.load(path, int) is None
        durable.save(path, b"1")
        disk.remount("rw")
        wait_until(lambda: not durable.unwritten(disk.path))
    assert [each.read_bytes() for each in (path, *durable.recently_set_aside(disk.path))] == [b"1", b"second", b"first"]


def test_a_large_file_is_a_problem_until_anyone_has_written_it(disk):
    with durable.using(disk.path):
        with durable.reporting(path := disk.path / "large"), replacing(path) as file:
            file.write(bytes(2**20))
        assert (list(durable.unwritten(disk.path)), list(disk.path.iterdir())) == ([path], [])
        path.write_bytes(b"by another process")
        assert not durable.unwritten(disk.path)
