"""Policy zones from a real primary, NSD."""

import signal
import socket

import dns.message
import dns.query
import pytest

from sheetbend.base.errors import ConfigError
from sheetbend.config.schema import Config
from sheetbend.control.downloads.download import TransferHeader
from sheetbend.control.health.lists import list_statuses
from sheetbend.control.startup import check
from sheetbend.node.wiring.components import build_components
from sheetbend.node.wiring.specs import read_specs
from tests.support.lists import Lists
from tests.support.local import Home, configured, data
from tests.support.programs import PATIENCE, answers, free_port, need, running, wait_until

SECRET = "c2VjcmV0IG9mIHRoZSB0ZXN0cywgMzIgYnl0ZXMhISE="
KEYS = {
    "bind.key": f'\ufeffkey "vendor" {{\r\n\tsecret "{SECRET}";\r\n\talgorithm HMAC-SHA256;\r\n}};\r\n',
    "dig.key": f"hmac-sha256:vendor:{SECRET}\n",
    "wrong.key": f"hmac-sha256:vendor:AAAA{SECRET}\n",
    "broken.key": f"hmac-sha0:vendor:{SECRET}\n",
}
FILLING = [f"n{number}.example CNAME ." for number in range(3000)]  # several messages


class Primary:
    def __init__(self, folder):
        self.folder, self.port, self.serial = folder, free_port(), 0
        self.log, self.process = folder / "nsd.log", None
        (folder / "nsd.conf").write_text(f"""
            server: ip-address: 127.0.0.1@{self.port} username: "" chroot: "" database: "" zonesdir: "{folder}"
              pidfile: "" zonelistfile: "{folder}/list" xfrdfile: "" xfrdir: "{folder}" verbosity: 2
            remote-control: control-enable: no
            key: name: vendor algorithm: hmac-sha256 secret: "{SECRET}"
            zone: name: feed.test zonefile: feed provide-xfr: 127.0.0.1 vendor store-ixfr: yes create-ixfr: yes
        """)

    def publish(self, *records, serial=None):
        self.serial = serial or self.serial + 1
        head = ["$TTL 60", f"@ SOA ns mail {self.serial} 300 60 600 60", "@ NS localhost."]
        (self.folder / "feed").write_text("\n".join([*head, *FILLING, *records, ""]))
        if self.process:
            self.process.send_signal(signal.SIGHUP)
            wait_until(lambda: self._served() == self.serial, "NSD to load the zone")

    def _served(self):
        reply = dns.query.udp(dns.message.make_query("feed.test", "SOA"), "127.0.0.1", PATIENCE, self.port)
        return reply.answer[0][0].serial

    def setting(self, key="bind.key"):
        return f'rpz = ["axfr://127.0.0.1:{self.port}/Feed.test{f"?key={key}" * bool(key)}"]'


@pytest.fixture
def primary(tmp_path):
    primary = Primary(tmp_path)
    primary.publish("old.example CNAME .", "data.example A 10.0.0.1", "data.example A 10.0.0.2")
    with running([need("nsd", "nsd"), "-d", "-c", tmp_path / "nsd.conf"], primary.log) as primary.process:
        wait_until(lambda: answers(primary.port, "feed.test"), "NSD to start")
        yield primary


@pytest.fixture
def asked(monkeypatch):
    """The types of the transfers that were asked for."""
    kinds, real = [], dns.query.inbound_xfr

    def noting(where, zone, query, *rest):
        kinds.append(query.question[0].rdtype.name)
        return real(where, zone, query, *rest)

    monkeypatch.setattr(dns.query, "inbound_xfr", noting)
    return kinds


def test_a_zone_comes_whole_and_then_as_changes(tmp_path, primary, asked):
    lists = Lists(configured(tmp_path, primary.setting(), KEYS))
    assert lists.refresh_due()
    assert Home(tmp_path, primary.setting()).blocks("old.example")
    assert 200 < lists.next_refresh() <= 300
    assert lists.refresh() == [(False, "", "")]

    primary.publish("gone.example CNAME .", "data.example A 10.0.0.2")
    primary.publish("*.New.example CNAME .", "data.example 30 A 10.0.0.2", "data.example 30 A 10.0.0.3")
    assert lists.refresh() == [(True, "", "")]
    assert Home(tmp_path, primary.setting()).blocks("data.example")
    home = Home(tmp_path, f"{primary.setting()}\n{primary.setting().replace('rpz', 'trusted_lists')}")
    assert [name for name in ("old", "gone", "a.new", "n2999") if home.blocks(f"{name}.example")] == ["a.new", "n2999"]
    assert sorted(data(home.ask("data.example"))) == ["10.0.0.2", "10.0.0.3"]
    assert home.local.report() == [f"rpz axfr://127.0.0.1:{primary.port}/feed.test.: 3003 loaded, 0 skipped"]
    assert asked == ["AXFR", "IXFR", "IXFR"]

    (copy,) = (tmp_path / "state" / "lists").glob("*.v1")
    patched = sorted(copy.read_text().lower().splitlines())
    copy.unlink()
    assert lists.refresh_due()
    assert sorted(copy.read_text().lower().splitlines()) == patched


@pytest.mark.parametrize("fault", ["a record is missing", "the serial is ahead"])
def test_a_copy_that_the_changes_do_not_fit_is_replaced(tmp_path, primary, asked, fault):
    lists = Lists(configured(tmp_path, primary.setting("dig.key"), KEYS))
    assert lists.refresh_due()
    (copy,) = (tmp_path / "state" / "lists").glob("*.v1")
    old, new = (b"old.ex", b"odd.ex") if "record" in fault else (bytes(TransferHeader(n, 300)) for n in (1, 99))
    copy.write_bytes(copy.read_bytes().replace(old, new))
    copy.with_suffix(".sha256").unlink()  # or the change would be taken for damage
    primary.publish("new.example CNAME .")
    assert lists.refresh() == [(True, "", "")]
    home = Home(tmp_path, primary.setting("dig.key"))
    assert [name for name in ("old", "odd", "new") if home.blocks(f"{name}.example")] == ["new"]
    assert asked == ["AXFR", "IXFR", "AXFR"]


def test_failures_have_a_cause(tmp_path, primary):
    def cause(setting):
        (outcome,) = Lists(configured(tmp_path, setting, KEYS)).refresh()
        assert not list((tmp_path / "state" / "lists").glob("*.v1"))
        return outcome.error

    assert "REFUSED" in cause(primary.setting(key=""))
    assert "signature" in cause(primary.setting("wrong.key"))
    assert "download_bytes" in cause(f"{primary.setting()}\ndownload_bytes = 9999")
    assert "refused" in cause(f'rpz = ["axfr://127.0.0.1:{free_port()}/feed.test"]')
    with socket.create_server(("127.0.0.1", 0)) as silent:
        setting = f'rpz = ["axfr://127.0.0.1:{silent.getsockname()[1]}/feed.test"]\ndownload_timeout = 0.2'
        assert "download_timeout" in cause(setting)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('rpz = ["axfr://127.0.0.1/a?key=broken.key"]', "broken.key: not a TSIG key"),
        ('rpz = ["axfr://127.0.0.1/a?key=absent.key"]', "absent.key: No such file"),
        ('rpz = ["axfr://127.0.0.1/a?secret=x"]', r"only \?key=FILE"),
        ('rpz = ["axfr://127.0.0.1"]', "axfr://host/zone"),
        ('blocklists = ["axfr://127.0.0.1/a"]', "https://host/path$"),
    ],
)
def test_mistakes_are_refused_at_once(tmp_path, setting, message):
    with pytest.raises(ConfigError, match=message):
        check(configured(tmp_path, setting, KEYS))


def test_the_health_names_a_transferred_zone_by_its_own_scheme(tmp_path):
    config = Config.model_validate({"state_dir": tmp_path, "local": {"rpz": ["axfr://192.0.2.1/rpz.example"]}})
    (status,) = list_statuses(build_components(read_specs(config, [])), {})
    assert status.problem.text.startswith("The rpz axfr://192.0.2.1 has no effect yet")
