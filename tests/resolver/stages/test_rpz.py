import pytest
from dns.edns import EDECode
from dns.rcode import NOERROR, NXDOMAIN

from resolver.stages.query import DROP, TRUNCATE
from tests.support.local import PUBLIC, SOA, Home, data

POLICY = f"""$TTL 30
{SOA}  NS localhost.
nx.example CNAME . ; reason
*.below.example CNAME .
ok.below.example CNAME rpz-passthru.
old.below.example CNAME old.below.example.
*.near.below.example CNAME *.
empty.example IN CNAME *.
drop.example CNAME RPZ-DROP.
tcp.example CNAME rpz-tcp-only.
data.example A 10.0.0.1
             A 10.0.0.2
             TXT "held"
*.walled.example CNAME garden.walled.example.
star.example CNAME *.garden.example.
24.0.113.0.203.rpz-ip CNAME .
32.7.113.0.203.rpz-ip CNAME rpz-passthru.
32.8.113.0.203.rpz-ip A 10.0.0.8
32.zz.db8.2001.rpz-ip CNAME *.
128.1.zz.db8.2001.rpz-ip CNAME .
ns.example.rpz-nsdname CNAME .
32.1.0.0.127.rpz-client-ip CNAME .
"""


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path, 'rpz = ["policy.rpz"]', {"policy.rpz": POLICY})


@pytest.mark.parametrize(
    ("name", "rcode", "answer"),
    [
        ("nx", NXDOMAIN, []),
        ("a.nx", NOERROR, [PUBLIC]),
        ("below", NOERROR, [PUBLIC]),
        ("a.b.below", NXDOMAIN, []),
        ("ok.below", NOERROR, [PUBLIC]),
        ("old.below", NOERROR, [PUBLIC]),
        ("a.near.below", NOERROR, []),
        ("empty", NOERROR, []),
        ("data", NOERROR, ["10.0.0.1", "10.0.0.2"]),
        ("a.walled", NOERROR, ["garden.walled.example.", PUBLIC]),
        ("star", NOERROR, ["star.example.garden.example.", PUBLIC]),
    ],
)
def test_name_triggers(home, name, rcode, answer):
    result = home.ask(f"{name}.example")
    assert (result.rcode, data(result)) == (rcode, answer)


def test_local_data_of_other_types(home):
    held = home.ask("data.example", "TXT")
    assert (data(held), held.error.code) == (['"held"'], EDECode.FORGED_ANSWER)
    assert (data(home.ask("data.example", "AAAA")), home.looked_up) == ([], [])


def test_drop_and_tcp_only(home):
    assert home.entry("drop.example")[1] is DROP
    assert home.entry("tcp.example")[1] is TRUNCATE
    assert data(home.ask("tcp.example", datagram=False)) == [PUBLIC]


@pytest.mark.parametrize(
    ("rdtype", "address", "rcode", "answer"),
    [
        ("A", "198.18.0.1|203.0.113.200", NXDOMAIN, []),
        ("A", "203.0.114.1", NOERROR, ["203.0.114.1"]),
        ("A", "203.0.113.7", NOERROR, ["203.0.113.7"]),
        ("A", "203.0.113.8", NOERROR, ["10.0.0.8"]),
        ("AAAA", "2001:db8::2", NOERROR, []),
        ("AAAA", "2001:db8::1", NXDOMAIN, []),
    ],
)
def test_address_triggers(home, rdtype, address, rcode, answer):
    home.publish("site.example", rdtype, f"site.example. 60 {rdtype} {address}")
    result = home.ask("site.example", rdtype)
    assert (result.rcode, data(result)) == (rcode, answer)


def test_passthru_of_a_name_beats_its_address(home):
    home.publish("ok.below.example", "A", "ok.below.example. 60 A 203.0.113.1")
    assert not home.blocks("ok.below.example")


@pytest.mark.parametrize("asked", ["ok.example", "before.example", "own.lan"])
@pytest.mark.parametrize(
    ("file", "line", "blocked"),
    [
        ("block", "", ["address", "policy", "important", "plain"]),
        ("block", "@@||ok.example^", ["address", "policy", "important"]),
        ("block", "@@||ok.example^$important", ["address", "policy"]),
        ("rpz", "ok.example CNAME rpz-tcp-only.", ["address", "policy", "important", "plain"]),
        ("rpz", "ok.example CNAME rpz-passthru.", []),
        ("allow", "ok.example", []),
    ],
)
def test_a_passing_rule_lifts_only_what_does_not_outrank_it(tmp_path, asked, file, line, blocked):
    files = {
        "allow": "",
        "rpz": SOA + "24.0.113.0.203.rpz-ip CNAME .\npolicy.example CNAME .\n",
        "block": "||important.example^$important\nplain.example\n",
    }
    files[file] += line
    lists = 'allowlists = ["allow"]\nrpz = ["rpz"]\nblocklists = ["block"]'
    home = Home(tmp_path, f'{lists}\nrecords = ["own.lan CNAME ok.example"]', files)

    def blocks(target):
        address = "203.0.113.1" if target == "address" else PUBLIC
        chain = (f"ok.example. 60 CNAME {target}.example.", f"{target}.example. 60 A {address}")
        home.publish("ok.example", "A", *chain)
        home.publish("before.example", "A", "before.example. 60 CNAME ok.example.", *chain)
        return home.blocks(asked, datagram=False)

    assert list(filter(blocks, ("address", "policy", "important", "plain"))) == blocked


def test_tcp_only_beats_a_wider_trigger_but_no_blocklist(tmp_path):
    files = {"rpz": SOA + "*.example CNAME .\n*.tcp.example CNAME rpz-tcp-only.\n", "block": "ads.tcp.example"}
    home = Home(tmp_path, 'rpz = ["rpz"]\nblocklists = ["block"]', files)
    assert [name for name in ("ads", "www") if home.blocks(f"{name}.tcp.example", datagram=False)] == ["ads"]


def test_dns64_does_not_pass_a_listed_address_behind_an_own_name(tmp_path):
    local = 'rpz = ["rpz"]\ndns64 = true\nrecords = ["own.lan CNAME cdn.example"]'
    home = Home(tmp_path, local, {"rpz": SOA + "32.1.0.18.198.rpz-ip CNAME .\n"})
    home.publish("site.example", "AAAA", "site.example. 60 CNAME own.lan.")
    home.publish("site.example", "A", "site.example. 60 CNAME cdn.example.", f"cdn.example. 60 A {PUBLIC}")
    assert data(home.ask("site.example", "AAAA")) == ["own.lan.", "cdn.example."]


def test_other_triggers_are_counted(home):
    assert home.local.report()[0].endswith("18 loaded, 2 skipped (2 unsupported, first on line 22)")


def test_the_order_of_lists(tmp_path):
    files = {
        "allow": "a.example",
        "one": SOA + "a.example CNAME .\n*.b.example CNAME rpz-passthru.\nc.example CNAME .\n",
        "two": SOA + "x.b.example CNAME .\n",
        "block": "||b.example^\n@@||c.example^",
    }
    home = Home(tmp_path, 'allowlists = ["allow"]\nrpz = ["one", "two"]\nblocklists = ["block"]', files)
    assert [name for name in ("a", "b", "x.b", "c") if home.blocks(f"{name}.example")] == ["b", "c"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("ads.example. CNAME .", "outside the zone"),
        *(
            (line, "junk")
            for line in (
                *("ads.example CNAME", "ads..example CNAME .", "ads.example CNAME . .", "ads.example 1x CNAME ."),
                *("24.1.2.0.192.rpz-ip CNAME .", "rpz-ip CNAME .", f"{'a' * 64}.example CNAME .", "ads.example"),
                *("ads.example TXT (", "ads.example TXT )", 'ads.example TXT "open', "$INCLUDE other", "$TTL soon"),
                *("$ORIGIN", "$GENERATE 1-999999 a$ CNAME .", "<html>", "\udcff CNAME .", "a." * 127 + "a CNAME ."),
                *("a LOC 52 N 4 E -99999999999999m", "a LOC 52 N 4 E -1e999m"),
                *("$GENERATE 1-9 a${0,999999999,d} CNAME .", f"$GENERATE 1-60000 a$ TXT {'x' * 250}"),
            )
        ),
    ],
)
@pytest.mark.parametrize("after", [1, 200])
def test_no_line_stops_a_policy_zone(tmp_path, line, reason, after):
    rest = "".join(f"n{number}.example CNAME .\n" for number in range(after))
    text = f"{SOA}first.example CNAME .\n{line}\n{rest}"
    home = Home(tmp_path, 'rpz = ["p.rpz"]', {"p.rpz": text.encode(errors="surrogateescape")})
    assert home.local.report()[0].endswith(f": {after + 1} loaded, 1 skipped (1 {reason}, first on line 3)")
    assert list(map(home.blocks, ("first.example", "n0.example", "ads.example"))) == [True, True, False]


def test_generated_records_are_bounded_for_the_whole_feed(tmp_path, monkeypatch):
    monkeypatch.setattr("sheetbend.config.zone_file.GENERATED_CHARACTERS", 600)
    lines = "".join(f"$GENERATE 1-10 {letter}$ CNAME .\n" for letter in "abcde")
    home = Home(tmp_path, 'rpz = ["p.rpz"]', {"p.rpz": f"{SOA}{lines}last CNAME ."})
    assert home.local.report()[0].endswith("21 loaded, 3 skipped (3 junk, first on line 4)")


def test_records_past_the_limit_of_one_trigger_are_counted(tmp_path):
    home = Home(tmp_path, 'rpz = ["p.rpz"]', {"p.rpz": SOA + "".join(f"a A 10.0.0.{n}\n" for n in range(102))})
    assert home.local.report()[0].endswith("100 loaded, 2 skipped (2 past 100 for one name, first on line 102)")
    assert len(data(home.ask("a"))) == 100


@pytest.mark.parametrize("file", ["feed.txt", "example", "db.other.zone", "a b.rpz"])
@pytest.mark.parametrize(
    "text",
    [
        "ads.example CNAME .",
        "@ SOA broken\nads.example CNAME .",
        "feed.vendor. SOA ns. mail. 1 1 1 1 1\nads.example.feed.vendor. CNAME .",
        "$ORIGIN vendor.\nfeed SOA ns. mail. 1 1 1 1 1\nads.example.feed CNAME .",
        "$ORIGIN .\nfeed SOA ns. mail. 1 1 1 1 1\n$ORIGIN example.feed.\nads CNAME .",
    ],
)
def test_no_guess_at_the_origin_stops_a_policy_zone(tmp_path, file, text):
    assert Home(tmp_path, f'rpz = ["{file}"]', {file: text}).blocks("ads.example")


def test_the_verdict_has_the_trigger(home):
    home.publish("site.example", "A", "site.example. 60 A 203.0.113.9")
    rules = [home.ask(f"{name}.example") and home.verdict.rule for name in ("a.below", "ok.below", "site")]
    assert rules == ["*.below.example CNAME .", "ok.below.example CNAME rpz-passthru.", "203.0.113.0/24 CNAME ."]
