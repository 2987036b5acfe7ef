import pytest
from dns.rcode import NOERROR, NXDOMAIN

from tests.support.local import PUBLIC, Home, data


def forward(*zones):
    return "".join(f'[[forward]]\nzone = "{zone}"\nupstreams = ["127.0.0.1:9"]\n' for zone in zones)


@pytest.mark.parametrize(
    "name",
    [
        *("a.test", "a.invalid", "a.b.onion", "printer.local", "nas.home.arpa", "a.alt", "1.0.0.10.in-addr.arpa"),
        *("1.0.16.172.in-addr.arpa", "1.0.31.172.in-addr.arpa", "1.1.168.192.in-addr.arpa", "1.0.127.100.in-addr.arpa"),
        *("1.1.254.169.in-addr.arpa", "1.2.0.192.in-addr.arpa", "0.0.d.f.ip6.arpa", "0.8.e.f.ip6.arpa"),
    ],
)
def test_special_use_names_stay_here_although_the_root_is_forwarded(tmp_path, name):
    home = Home(tmp_path, top=forward(".", "arpa"))
    result = home.ask(name, "PTR")
    assert (result.rcode, result.authority[0].rdtype.name, home.looked_up) == (NXDOMAIN, "SOA", [])


@pytest.mark.parametrize("name", ["example", "example.com", "contest", "1.0.32.172.in-addr.arpa", "test.com", "."])
def test_their_neighbours_are_public(tmp_path, name):
    assert data(Home(tmp_path).ask(name)) == [PUBLIC]


@pytest.mark.parametrize("special_use", ["true", "false"])
def test_three_zones_are_never_forwarded(tmp_path, special_use):
    home = Home(tmp_path, f"special_use = {special_use}", top=forward("localhost", "a.invalid", "resolver.arpa"))
    assert data(home.ask("localhost")) == data(home.ask("a.b.localhost")) == ["127.0.0.1"]
    assert data(home.ask("localhost", "AAAA")) == ["::1"]
    assert home.ask("a.invalid").rcode == NXDOMAIN
    for name in ("localhost", "resolver.arpa", "x.resolver.arpa", "x._dns.resolver.arpa"):
        result = home.ask(name, "MX")
        assert (result.rcode, result.answer) == (NOERROR, [])
    assert home.looked_up == []


def test_loopback_has_its_reverse_name(tmp_path):
    home = Home(tmp_path)
    assert data(home.ask("1.0.0.127.in-addr.arpa", "PTR")) == ["localhost."]
    assert data(home.ask("1" + ".0" * 31 + ".ip6.arpa", "PTR")) == ["localhost."]


def test_special_use_can_be_turned_off(tmp_path):
    assert data(Home(tmp_path, "special_use = false").ask("a.test")) == [PUBLIC]


def test_a_forward_or_stub_zone_opens_only_its_own_names(tmp_path):
    home = Home(tmp_path, top=forward("home.arpa") + '[[stub]]\nzone = "a.b.test"\nservers = ["127.0.0.1:9"]')
    assert data(home.ask("nas.home.arpa")) == data(home.ask("www.a.b.test")) == [PUBLIC]
    assert home.ask("c.test").rcode == NXDOMAIN
    assert home.ask("b.test").rcode == NOERROR
    assert home.looked_up == ["nas.home.arpa.", "www.a.b.test."]


def test_a_validating_client_gets_the_public_ds_of_home_arpa(tmp_path):
    home = Home(tmp_path)
    home.ask("home.arpa", "DS")
    home.ask("nas.home.arpa", "DS", do=True)
    assert home.looked_up == []
    home.ask("home.arpa", "DS", do=True)
    assert home.looked_up == ["home.arpa."]


@pytest.mark.parametrize("name", ["local", "invalid", "test", "onion", "alt"])
def test_a_reserved_top_level_domain_does_not_exist(tmp_path, name):
    home = Home(tmp_path)
    assert {home.ask(name, rdtype).rcode for rdtype in ("SOA", "NS", "A")} == {NXDOMAIN}
    assert home.looked_up == []


@pytest.mark.parametrize("setup", [{"local": 'records = ["nas.local A 10.0.0.5"]'}, {"top": forward("nas.local")}])
def test_with_names_in_it_local_exists_but_has_no_soa_to_stop_multicast(tmp_path, setup):
    home = Home(tmp_path, **setup)
    result = home.ask("local", "SOA")
    assert (result.rcode, result.answer) == (NOERROR, [])
    assert data(home.ask("nas.local"))
    assert home.ask("printer.local").rcode == NXDOMAIN
