"""Follows each page of docs/guides/ from top to bottom, as root on a machine of its own.

That machine is a set of namespaces: it has only loopback, an /etc of its own, and an empty /var/lib and /run; the
rest is read-only. A guide starts in an empty folder. Its blocks are marked so:

```toml file=PATH    is written to PATH. `file+=PATH` appends. Any language will do.
```console           has commands after `$ `. Each must exit 0, and print each line that follows it, apart from
                     spacing; `...` stands for any text. One that ends in `&` runs on, once it has printed those.
```console untested  is for what cannot run here.

A guide's world is tests/project/guides/NAME.sh, if that exists. It runs first, to add addresses or start servers, with
the repository in $ROOT. Each command first reads the file $BASH_ENV, which it may write.
The programs in tests/project/guides/bin/ stand in for the system's.
"""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.programs import PATIENCE, need, running, wait_until

ROOT = Path(__file__).parents[2]
WORLDS = Path(__file__).with_name("guides")
BLOCK = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)

PROGRAMS = {
    "adguard": {"dig": "bind9-dnsutils"},
    "container": {"haproxy": "haproxy", "kdig": "knot-dnsutils", "openssl": "openssl", "redis-server": "redis-server"},
    "phone": {"curl": "curl", "flock": "util-linux", "pebble": "pebble", "pebble-challtestsrv": "pebble"},
    "pihole": {"dig": "bind9-dnsutils"},
    "router": {"dig": "bind9-dnsutils", "unbound": "unbound"},
    "vpn": {"dig": "bind9-dnsutils", "unbound": "unbound"},
    "system": {"getent": "libc-bin"},
}
"""What each guide and its world run, with the Debian package of each."""

# When this first process ends, the system ends all that the guide has started.
BOOT = """
set -e
ip link set lo up
for folder in /var/lib /run; do mount -t tmpfs none $folder; done
cp -a /etc /run/etc 2>/dev/null || true
mount --bind /run/etc /etc
mount --bind "$PWD" "$PWD"
mount -o remount,bind,ro /
echo booted
read -r _
"""


class Machine:
    def __init__(self, folder, stack):
        self._folder, self._stack, self._commands = folder, stack, 0
        (home := folder / "home").mkdir()
        path = [WORLDS / "bin", Path(sys.executable).parent, os.environ["PATH"], "/usr/sbin:/sbin"]
        self._environment = os.environ | {"PATH": ":".join(map(str, path)), "HOME": str(home), "ROOT": str(ROOT)}
        self._environment |= {"TMPDIR": str(folder), "XDG_STATE_HOME": "", "BASH_ENV": str(folder / "environment")}
        need("ip", "iproute2")
        unshare = [need("unshare", "util-linux"), "--map-root-user", "--net", "--mount", "--pid", "--kill-child"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        first = subprocess.Popen(
            [*unshare, "--mount-proc", "sh", "-c", BOOT], cwd=folder, env=self._environment, **pipes
        )
        stack.enter_context(first)
        if not first.stdout.readline():
            pytest.skip("this system allows no user namespaces")
        self._enter = [need("nsenter", "util-linux"), f"--target={first.pid}", "--user", "--net", "--mount"]
        self._enter += [f"--pid=/proc/{first.pid}/ns/pid_for_children", "--preserve-credentials", f"--wdns={home}"]

    def run(self, command, expected=""):
        self._commands += 1
        log = self._folder / f"{self._commands}.log"
        words = [*self._enter, "bash", "-e", "-o", "pipefail", "-c", command.removesuffix("&")]
        process = self._stack.enter_context(running(words, log, env=self._environment))
        if command.endswith("&"):
            assert expected, f"show what {command} prints when it is ready"
            wait_until(lambda: process.poll() is not None or not missing(expected, log.read_text()), command)
        else:
            process.wait(PATIENCE)
        assert not process.poll(), f"{command}\n{log.read_text()}"
        assert not missing(expected, log.read_text()), f"{command}\n{log.read_text()}"

    def write(self, path, text, append):
        self.run(f"cat {'>>' if append else '>'} {path} <<'END OF FILE'\n{text}END OF FILE")


def missing(expected, output):
    patterns = (".*".join(map(re.escape, " ".join(line.split()).split("..."))) for line in expected.splitlines())
    return [pattern for pattern in patterns if not re.search(pattern, " ".join(output.split()))]


@pytest.mark.parametrize("guide", sorted(ROOT.glob("docs/guides/*.md")), ids=lambda guide: guide.stem)
def test_the_guide_works(guide, tmp_path):
    blocks = [(mark, text) for mark, text in BLOCK.findall(guide.read_text()) if not mark.endswith(" untested")]
    assert any(mark == "console" for mark, _ in blocks)
    for program, package in PROGRAMS.get(guide.stem, {}).items():
        need(program, package)
    with ExitStack() as stack:
        machine = Machine(tmp_path, stack)
        if (world := WORLDS / f"{guide.stem}.sh").exists():
            machine.run(f". '{world}'")
        for mark, text in blocks:
            if file := re.fullmatch(r"\w+ file(\+?)=(\S+)", mark):
                machine.write(file[2], text, append=file[1])
                continue
            assert (mark, text[:2]) == ("console", "$ "), "a block must be a file, commands, or marked as untested"
            for command, expected in COMMAND.findall(text):
                machine.run(command, expected)
