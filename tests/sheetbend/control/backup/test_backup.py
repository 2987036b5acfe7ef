"""`backup` and `restore`, by command and through the console."""

import io
import json
import os
import pwd
import re
import shutil
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dns.message
import dns.query
import pytest
from cryptography import x509

import sheetbend
from sheetbend.commands.cli import main
from sheetbend.control.backup.archive import MANIFEST
from sheetbend.control.control_socket import call
from sheetbend.control.history.search import HistoryFilter, search
from sheetbend.control.tls.credentials import to_pem
from sheetbend.control.tls.selfmade import self_made
from sheetbend.policy.lists.sources import ListSource
from tests.support.embedded import ThreadedServer
from tests.support.programs import PATIENCE, free_port
from tests.support.settings_api import household

RELEASED = Path(__file__).parents[3] / "data" / "backup-0.3.0.zip"
SETTINGS = {"state/settings.json": '{"version": 1}'}


def archive(files, config="", version=1):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in files.items():
            file.writestr(name, content)
        file.writestr(MANIFEST, json.dumps({"format": version, "config": config, "files": list(files)}))
    return data.getvalue()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_server_on_another_machine_gives_the_same_answers_to_an_enrolled_phone(tmp_path, capsys):
    old, new, backup = tmp_path / "old", tmp_path / "new", tmp_path / "home.zip"
    url = f"https://127.0.0.1:{free_port()}/ads"
    (old / "conf.d").mkdir(parents=True)
    (old / "mine.txt").write_text("mine.example\n")
    (old / "unrelated.txt").write_text("not named\n")
    (old / "conf.d" / "lists.toml").write_text(f'[local]\nblocklists = ["mine.txt", "{url}"]\n')
    (config := old / "dns.toml").write_text(
        'listen = ["tls://127.0.0.1:0"]\nstate_dir = "state"\ninclude = ["conf.d"]\nallow = ["10.0.0.0/8"]\n'
        '[history]\nkeep = 3600\n[tls]\nnames = ["dns.home.arpa"]\n'
    )
    (copy := ListSource("blocklist", url).path(old / "state")).parent.mkdir(parents=True)
    copy.write_text("listed.example\n")

    def ask(server, name):
        options = {"server_hostname": "k7x2m9qd4w.dns.home.arpa", "verify": str(tmp_path / "phone.pem")}
        query = dns.message.make_query(name, "A")
        reply = dns.query.tls(query, "127.0.0.1", PATIENCE, server.ports["tls"], **options)
        return reply.rcode().name, [str(each) for rrset in reply.answer for each in rrset]

    expected = dict.fromkeys(("mine.example", "listed.example", "game.example"), ("NXDOMAIN", []))
    expected["nas.lan"] = "NOERROR", ["192.168.1.5"]
    with ThreadedServer(config) as server:
        call(config, "add", "groups", {"name": "kids"})
        call(config, "add", "devices", {"name": "phone", "id": "k7x2m9qd4w", "group": "kids"})
        call(config, "add", "names", {"name": "nas.lan", "value": "192.168.1.5"})
        call(config, "add_rule", "block", "game.example", "", "kids")
        shutil.copy(server.ca_file, tmp_path / "phone.pem")
        assert {name: ask(server, name) for name in expected} == expected
        assert main(["backup", str(backup), "--config", str(config)]) == 0
        assert main(["restore", str(backup), "--config", str(config)]) == 1
        assert re.search("a server is using the state directory .*; stop it first", capsys.readouterr().err)
    assert backup.stat().st_mode & 0o777 == 0o600
    assert "config/unrelated.txt" not in zipfile.ZipFile(backup).namelist()
    shutil.rmtree(old)

    config = new / "sheetbend.toml"
    assert main(["restore", str(backup), "--config", str(config)]) == 0
    assert {path.stat().st_mode & 0o077 for path in new.rglob("*") if path.name != "ca.pem"} == {0}
    capsys.readouterr()
    assert main(["history", "--config", str(config), "--name", "mine"]) == 0
    assert "mine.example" in capsys.readouterr().out
    with ThreadedServer(config) as server:
        assert {name: ask(server, name) for name in expected} == expected

    config.write_text(edited := "# mine\n" + config.read_text())
    assert main(["restore", str(backup), "--config", str(config)]) == 0
    assert config.read_text() == edited
    assert "differs from the backup's, and stays" in capsys.readouterr().out
    assert main(["backup", str(config), "--config", str(config)]) == 1
    assert config.read_text() == edited


def test_the_key_of_a_zone_transfer_is_saved_and_restored(tmp_path):
    old, new, backup = tmp_path / "old", tmp_path / "new", str(tmp_path / "home.zip")
    old.mkdir()
    (old / "feed.key").write_text("hmac-sha256:feed:c2VjcmV0c2VjcmV0\n")
    (old / "dns.toml").write_text('state_dir = "state"\nlocal.rpz = ["axfr://127.0.0.1:1/rpz.example?key=feed.key"]')
    assert main(["backup", backup, "--config", str(old / "dns.toml")]) == 0
    assert main(["restore", backup, "--config", str(new / "dns.toml")]) == 0
    assert main(["check", "--config", str(new / "dns.toml")]) == 0


def test_the_folder_of_a_middleware_is_not_taken_for_a_missing_file(tmp_path, capsys):
    old, new, backup = tmp_path / "old", tmp_path / "new", str(tmp_path / "home.zip")
    (old / "code").mkdir(parents=True)
    (old / "code" / "mine.py").write_text("# mine")
    (old / "dns.toml").write_text('state_dir = "state"\n[[middleware]]\ncall = "code/mine.py:f"')
    assert main(["backup", backup, "--config", str(old / "dns.toml")]) == 0
    assert main(["restore", backup, "--config", str(new / "dns.toml")]) == 0
    assert (new / "code" / "mine.py").read_text() == "# mine"
    assert not re.search("is not saved|neither here nor", capsys.readouterr().out)


def test_a_middleware_that_is_named_as_a_module_is_said_to_be_left_out(tmp_path, capsys):
    (tmp_path / "mine.py").write_text("# mine")
    (tmp_path / "dns.toml").write_text('state_dir = "state"\n[[middleware]]\ncall = "mine:f"')
    assert main(["backup", str(tmp_path / "home.zip"), "--config", str(tmp_path / "dns.toml")]) == 0
    assert "warning: the middleware mine:f is not saved" in capsys.readouterr().out


def test_a_backup_of_each_release_is_restored(tmp_path):
    config = tmp_path / "sheetbend.toml"
    assert main(["restore", str(RELEASED), "--config", str(config)]) == 0
    with ThreadedServer(config) as server:
        assert [device["name"] for device in call(config, "show", "devices")] == ["phone"]
        assert server.run(server.server.resolve("mine.example")).rcode().name == "NXDOMAIN"
        assert server.ca_file.read_bytes() == zipfile.ZipFile(RELEASED).read("state/ca.pem")


def flipped(data):
    return data[:52] + bytes([data[52] ^ 1]) + data[53:]


def with_config(text, **files):
    return archive(SETTINGS | {"config/a.toml": text} | files, "a.toml")


REFUSED = {
    "empty": (lambda: b"", "is damaged"),
    "cut short": (lambda: archive(SETTINGS)[:-30], "is damaged"),
    "one bit": (lambda: flipped(archive(SETTINGS)), "is damaged"),
    "no settings": (lambda: archive({}), "is damaged"),
    "later format": (lambda: archive({"new": ""}, version=2), "needs a later sheetbend"),
    "parent": (lambda: archive(SETTINGS | {"state/../../x": ""}), "has no place"),
    "absolute": (lambda: archive(SETTINGS | {"/x": ""}), "has no place"),
    "parent of the file": (lambda: archive(SETTINGS | {"config/a/../../x": ""}), "has no place"),
    "hidden": (lambda: archive(SETTINGS | {"config/.profile": ""}), "has no place"),
    "code": (lambda: archive(SETTINGS | {"state/evil.py": ""}), "has no place"),
    "bomb": (lambda: archive(SETTINGS | {"state/history.sqlite": bytes(40 * 2**20)}), "far more than"),
    "endless contents": (lambda: archive({f"{n}{'x' * 60000}": "" for n in range(40)}), "too large"),
    "bad key": (lambda: archive(SETTINGS | {"state/ca-key.pem": "x"}), "no whole certificate"),
    "bad entry": (lambda: archive({"state/settings.json": '{"version": 1, "lists": [{"url": "/x"}]}'}), "restored"),
    "many": (lambda: archive({"state/settings.json": json.dumps({"names": [0] * 10001})}), "more than 10000"),
    "nested": (lambda: archive({"state/settings.json": "[" * 100000}), "is damaged"),
    "far state": (lambda: with_config('state_dir = "../../elsewhere"'), "outside"),
    "hidden state": (lambda: with_config('state_dir = ".ssh"'), "to agree"),
    "bad configuration": (lambda: with_config("workers = 0"), "workers"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_damaged_or_hostile_file_changes_nothing(tmp_path, capsys, case):
    make, cause = REFUSED[case]
    (backup := tmp_path / "backup.zip").write_bytes(make())
    before = contents(tmp_path)
    assert main(["restore", str(backup), "--config", str(tmp_path / "a" / "b" / "new.toml")])
    assert cause in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_only_files_that_the_configuration_reads_are_written_and_never_through_a_link(tmp_path, capsys):
    text = 'state_dir = "state"\n[local]\nhosts = ["own/hosts"]'
    (backup := tmp_path / "backup.zip").write_bytes(with_config(text, **{"config/own/hosts": "", "config/ls": "x"}))
    (folder := tmp_path / "new").mkdir()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (folder / "own").symlink_to(elsewhere)
    words = ["restore", str(backup), "--config", str(folder / "a.toml")]
    assert main(words) == 1
    assert "symbolic link" in capsys.readouterr().err
    (folder / "own").unlink()
    assert main(words) == 0
    assert {path.name for path in folder.iterdir()} == {"a.toml", "own", "state"}
    assert not any(elsewhere.iterdir())


def test_a_lost_folder_comes_back_with_absolute_paths_and_what_lay_outside_is_named(tmp_path, capsys):
    (folder := tmp_path / "dns").mkdir()
    for path in (folder / "hosts", tmp_path / "hosts"):
        path.write_text("192.168.1.5 nas.lan\n")
    config, backup = folder / "a.toml", tmp_path / "home.zip"
    config.write_text(f'state_dir = "{folder}/state"\nlocal.hosts = ["{folder}/hosts", "{tmp_path}/hosts"]')
    assert main(["backup", str(backup), "--config", str(config)]) == 0
    assert f"{tmp_path}/hosts is not saved" in capsys.readouterr().out
    shutil.rmtree(folder)
    (tmp_path / "hosts").unlink()
    assert main(["restore", str(backup), "--config", str(config)]) == 0
    assert re.findall(r"needs (\S+),", capsys.readouterr().out) == [f"{tmp_path}/hosts"]
    assert (folder / "hosts").read_text() == "192.168.1.5 nas.lan\n"


async def test_the_console_moves_settings_and_keys_but_no_file_of_the_users(tmp_path, upstream):
    (secret := tmp_path / "secret.txt").write_text("secret.example\n")
    async with household(tmp_path / "old", upstream, local={"blocklists": [secret]}) as home:
        await home.post("block", name="ads.example")
        (tmp_path / "old" / "state" / "timeline.json").unlink(missing_ok=True)
        (tmp_path / "old" / "state" / "timeline.json").symlink_to(secret)
        assert (await home.http.get("backup", headers={"Authorization": ""})).status_code == 401
        reply = await home.http.get("backup")
    assert reply.headers["content-disposition"].startswith("attachment")
    saved = zipfile.ZipFile(io.BytesIO(reply.content))
    files = {name: saved.read(name) for name in saved.namelist()[:-1]}
    assert not any(b"secret.example" in content for content in files.values())

    async with household(tmp_path, upstream) as home:

        async def restore(data):
            return await home.http.post("restore", content=data)

        before = (tmp_path / "state" / "ca-key.pem").read_bytes()
        reader = json.dumps({"version": 1, "devices": [{"name": "x", "cert": str(secret)}]})
        for data in (b"junk", flipped(reply.content), archive(files | {"state/settings.json": reader})):
            assert (await restore(data)).status_code == 400
        assert (tmp_path / "state" / "ca-key.pem").read_bytes() == before

        code = {"config/a.toml": '[[middleware]]\ncall = "evil.py:f"', "config/evil.py": ""}
        change = (await restore(archive(files | code, "a.toml"))).json()["change"]
        assert not [*tmp_path.rglob("evil.py"), *tmp_path.rglob("a.toml")]
        assert await home.blocks("ads.example")
        assert home.server.ca_file.read_bytes() == files["state/ca.pem"]
        assert (tmp_path / "state" / "ca-key.pem.old").read_bytes() == before
        served = home.server._plane.running.tls.certificates[0].chain[0]
        served.verify_directly_issued_by(x509.load_pem_x509_certificate(files["state/ca.pem"]))
        await home.post("revert", change=change)
        assert await home.show("rules") == {}


def test_backup_replaces_an_older_backup_but_no_other_zip_file(tmp_path):
    (config := tmp_path / "dns.toml").write_text('state_dir = "state"')
    with zipfile.ZipFile(other := tmp_path / "teleporter.zip", "w") as file:
        file.writestr("etc/pihole/pihole.toml", "[dns]")
    before = other.read_bytes()
    assert main(["backup", str(other), "--config", str(config)]) == 1
    assert other.read_bytes() == before
    (older := tmp_path / "older.zip").write_bytes(RELEASED.read_bytes()[:-30])
    assert main(["backup", str(older), "--config", str(config)]) == 0


@pytest.mark.parametrize("by", ["command", "console"])
async def test_restoring_twice_loses_no_key_and_keeps_a_newer_certificate(tmp_path, by):
    state, acme, now = tmp_path / "state", "acme-1/0123456789abcdef", datetime.now(UTC)
    (config := tmp_path / "dns.toml").write_text('state_dir = "state"')

    def keys(age):
        pem = to_pem(self_made(tmp_path / str(age), (), now - timedelta(days=age)))
        ca = (tmp_path / str(age) / "ca-key.pem").read_bytes()
        return {"ca-key.pem": ca, f"{acme}/account-key.pem": pem, f"{acme}/certificate.pem": pem}

    async def restore(files):
        data = archive(SETTINGS | {f"state/{name}": content for name, content in files.items()})
        if by == "console":
            async with household(tmp_path) as home:
                assert (await home.http.post("restore", content=data)).status_code == 200
        else:
            (tmp_path / "backup.zip").write_bytes(data)
            assert main(["restore", str(tmp_path / "backup.zip"), "--config", str(config)]) == 0

    (state / acme).mkdir(parents=True)
    own, older, newer = keys(10), keys(200), keys(0)
    for name, content in own.items():
        (state / name).write_bytes(content)
    await restore(older)
    assert (state / acme / "certificate.pem").read_bytes() == own[f"{acme}/certificate.pem"]
    await restore(newer)
    for name in "ca-key.pem", f"{acme}/account-key.pem":
        assert {path.read_bytes() for path in state.glob(f"{name}*.old")} == {own[name], older[name]}
    assert {name: (state / name).read_bytes() for name in newer} == newer


async def test_restore_does_not_erase_the_queries_since_the_backup(tmp_path, capsys):
    (config := tmp_path / "dns.toml").write_text('state_dir = "state"')
    words = str(tmp_path / "home.zip"), "--config", str(config)

    async def ask(name):
        async with sheetbend.Server(
            {"listen": [], "state_dir": tmp_path / "state", "history": {"keep": 600}}
        ) as server:
            await server.resolve(name)

    def history():
        return [row["name"] for row in search(tmp_path / "state", HistoryFilter(), 9)]

    await ask("before.localhost")
    assert main(["backup", *words]) == 0
    await ask("since.localhost")
    assert main(["restore", *words]) == 0
    assert history() == ["since.localhost.", "before.localhost."] and "history --erase" in capsys.readouterr().out
    assert main(["history", "--erase", *words[1:]]) == main(["restore", *words]) == 0
    assert history() == ["before.localhost."]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_the_servers_user_can_reach_what_root_restores_but_not_change_the_configuration(tmp_path):
    """Root reads that file at the next start, and takes from it whom to become and which code to run."""
    text = 'user = "nobody"\nstate_dir = "var/state"\nlocal.hosts = ["own/hosts"]'
    (backup := tmp_path / "backup.zip").write_bytes(with_config(text, **{"config/own/hosts": ""}))
    assert main(["restore", str(backup), "--config", str(tmp_path / "etc" / "a.toml")]) == 0
    user = pwd.getpwnam("nobody")

    def rights(name):
        status = (tmp_path / name).stat()
        return status.st_mode >> (6 if status.st_uid == user.pw_uid else 3 if status.st_gid == user.pw_gid else 0) & 7

    assert [rights(name) for name in ("etc", "etc/var", "etc/own", "etc/var/state")] == [5, 5, 5, 7]
    assert [rights(name) for name in ("etc/a.toml", "etc/own/hosts", "etc/var/state/settings.json")] == [4, 4, 6]
    assert not (tmp_path / "etc" / "a.toml").stat().st_mode & 0o007
