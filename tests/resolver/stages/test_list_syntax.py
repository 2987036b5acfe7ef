"""The syntax of AdGuard's, dnsmasq's and Unbound's lists, and our own two lists."""

import pytest
from dns.rcode import NOERROR, NXDOMAIN, REFUSED, SERVFAIL

from resolver.verdict import Kind
from sheetbend.policy.local import build_local
from tests.support.local import PUBLIC, Home, configured, data

NAMES = ("cdn.example", "img2.cdn.example", "www.cdn.example", "mycdn.example", "cdn.example.net")


@pytest.fixture(params=["in memory", "mapped"])
def listing(request, tmp_path):
    def make(text, local=""):
        local, files = f'blocklists = ["b"]\n{local}', {"b": text}
        if request.param == "mapped":
            (tmp_path / "state").mkdir()
            build_local(configured(tmp_path, local, files), []).lists.store()
        home = Home(tmp_path, local, files)
        assert bool(home.local.lists.mapped) == (request.param == "mapped")
        assert home.local.report()[0].endswith(" 0 skipped")
        return home

    return make


@pytest.mark.parametrize(
    ("text", "blocked"),
    [
        ("||cdn.example^\n@@||img*.cdn.example^", "cdn.example www.cdn.example"),
        ("||cdn.example^\n@@/^img[0-9]+\\./", "cdn.example www.cdn.example"),
        ("||cdn.example^\n@@|img2.", "cdn.example www.cdn.example"),
        ("/^IMG\\d\\.cdn/", "img2.cdn.example"),
        ("/^(www|img2)\\.cdn\\.example$/$important\n@@||example^", "img2.cdn.example www.cdn.example"),
        ("||cdn.*^", "cdn.example img2.cdn.example www.cdn.example cdn.example.net"),
        ("||cdn.example", "cdn.example img2.cdn.example www.cdn.example cdn.example.net"),
        ("|cdn.", "cdn.example cdn.example.net"),
        ("://cdn.example^", "cdn.example"),
        ("cdn.example^", "cdn.example img2.cdn.example www.cdn.example mycdn.example"),
        (".cdn.example^", "img2.cdn.example www.cdn.example"),
        ("my*.example", "mycdn.example"),
        ("||cdn.example^\n||cdn.example^$badfilter", ""),
        ("||cdn.example^$badfilter\n|cdn.example^", "cdn.example"),
        ("/img/$badfilter\n/img/\n/www/", "www.cdn.example"),
        ("|cdn.example^\n@@||example^\n@@||example^$badfilter", "cdn.example"),
        ("||example^$denyallow=img2.cdn.example|mycdn.example", "cdn.example www.cdn.example"),
        ("*$denyallow=example", "cdn.example.net"),
        ("address=/cdn.example/#", "cdn.example img2.cdn.example www.cdn.example"),
        ("address=/*.cdn.example/mycdn.example/0.0.0.0", "img2.cdn.example www.cdn.example mycdn.example"),
        ("local=/cdn.example/\nserver=/www.cdn.example/#", "cdn.example img2.cdn.example"),
        ("server=/example/#\nserver=/www.cdn.example/", "www.cdn.example"),
        ('server:\n  local-zone: "CDN.example." always_nxdomain', "cdn.example img2.cdn.example www.cdn.example"),
        ("local-zone: example static\nlocal-zone: cdn.example transparent", "mycdn.example"),
        ('local-data: "cdn.example. 60 IN A 0.0.0.0"', "cdn.example"),
        ('local-zone: "net" redirect\nlocal-data: "net A 127.0.0.1"', "cdn.example.net"),
    ],
)
def test_which_names_are_blocked(listing, text, blocked):
    assert list(filter(listing(text).blocks, NAMES)) == blocked.split()


@pytest.mark.parametrize(
    ("text", "blocked"),
    [
        ("||a.example^$dnstype=AAAA|https", ["AAAA", "HTTPS"]),
        ("||a.example^$dnstype=~A|~HTTPS", ["AAAA"]),
        ("||a.example^\n@@||a.example^$dnstype=A", ["AAAA", "HTTPS"]),
    ],
)
def test_dnstype(listing, text, blocked):
    home = listing(text)
    assert [rdtype for rdtype in ("A", "AAAA", "HTTPS") if home.blocks("a.example", rdtype=rdtype)] == blocked


def test_a_block_of_one_type_does_not_deny_the_name(listing):
    assert listing("||a.example^$dnstype=AAAA").ask("a.example", "AAAA").rcode == NOERROR


@pytest.mark.parametrize(
    ("modifier", "blocked"),
    [
        ("10.0.0.1", ["10.0.0.1"]),
        ("10.0.0.0/8|fd00::/8", ["10.0.0.1", "10.0.0.2", "10.9.0.1", "fd00::1"]),
        ("10.0.0.0/8|~10.0.0.2", ["10.0.0.1", "10.9.0.1"]),
        ("~10.0.0.0/16", ["10.9.0.1", "fd00::1"]),
        ("'Kids'", ["10.9.0.1"]),
        ("'Frank\\'s laptop'", []),
    ],
)
def test_client(listing, modifier, blocked):
    group = 'groups = [{name = "kids", networks = ["10.9.0.0/16"], inherit = true}]'
    home = listing(f"||a.example^$client={modifier}", group)
    clients = ("10.0.0.1", "10.0.0.2", "10.9.0.1", "fd00::1")
    assert [client for client in clients if home.blocks("a.example", client=client)] == blocked


@pytest.mark.parametrize(
    ("text", "rdtype", "rcode", "answer"),
    [
        ("203.0.113.120 a.example", "A", NOERROR, ["203.0.113.120"]),
        ("203.0.113.120 a.example", "AAAA", NOERROR, []),
        ("203.0.113.120 a.example\n2001:db8::1 a.example", "AAAA", NOERROR, ["2001:db8::1"]),
        ("address=/example/203.0.113.1", "A", NOERROR, ["203.0.113.1"]),
        ('local-zone: example static\nlocal-data: "a.example A 203.0.113.1"', "A", NOERROR, ["203.0.113.1"]),
        ("||a.example^$dnsrewrite=10.0.0.1\n||a.example^$dnsrewrite=10.0.0.2", "A", NOERROR, ["10.0.0.1", "10.0.0.2"]),
        ("||example^$dnsrewrite=b.example", "A", NOERROR, ["b.example.", PUBLIC]),
        ("||a.example^$dnsrewrite=NOERROR;MX;10 mail.example", "MX", NOERROR, ["10 mail.example."]),
        ('||a.example^$dnsrewrite=NOERROR;TXT;two "words"', "TXT", NOERROR, [r'"two \"words\""']),
        ("||a.example^$dnsrewrite=NOERROR;HTTPS;1 . alpn=h3", "HTTPS", NOERROR, ['1 . alpn="h3"']),
        ("||a.example^$dnsrewrite=NOERROR;;", "A", NOERROR, []),
        ("||a.example^$dnsrewrite=NXDOMAIN;;", "A", NXDOMAIN, []),
        ("||a.example^$dnsrewrite=REFUSED", "A", REFUSED, []),
        ("||a.example^$dnsrewrite=SERVFAIL", "A", SERVFAIL, []),
        ("||a.example^$dnsrewrite=10.0.0.1\n||a.example^$important\n@@||a.example^", "A", NOERROR, ["10.0.0.1"]),
        ("||a.example^$dnsrewrite=10.0.0.1\n@@||example^$dnsrewrite", "A", NOERROR, [PUBLIC]),
        (
            "/^a/$dnsrewrite=10.0.0.1\n/^a/$dnsrewrite=10.0.0.2\n@@||a.example^$dnsrewrite=10.0.0.1",
            *("A", NOERROR, ["10.0.0.2"]),
        ),
    ],
)
def test_rewrites(listing, text, rdtype, rcode, answer):
    result = listing(text).ask("a.example", rdtype)
    assert (result.rcode, data(result)) == (rcode, answer)


@pytest.mark.parametrize(
    ("text", "blocked"),
    [
        ("||203.0.113.7^", ["203.0.113.7"]),
        ("203.0.113.7", ["203.0.113.7"]),
        ("203.0.113.0/24\n@@||203.0.113.7^", ["203.0.113.70"]),
        ("bogus-nxdomain=203.0.113.70", ["203.0.113.70"]),
        ("||203.0.113.*^", ["203.0.113.7", "203.0.113.70"]),
        ("/^203\\.0\\.113\\.[0-9]{2}$/", ["203.0.113.70"]),
        ("||2001:db8::7^", ["2001:db8::7"]),
        ("/^2001:db8:/", ["2001:db8::7"]),
        ("/^2[0-9a-f]{3}:/\n/^[0-9a-f]{4}/", ["2001:db8::7"]),
        ("|2001:db8:*^", ["2001:db8::7"]),
        ("/^(?:2001|203)/", []),
        ("||203.0.113.7^\n@@||a.example^", []),
    ],
)
def test_address_rules(listing, text, blocked):
    home = listing(text)

    def blocks(address):
        rdtype = "AAAA" if ":" in address else "A"
        home.publish("a.example", rdtype, f"a.example. 60 {rdtype} {address}")
        home.publish("a.example", "HTTPS", f"a.example. 60 HTTPS 1 . ipv{6 if ':' in address else 4}hint={address}")
        verdicts = {home.blocks("a.example", rdtype=each) for each in (rdtype, "HTTPS")}
        for prefix in ("::ffff:", "64:ff9b::") * (rdtype == "A"):
            home.publish("a.example", "AAAA", f"a.example. 60 AAAA {prefix}{address}")
            verdicts.add(home.blocks("a.example", rdtype="AAAA"))
        (verdict,) = verdicts
        return verdict

    assert list(filter(blocks, ("203.0.113.7", "203.0.113.70", "2001:db8::7", PUBLIC))) == blocked


@pytest.mark.parametrize(
    "line",
    [
        *("a.example", "0.0.0.0 a.example", "||example^$important,dnstype=A", "*.example", "/^a\\./", "||a*e^"),
        *("address=/example/#", 'local-zone: "example" static', f"||{PUBLIC}^", "@@||a.example^", "10.0.0.1 a.example"),
    ],
)
def test_the_verdict_has_the_line(listing, tmp_path, line):
    home = listing(f"! head\n{line}  # why\n")
    home.ask("a.example")
    assert (home.verdict.rule, home.verdict.source) == (line, f"{tmp_path}/b: line 2")


def test_a_pattern_that_would_backtrack_for_ever_does_not(listing):
    assert not listing("/^(a+)+b/\n/(a|aa)+b$/").blocks(f"{'a' * 63}.{'a' * 63}.example")


def test_an_excepted_address_carries_no_blocked_one_along(listing):
    home = listing("203.0.113.0/24\n@@||203.0.113.7^")
    home.publish("a.example", "A", "a.example. 60 A 203.0.113.7|203.0.113.70")
    assert home.blocks("a.example")


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        *((line, Kind.LOCAL) for line in ("10.0.0.1 a.example", "||a.example^$dnsrewrite=b.example")),
        *((f"||a.example^$dnsrewrite={to}", Kind.BLOCKED) for to in ("0.0.0.0", "::", "127.0.0.1", "NXDOMAIN")),
    ],
)
def test_a_rewrite_to_a_real_address_is_no_block(listing, line, kind):
    home = listing(line)
    home.ask("a.example")
    assert home.verdict.kind is kind


def test_the_users_rewrite_of_an_alias_passes_rebinding_protection(listing):
    home = listing("10.0.0.1 a.example", "rebinding_protection = true")
    home.publish("b.example", "A", "b.example. 60 CNAME a.example.", f"a.example. 60 A {PUBLIC}")
    assert (data(home.ask("b.example")), home.verdict.kind) == (["10.0.0.1"], Kind.LOCAL)


@pytest.mark.parametrize("line", ["0.0.0.0 {}", "||{}^$important", "/^use-app|^mask/"])
def test_a_listed_canary_gets_no_null_address(listing, line):
    names = ("use-application-dns.net", "mask.icloud.com", "mask-h2.icloud.com")
    home = listing("\n".join(map(line.format, names)), "null_address = true")
    assert {home.ask(name, rdtype).rcode for name in names for rdtype in ("A", "AAAA", "HTTPS")} == {NXDOMAIN}


def test_a_validating_client_gets_the_keys_of_a_blocked_domain(listing):
    home = listing("||a.example^\n@@||www.sub.a.example^\n||b.example^$dnstype=DS")
    for name in ("a.example", "sub.a.example"):
        assert [rdtype for rdtype in ("DS", "DNSKEY", "A") if home.blocks(name, rdtype=rdtype, do=True)] == ["A"]
    assert home.blocks("a.example", rdtype="DNSKEY")
    assert home.blocks("b.example", rdtype="DS")


def test_an_allowlist_takes_every_form(tmp_path):
    allow = "/^a\\./\naddress=/b.example/#\n203.0.113.1 c.example\n||d*.example^"
    home = Home(tmp_path, 'blocklists = ["b"]\nallowlists = ["a"]', {"b": "||example^$important", "a": allow})
    assert [name for name in "abcde" if home.blocks(f"{name}.example")] == ["e"]


@pytest.mark.parametrize(
    ("local", "rcode"),
    [
        ("", NOERROR),
        ('allowlists = ["list"]', NOERROR),
        ('blocklists = ["list"]', NXDOMAIN),
        ('blocklists = ["list"]\nnull_address = true', NXDOMAIN),
        ('blocklists = ["list"]\ncanaries = false', NOERROR),
        ('blocklists = ["list"]\nallowlists = ["all"]', NOERROR),
        ("safe_search = true", NXDOMAIN),
    ],
)
def test_canaries(tmp_path, local, rcode):
    home = Home(tmp_path, local, {"list": "ads.example", "all": "||net^\n||com^"})
    assert {home.ask(name).rcode for name in ("use-application-dns.net", "mask.icloud.com")} == {rcode}


def test_safe_search_for_a_group(tmp_path):
    local = 'groups = [{name = "kids", networks = ["10.0.0.0/8"], safe_search = true, blocklists = ["b"]}]'
    home = Home(tmp_path, local, {"b": "@@||google.co.uk^\n||youtube.com^"})
    assert data(home.ask("www.google.co.uk")) == [PUBLIC]
    assert data(home.ask("www.google.co.uk", client="10.0.0.1")) == ["forcesafesearch.google.com.", PUBLIC]
    assert (home.verdict.kind, home.verdict.stage) == (Kind.LOCAL, "safe_search")
    assert data(home.ask("www.bing.com", "HTTPS", client="10.0.0.1")) == ["strict.bing.com."]
    assert data(home.ask("mail.google.com", client="10.0.0.1")) == [PUBLIC]
    assert home.blocks("www.youtube.com", client="10.0.0.1")


def test_no_alias_gets_around_safe_search(tmp_path):
    home = Home(tmp_path, "safe_search = true")
    home.publish("a.example", "A", "a.example. 60 CNAME www.bing.com.", "www.bing.com. 60 A 203.0.113.1")
    assert data(home.ask("a.example"))[-2:] == ["strict.bing.com.", PUBLIC]
