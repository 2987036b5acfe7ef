import pytest
from dns.edns import EDECode
from dns.rcode import NOERROR, NXDOMAIN
from hypothesis import given, settings
from hypothesis import strategies as st

from resolver.stages.blocking.tally import Tally
from resolver.wire.names import from_text, lineage
from sheetbend.policy.formats.lists import read_list
from sheetbend.policy.table import RuleTable
from tests.support.local import PUBLIC, Home, data

NAMES = ("example", "ads.example", "x.ads.example", "bads.example")


def listing(folder, block, allow="", more=""):
    return Home(folder, f'blocklists = ["b"]\nallowlists = ["a"]\n{more}', {"b": block, "a": allow})


@pytest.mark.parametrize(
    ("line", "blocked"),
    [
        *(
            (line, ["ads.example"])
            for line in (
                *("ads.example", "  ADS.Example.  ", "ads.example # why", "\ufeffads.example\r", "|ads.example^"),
                *("0.0.0.0 ads.example", "127.0.0.1\tother.example ads.example#why", ":: ads.example", "0 ads.example"),
                *("127.0.0.1 localhost ads.example", "0.0.0.0 ads.example ## why", "0.0.0.0 ads.example ##why"),
                *("ads.example ## why", "ads.example #why", "ads.example ###", "ads.example # see ##.banner"),
            )
        ),
        *(
            (line, ["ads.example", "x.ads.example"])
            for line in ("*.ads.example", "||ads.example^", "||ADS.example^|", "||ads.example^$important")
        ),
        ("||*.ads.example^", ["x.ads.example"]),
        ("||example^", list(NAMES)),
    ],
)
def test_what_a_line_blocks(tmp_path, line, blocked):
    home = listing(tmp_path, f"[Adblock Plus 2.0]\n! Title: x\n#### head\n## Part\n; note\n\n{line}\n")
    assert [name for name in NAMES if home.blocks(name)] == blocked
    assert home.local.report()[1].endswith(" 0 skipped")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        *(
            (line, "browser-only")
            for line in (
                *("ads.example##.banner", "ads.example#@#.banner", "ads.example#?#div:has(> a)", "##.banner", "###top"),
                *("ads.example ##.banner", "ads.example\t###top", "ads.example ## .banner", "ads.example ##div"),
                *("ads.example #@#.banner", "*.ads.example ##[id=a]", "||ads.example^ #%#//scriptlet('a')"),
                *("||ads.example/path", "||ads.example^/path", "||ads.example^$third-party"),
                *("||ads.example^$important,script", "||^", "||*^"),
                *("ads.example/banner.gif", "https://ads.example/", "||ads.example:8080^", "@@||ads.example^$document"),
            )
        ),
        *(
            (line, "unsupported")
            for line in (
                *("/(?<=x)ads/", r"/(ads)\1/", "/ads[/", f"/{'a' * 2000}|ads/", "/((a{99}){99}){99}|ads/"),
                *("||ads.example^$ctag=device_tv", "||ads.example^$dnstype=NONSENSE", "||ads.example^$client="),
                *("||ads.example^$dnsrewrite=NOERROR;A;x", "||ads.example^$dnsrewrite=YXDOMAIN;;"),
                *("server=/ads.example/192.0.2.1", "address=/#/", "address=/ads.example/x", "ipset=/ads.example/a"),
                *('local-zone: "ads.example" nonsense', 'local-zone: "." static', 'local-data: "ads.example"'),
            )
        ),
        *(
            (line, "junk")
            for line in (
                *("example", "*", "*.", ".", ".example", "x..ads.example", "bad ads.example", "ads.example bad"),
                *("0.0.0.0", "0.0.0.0 x ads.example", "0.0.0.0 example", "<html>"),
                *("x" * 64 + ".ads.example", "x." * 200 + "ads.example", "\0ads.example", "\udcffads.example"),
                "ads.example#top",
            )
        ),
    ],
)
def test_what_is_skipped_blocks_nothing(tmp_path, line, reason):
    home = listing(tmp_path, f"# list\n{line}\nlast.example".encode(errors="surrogateescape"))
    assert [name for name in (*NAMES, "last.example") if home.blocks(name)] == ["last.example"]
    assert home.local.report()[1] == f"blocklist {tmp_path}/b: 1 loaded, 1 skipped (1 {reason}, first on line 2)"


def test_the_head_of_a_hosts_list_is_neither_rule_nor_junk(tmp_path):
    head = "127.0.0.1 localhost.localdomain\n255.255.255.255 broadcasthost\nff02::1 ip6-allnodes\n0.0.0.0 0.0.0.0\n"
    assert listing(tmp_path, head).local.report()[1].endswith(": 0 loaded, 0 skipped")


def test_international_names(tmp_path):
    home = listing(tmp_path, "BÜCHER.example\n||straße.example^\n0.0.0.0 пример.рф\n")
    assert all(map(home.blocks, ("xn--bcher-kva.example", "a.xn--strae-oqa.example", "xn--e1afmkfd.xn--p1ai")))
    assert not home.blocks("strasse.example")


def test_a_block_is_nxdomain_and_asks_nobody(tmp_path):
    home = listing(tmp_path, "ads.example")
    result = home.ask("ads.example", "HTTPS")
    assert (result.rcode, result.error.code, result.authority[0].ttl) == (NXDOMAIN, EDECode.BLOCKED, 60)
    assert (home.looked_up, home.verdict.stage) == ([], "blocklist")


def test_null_addresses(tmp_path):
    home = listing(tmp_path, "ads.example", more="null_address = true")
    results = [home.ask("ads.example", rdtype) for rdtype in ("A", "AAAA", "MX")]
    assert [data(result) for result in results] == [["0.0.0.0"], ["::"], []]
    assert {(result.rcode, result.error.code) for result in results} == {(NOERROR, EDECode.BLOCKED)}


@pytest.mark.parametrize(
    ("block", "allow", "blocked"),
    [
        ("x.ads.example", "||ads.example^", False),
        ("||example^", "x.ads.example", False),
        ("||example^", "ads.example", True),
        ("x.ads.example\n@@||example^", "", False),
        ("||ads.example^$important\n@@||x.ads.example^", "", True),
        ("||ads.example^$important\n@@||x.ads.example^$important", "", False),
        ("||ads.example^$important", "@@||ads.example^", False),
    ],
)
def test_which_rule_wins(tmp_path, block, allow, blocked):
    assert listing(tmp_path, block, allow).blocks("x.ads.example") == blocked


@pytest.mark.parametrize(("allow", "blocked"), [("", True), ("shop.example", False), ("t.ads.example", False)])
def test_cname_targets_are_checked(tmp_path, allow, blocked):
    home = listing(tmp_path, "||ads.example^", allow, 'records = ["own.lan CNAME shop.example"]')
    chain = ("shop.example. 60 CNAME a.example.", "a.example. 60 CNAME T.Ads.example.", "T.Ads.example. 60 CNAME cdn.")
    home.publish("shop.example", "A", *chain, f"cdn. 60 A {PUBLIC}")
    assert home.blocks("shop.example") == home.blocks("own.lan") == blocked


@pytest.mark.parametrize(
    ("allow", "blocked"),
    [
        ("", ["own.lan", "next.lan", "shop.example", "in.example"]),
        ("mid.example", []),
        ("shop.example", []),
        ("next.lan", ["shop.example"]),
        ("own.lan", ["next.lan", "shop.example"]),
        ("in.example", ["own.lan", "next.lan", "shop.example"]),
        ("cdn.example", ["own.lan", "next.lan", "shop.example", "in.example"]),
    ],
)
def test_an_allowed_name_allows_the_rest_of_its_chain(tmp_path, allow, blocked):
    records = 'records = ["own.lan CNAME next.lan", "next.lan CNAME shop.example"]'
    home = listing(tmp_path, "ads.example", allow, records)
    chain = ("shop.example. 60 CNAME mid.example.", "mid.example. 60 CNAME ads.example.")
    home.publish("shop.example", "A", *chain, "ads.example. 60 CNAME cdn.example.", f"cdn.example. 60 A {PUBLIC}")
    home.publish("in.example", "A", "in.example. 60 CNAME own.lan.", rcode=NXDOMAIN)
    assert [name for name in ("own.lan", "next.lan", "shop.example", "in.example") if home.blocks(name)] == blocked


def test_own_names_win(tmp_path):
    home = listing(tmp_path, "||example^", more='records = ["ads.example A 10.0.0.1"]')
    assert data(home.ask("ads.example")) == ["10.0.0.1"]


def test_groups(tmp_path):
    groups = """groups = [
        {name = "kids", networks = ["10.0.0.0/8", "fd00::/8"], blocklists = ["games"], inherit = true},
        {name = "staff", networks = ["10.1.0.0/16"], by_path = false},
        {name = "work", blocklists = ["games"]},
    ]"""
    files = {"ads": "ads.example", "games": "games.example"}
    home = Home(tmp_path, f'blocklists = ["ads"]\n{groups}', files, 'listen = ["https://127.0.0.1:8443"]')

    def blocked(**client):
        return [name for name in files if home.blocks(f"{name}.example", **client)]

    assert blocked() == blocked(path="/dns-query") == blocked(path="/dns-query/staff") == ["ads"]
    for client in ("10.2.0.1", "::ffff:10.2.0.1", "fd00::1"):
        assert blocked(client=client) == ["ads", "games"]
    assert blocked(client="10.1.0.1") == blocked(client="10.1.0.1", path="/dns-query/work") == []
    assert blocked(path="/dns-query/work") == ["ads", "games"]
    assert home.local.doh_groups == ("kids", "work")
    assert len(home.local.report()) == 2


labels = st.lists(st.sampled_from(["a", "b", "ab", "a-0", "1a"]), min_size=2, max_size=4).map(".".join)


@given(st.lists(labels), labels | st.just(r"\255\001a\001b\000"))
def test_the_table_finds_what_a_dict_would(listed, asked):
    table = RuleTable(0)  # one chain
    read_list([f"{name}\n" for name in listed], Tally("blocklist", ""), table)
    names = lineage(from_text(asked))
    lines = {from_text(name): listed.index(name) + 1 for name in listed}
    expected = [(at, lines[name]) for at, name in enumerate(names) if name in lines]
    assert [(hit.distance, hit.line) for hit in table.find(names)] == expected


pieces = ["0.0.0.0 ", ":: ", "||", "*.", "@@", "Ads", "a.b", ".", ".1", "^", " ", " #c", "#", "localhost.localdomain"]
pieces += [" ##", " #@#"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(pieces), max_size=4).map("".join))
def test_the_quick_reading_of_usual_lines_agrees_with_the_full_one(line):
    def read(text):
        table, tally = RuleTable(0), Tally("blocklist", "")
        read_list([text], tally, table)
        keys = [from_text(name) for name in ("a.b", "adsa.b", "a.bads", "a.ba.b", "a.b.ads", "ads.a.b", "ads.ads")]
        return str(tally), [(hit.distance, hit.rule[1:]) for hit in table.find(keys)]

    assert read(line) == read(f" {line}")
