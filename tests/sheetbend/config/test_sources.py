"""The environment and included files."""

import os
from ipaddress import ip_network

import pytest

import sheetbend
from sheetbend.base.errors import ConfigError
from sheetbend.commands.cli import main
from sheetbend.config.keys import all_keys
from sheetbend.config.load import load
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import state_dir_of


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def write(text="", variables="", **included):
        (tmp_path / "conf.d").mkdir(exist_ok=True)
        for name, content in included.items():
            (tmp_path / "conf.d" / f"{name}.toml").write_text(content)
        for name, _, value in (each.partition("=") for each in variables.split(" & ") if each):
            monkeypatch.setenv(f"SHEETBEND_{name}", value)
        (tmp_path / "main.toml").write_text(text)
        return tmp_path / "main.toml"

    return write


@pytest.mark.parametrize(
    ("variables", "text"),
    [
        (
            "WORKERS=2 & CACHE__MAX_TTL=60 & CACHE__PREFETCH=false",
            "workers = 2\ncache = {max_ttl = 60, prefetch = false}",
        ),
        ("WORKERS=auto & DNSSEC__VALIDATE=False", "workers = 'auto'\ndnssec.validate = false"),
        ("LISTEN=[::1]:53", "listen = ['[::1]:53']"),
        (
            'LISTEN=["::1", "tls://[::1]"] & ALLOW=10.0.0.0/8, ::1',
            "listen = ['::1', 'tls://[::1]']\nallow = ['10.0.0.0/8', '::1']",
        ),
        (
            "LOCAL__NSID=007 & LOCAL__VERSION=1.10 & STATE_DIR=2024",
            "state_dir = '2024'\nlocal = {nsid = '007', version = '1.10'}",
        ),
        ('STATE_DIR="a b" & ADMIN__LISTEN=127.0.0.1:8080', "state_dir = 'a b'\nadmin.listen = '127.0.0.1:8080'"),
        ("CACHE={size = 5} & CACHE__MAX_TTL=6", "cache = {size = 5, max_ttl = 6}"),
        ("FORWARD__UPSTREAMS=tls://192.0.2.1#a.example", "forward = [{upstreams = ['tls://192.0.2.1#a.example']}]"),
        (
            "FORWARD=[{upstreams = ['::1']}] & FORWARD__2__ZONE=lan & FORWARD__2__UPSTREAMS=::2",
            "forward = [{upstreams = ['::1']}, {zone = 'lan', upstreams = ['::2']}]",
        ),
        ("WORKERS= & PLAIN=1 & NO_SKIPS=1 & SERVICE_HOST=10.0.0.1 & PORT_53_UDP_ADDR=10.0.0.1", ""),
    ],
)
def test_variables_give_what_the_file_would(configure, variables, text):
    written = load(configure(text))
    path = configure("", variables)
    assert dict(load(path)) == dict(written)
    assert state_dir_of(path) == written.state_dir


def test_every_key_has_a_variable(monkeypatch):
    for key in all_keys(Config):
        with monkeypatch.context() as patch:
            patch.setenv(name := f"SHEETBEND_{key.replace('.', '__').upper()}", "[[true]]")
            with pytest.raises(ConfigError, match=f"^{name}: (?!unknown)"):
                load(None)


@pytest.mark.parametrize("name", ["BIN", "VERSION", "HOME", "CONFIG", "IMAGE", "URL", "DIR", "PID", "TTL", "PYTHON"])
def test_a_variable_that_resembles_no_key_is_only_a_warning(configure, capsys, name):
    assert main(["check", "--config", str(configure("", f"{name}=1"))]) == 0
    assert f"warning: SHEETBEND_{name} has no effect" in capsys.readouterr().out


def test_flags_beat_variables_which_beat_files(configure):
    text = "include = 'conf.d'\nlisten = ['::1']\nallow = ['::1']\n[cache]\nmax_ttl = 1\nmin_ttl = 1"
    path = configure(text, "CACHE__MAX_TTL=3 & LISTEN=::2 & ALLOW=::3", a="cache.max_ttl = 2\nallow = ['::2']")
    config = load(path, listen=["::4"])
    assert (config.cache.min_ttl, config.cache.max_ttl, config.allow) == (1, 3, (ip_network("::3"),))
    assert config.listen[0].host == "::4"


async def test_a_program_s_server_includes_files_and_ignores_the_environment(configure):
    path = configure("listen = []\ninclude = ['conf.d']", "WORKERS=2", a="local.records = ['a.lan A 10.0.0.1']")
    async with sheetbend.Server(path) as server:
        assert (await server.resolve("a.lan")).answer
        configure(path.read_text(), b="local.records = ['b.lan A 10.0.0.2']")
        await server.reload()
        assert [len((await server.resolve(name)).answer) for name in ("a.lan", "b.lan")] == [1, 1]


@pytest.mark.parametrize("place", ["'conf.d'", "['conf.d/*.toml']", "['conf.d/a.toml', 'conf.d/', '.']", None])
def test_included_files_merge_in_name_order(configure, tmp_path, place):
    zone = "[[forward]]\nzone = '{}'\nupstreams = ['::1']\n".format
    path = configure(
        f"{f'include = {place}' if place else ''}\nworkers = 1\ncache.min_ttl = 1\n{zone('main')}",
        "" if place else "INCLUDE=conf.d",
        b=f"\ufeffworkers = 3\r\nstate_dir = 'state'\n{zone('b')}[cache]\n",
        a=f"workers = 2\ncache.max_ttl = 9\nlocal.hosts = ['hosts']\n{zone('a')}",
        **{".#lock": "?"},
    )
    (tmp_path / "conf.d" / "a.toml.dpkg-old").write_text("?")
    config = load(path)
    assert (config.workers, config.cache.min_ttl, config.cache.max_ttl) == (3, 1, 9)
    assert [str(each.zone) for each in config.forward] == ["main.", "a.", "b."]
    assert config.local.hosts == (tmp_path / "hosts",)
    assert config.state_dir == state_dir_of(path) == tmp_path / "state"


MAIN = "include = ['conf.d']\nforward = [{upstreams = ['::1']}, {zone = 'a', upstreams = ['::1']}]\ncache.min_ttl = 9"


@pytest.mark.parametrize(
    ("variables", "included", "message"),
    [
        ("WORKERS=many", "", "SHEETBEND_WORKERS: workers: must be a number"),
        ("WORKRES=2", "", "SHEETBEND_WORKRES: unknown key; did you mean SHEETBEND_WORKERS?"),
        ("CACHE_MAX_TTL=2", "", "SHEETBEND_CACHE_MAX_TTL: unknown key; did you mean SHEETBEND_CACHE__MAX_TTL?"),
        ("CACHE__COLOUR=2", "", "SHEETBEND_CACHE__COLOUR: unknown key"),
        ("WORKERS__X=2", "", "SHEETBEND_WORKERS__X: unknown key"),
        ("CACHE__SIZE=true", "", "SHEETBEND_CACHE__SIZE: cache.size: must be a number, not true"),
        ("CACHE__MAX_TTL=1\nworkers = 2", "", "SHEETBEND_CACHE__MAX_TTL: cache.max_ttl: must be a valid integer"),
        ("CACHE__MAX_TTL=1", "", "main.toml and SHEETBEND_CACHE__MAX_TTL: cache: min_ttl (9) is greater"),
        ('LISTEN=["::1"', "", "SHEETBEND_LISTEN: not valid TOML"),
        ("ALLOW=::1,x", "", "SHEETBEND_ALLOW: allow[2]: 'x' is not a network"),
        ("FORWARD=192.0.2.1", "", "SHEETBEND_FORWARD: forward[1]: must be a table; its keys are zone, upstreams"),
        ("FORWARD__DNSSEC=false", "", "SHEETBEND_FORWARD__DNSSEC: write FORWARD__N__DNSSEC, where N"),
        ("FORWARD__0__DNSSEC=false", "", "SHEETBEND_FORWARD__0__DNSSEC: write FORWARD__N__DNSSEC, where N"),
        ("FORWARD__3__ZONE=b", "", "SHEETBEND_FORWARD__3__ZONE: forward[3].upstreams: this key is required"),
        ("FORWARD__2__CA_FILE=no.pem", "", "SHEETBEND_FORWARD__2__CA_FILE: forward[2].ca_file: no.pem: No such file"),
        ("USER=no such user", "", "SHEETBEND_USER: user: there is no user"),
        ("INCLUDE=absent", "", "SHEETBEND_INCLUDE: include: absent: No such file"),
        ("WORKERS=2", "[[forward]]\nupstreams = ['x y']", "conf.d/a.toml: forward[1].upstreams[1]: "),
        ("", "[[forward]]\nupstreams = ['::1']", "main.toml and conf.d/a.toml: forward: the zone . is given twice"),
        ("", "local.blocklists = ['no.txt']", "conf.d/a.toml: local.blocklists[1]: no.txt: No such file"),
        ("", "cache.sise = 1", "conf.d/a.toml: cache.sise: unknown key"),
        ("", "[forward]\nzone = 'b'", "conf.d/a.toml: forward: an earlier file has a list here"),
        ("", "\nworkers =", "conf.d/a.toml: not valid TOML: Invalid value (at line 2"),
        ("", "include = ['x']", "conf.d/a.toml: include: only the main file"),
    ],
)
def test_a_fault_names_its_variable_or_file(configure, tmp_path, capsys, variables, included, message):
    assert main(["check", "--config", str(configure(MAIN, variables, a=included))]) == 2
    assert capsys.readouterr().err.replace(f"{tmp_path}/", "").startswith(f"sheetbend: {message}")


def test_the_service_manager_s_state_directory_is_only_for_the_process_that_it_started(configure, monkeypatch):
    usual = load(None).state_dir
    monkeypatch.setenv("STATE_DIRECTORY", "/srv/a:/srv/b")
    monkeypatch.setenv("SYSTEMD_EXEC_PID", str(os.getpid()))
    assert str(load(configure()).state_dir) == str(state_dir_of(None)) == "/srv/a"
    assert str(load(configure("state_dir = '/srv/c'")).state_dir) == "/srv/c"
    monkeypatch.setenv("SYSTEMD_EXEC_PID", str(os.getppid()))
    assert load(None).state_dir == usual
