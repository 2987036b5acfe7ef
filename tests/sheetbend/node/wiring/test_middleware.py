"""`[[middleware]]`: loading users' modules, in `check`, in a `Server` and in workers."""

import os
import signal
import sys

import dns.rcode
import pytest

import sheetbend
from sheetbend.commands.cli import main
from tests.support.clients.sockets import connect
from tests.support.programs import wait_until
from tests.support.queries import query
from tests.support.server import Server
from tests.support.service import command, stats

# A connection works only in the process and the thread that opened it.
COUNTING = """\
import asyncio, os, pathlib, sqlite3
import dns.message, dns.rrset

database = sqlite3.connect(pathlib.Path(__file__).with_name("data.db"))
database.execute("CREATE TABLE IF NOT EXISTS t (x)")
calls = 0

async def f(request, call_next):
    global calls
    calls += 1
    assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    name = request.message.question[0].name
    while name[0] == b"held" and not os.path.exists(__file__ + ".go"):
        await asyncio.sleep(0.01)
    reply = dns.message.make_response(request.message)
    reply.answer.append(dns.rrset.from_text(name, 0, "IN", "TXT", f"VERSION {calls} {os.getpid()}"))
    return reply
"""


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    for name in [name for name in sys.modules if name.startswith("users_")]:
        del sys.modules[name]


def said(reply):
    version, calls, pid = (text.decode() for text in reply.answer[0][0].strings)
    return version, int(calls), int(pid)


def check(folder, call, source, more=""):
    (folder / "users_code.py").write_bytes(source.encode())
    (folder / "dns.toml").write_text(f'[[middleware]]\ncall = "{call}"\n{more}')
    return main(["check", "--config", str(folder / "dns.toml")])


GOOD = "async def f(request, call_next):\n    return await call_next(request)\n"


@pytest.mark.parametrize(
    ("call", "source", "cause"),
    [
        ("users_code.py", GOOD, '"file.py:function"'),
        ("absent.py:f", GOOD, "absent.py: No such file"),
        ("users_absent.module:f", GOOD, "No module named 'users_absent'"),
        ("users_code.py:g", GOOD, "users_code.py has no g"),
        ("users_code.py:f", "\nasync def f(:", "(users_code.py, line 2)"),
        ("users_code.py:f", "\n\nimport users_absent", "line 3: ModuleNotFoundError"),
        ("users_code:f", "\n1 / 0", "line 2: ZeroDivisionError"),
        ("users_code.py:f", "raise SystemExit(0)", "line 1: SystemExit"),
        ("users_code.py:f", "f = 1", "must be an `async def"),
        ("users_code.py:f", "async def f(request): ...", "must be an `async def"),
        ("users_code.py:f", "def f(request, call_next): ...", "must be an `async def"),
        ("users_code.py:f", "async def f(request, call_next): yield", "must be an `async def"),
        ("users_code.py:f", "class f:\n def __init__(self, a, b): ...", "must be an `async def"),
    ],
)
def test_check_names_the_file_the_key_and_the_cause(tmp_path, capsys, call, source, cause):
    assert check(tmp_path, call, source) == 2
    message = capsys.readouterr().err
    assert message.startswith(f"sheetbend: {tmp_path / 'dns.toml'}: middleware[1].call: ")
    assert cause in message


@pytest.mark.parametrize("zones", ["[]", "['a..b']"])
def test_check_refuses_bad_zones(tmp_path, capsys, zones):
    assert check(tmp_path, "users_code.py:f", GOOD, f"zones = {zones}") == 2
    assert "middleware[1].zones" in capsys.readouterr().err


@pytest.mark.parametrize(
    "source",
    [
        "\ufeff" + GOOD.replace("\n", "\r\n"),
        "from users_sibling import f",
        "import dataclasses\n@dataclasses.dataclass\nclass F:\n x: 'int'\n async def __call__(s, a, b): ...\nf = F(1)",
        f"import functools\n{GOOD}f = functools.wraps(f)(lambda *given, f=f: f(*given))",
        f"{GOOD}if __name__ == '__main__': raise SystemExit",
    ],
)
@pytest.mark.parametrize("call", ["users_code.py:f", " users_code : f "])
def test_check_takes_modules_as_people_write_them(tmp_path, call, source):
    (tmp_path / "users_sibling.py").write_text(GOOD)
    assert check(tmp_path, call, source) == 0


async def test_a_reload_runs_a_file_again_exactly_when_it_has_changed(tmp_path):
    def config(*tables):
        return {"listen": [], "middleware": [{"call": f"{tmp_path}/{file}.py:f", "zones": [z]} for file, z in tables]}

    async def ask(name):
        return said(await server.resolve(name, "TXT"))[:2]

    for file in ("resolver", "other"):
        (tmp_path / f"{file}.py").write_text(COUNTING)
    async with sheetbend.Server(config(("resolver", "a.test"), ("other", "b.test"))) as server:
        assert [await ask("a.test"), await ask("b.test")] == [("VERSION", 1)] * 2
        (tmp_path / "other.py").write_text("1 / 0")
        with pytest.raises(sheetbend.ConfigError, match=r"middleware\[2\].call: .*ZeroDivisionError"):
            await server.reload()
        assert await ask("b.test") == ("VERSION", 2)
        (tmp_path / "other.py").write_text(COUNTING.replace("VERSION", "NEW"))
        await server.reload(config(("other", "b.test"), ("resolver", "c.test"), ("resolver", "d.test")))
        assert [await ask(f"{label}.test") for label in "bcd"] == [("NEW", 1), ("VERSION", 2), ("VERSION", 3)]
        await server.reload(config())
        assert (await server.resolve("b.test")).rcode() == dns.rcode.NXDOMAIN


async def test_a_start_with_a_broken_module_gives_the_state_directory_back(tmp_path):
    (tmp_path / "a.py").write_text("1 / 0")
    config = {"listen": [], "state_dir": tmp_path / "state"}
    with pytest.raises(sheetbend.ConfigError, match="ZeroDivisionError"):
        await sheetbend.Server(config | {"middleware": [{"call": f"{tmp_path}/a.py:f"}]}).start()
    async with sheetbend.Server(config) as server:
        assert (await server.resolve("localhost")).answer


def test_serve_exits_with_the_cause(tmp_path, upstream):
    server = Server(tmp_path, upstream.url, top="workers = 2", tables='[[middleware]]\ncall = "a.py:f"')
    (tmp_path / "a.py").write_text("1 / 0")
    result = server.command("serve")
    assert result.returncode == 2
    assert f"{server.config}: middleware[1].call: {tmp_path}/a.py:f: line 1: ZeroDivisionError" in result.stderr
    assert "Traceback" not in result.stderr


def test_each_worker_loads_its_own_through_reload_replacement_and_drain(tmp_path, upstream):
    def versions(name):
        """Asks until both workers have answered."""
        found = {}
        wait_until(lambda: found.update([said(server.ask(name, "TXT"))[::-2]]) or len(found) == 2, "both workers")
        return found

    (tmp_path / "users_package").mkdir()
    for file in ("file.py", "users_package/module.py"):
        (tmp_path / file).write_text(COUNTING)
    calls = {"file.py:f": "file.test", "users_package.module:f": "module.test"}
    tables = "".join(f'[[middleware]]\ncall = "{call}"\nzones = ["{zone}"]\n' for call, zone in calls.items())
    tables += "[limits]\nresolution_time = 60"
    with Server(tmp_path, upstream.url, top="workers = 2", tables=tables) as server:
        first = versions("file.test")
        assert versions("module.test") == first
        (tmp_path / "file.py").write_text("1 / 0")
        with pytest.raises(sheetbend.ConfigError, match="ZeroDivisionError"):
            command(server, "reload")
        assert versions("file.test") == first
        (tmp_path / "file.py").write_text(COUNTING.replace("VERSION", "NEW"))
        command(server, "reload")
        assert versions("file.test") == dict.fromkeys(first, "NEW")

        (tmp_path / "file.py").write_text("1 / 0")  # a replacement runs what was loaded, whatever is on disk now
        os.kill(min(first), signal.SIGKILL)
        wait_until(lambda: (now := stats(server))["worker_replacements"] and now["workers"] == 2)
        assert set(versions("file.test").values()) == {"NEW"}

        with connect(server, "tcp") as connection:
            ticket = connection.ask(query("held.file.test.", "TXT"))
            connection.until(lambda: stats(server)["middleware_calls"])
            server.terminate()
            wait_until(lambda: "stopping" in server.log)
            (tmp_path / "file.py.go").touch()
            connection.wait_for(1)
            assert b"NEW" in connection.answers[ticket]
        assert server.process.wait(20) == 0
    assert "Traceback" not in server.log
