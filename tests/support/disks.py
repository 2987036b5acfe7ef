"""A real, small file system that can fill up or turn read-only, in a mount namespace of its own."""

import errno
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from sheetbend.config.state_dir import spare_for
from tests.support.programs import need

# It holds the mount, and remounts it as each line of its input says.
HOLDER = (
    'mount -t tmpfs -o size="$1" none "$0" && echo && while read how; do mount -o remount,bind,$how "$0"; echo $?; done'
)


class Disk:
    def __init__(self, holder, mount_point):
        self._holder = holder
        self.path = Path(f"/proc/{holder.pid}/root{mount_point}")
        """Leads into the namespace from outside. SQLite resolves links, so it cannot follow."""
        self.inside = Path(mount_point)
        self.enter = [need("nsenter", "util-linux"), f"--target={holder.pid}", "-U", "-m", "--preserve-credentials"]
        """Put before a command, it runs that in the namespace, where the disk is at `inside`."""

    def fill(self):
        with (self.path / "filling").open("ab", buffering=0) as file, pytest.raises(OSError) as full:
            while True:
                file.write(bytes(65536))
        assert full.value.errno == errno.ENOSPC

    def make_room(self):
        (self.path / "filling").unlink()

    def remount(self, how):
        """`how` is "ro" or "rw"."""
        print(how, file=self._holder.stdin, flush=True)
        assert self._holder.stdout.readline() == "0\n"


@contextmanager
def small_disk(size="4m"):
    """Where the system allows no such namespace, the test skips."""
    unshare = [need("unshare", "util-linux"), "--map-root-user", "--mount", "sh", "-c", HOLDER]
    need("mount", "mount")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen([*unshare, folder, size], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system allows no user and mount namespaces")
        try:
            yield Disk(holder, folder)
        finally:
            for owner in (None, 0):
                shutil.rmtree(spare_for(Path(folder, "state"), owner), ignore_errors=True)
