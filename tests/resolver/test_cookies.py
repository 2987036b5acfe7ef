import asyncio
import re
import subprocess
import time

import dns.flags
import dns.message
import dns.rcode
import pytest
from dns.edns import GenericOption, OptionType

import sheetbend
from sheetbend.node.cookies import Cookies
from tests.support.core import UDP, rrset, with_rig
from tests.support.objects import Result
from tests.support.programs import PATIENCE, need

CLIENT = bytes(range(8))
NOW = 1_800_000_000


VECTORS = [  # RFC 9018, appendices A.1 and A.4
    "e5e973e5a6b2a43f48e7dc849e37bfcf 198.51.100.100 2464c4abcf10c957010000005cf79f111f8130c3eee29480",
    "dd3bdf9344b678b185a6f5cb60fca715 2001:db8:220:1:59de:d0f4:8769:82b8 "
    "22681ab97d52c298010000005cf7c57926556bd0934c72f8",
]


@pytest.mark.parametrize(("secret", "address", "cookie"), [vector.split() for vector in VECTORS])
def test_other_vendors_cookies_are_valid(secret, address, cookie):
    later = int(cookie[24:32], 16) + 100
    assert Cookies(b"own", bytes.fromhex(secret)).reply(bytes.fromhex(cookie), address, later)[1]


@pytest.mark.parametrize("made", [NOW, NOW // 86400 * 86400 - 1, 2**32 - 1], ids=["usual", "midnight", "2106"])
def test_a_cookie_holds_for_its_address_and_an_hour(made):
    cookies = Cookies(b"own")
    cookie, proven = cookies.reply(CLIENT, "192.0.2.1", made)
    assert (cookie[:12], len(cookie), proven) == (CLIENT + b"\1\0\0\0", 24, False)
    for age, valid in {-301: False, -300: True, 0: True, 3600: True, 3601: False}.items():
        assert Cookies(b"own").reply(cookie, "192.0.2.1", made + age)[1] == valid
    assert cookies.reply(cookie, "::ffff:192.0.2.1", made)[1]
    assert not any(cookies.reply(cookie, other, made)[1] for other in ("192.0.2.2", "fe80::1%eth0"))
    assert not Cookies(b"other").reply(cookie, "192.0.2.1", made)[1]
    assert not cookies.reply(b"x" + cookie[1:], "192.0.2.1", made)[1]


def with_cookie(cookie):
    return {"options": [GenericOption(OptionType.COOKIE, cookie)]}


def cookie_of(answer):
    return b"".join(option.to_wire() for option in answer.get_options(OptionType.COOKIE))


@with_rig
async def test_each_client_gets_its_own_cookie_with_a_cached_answer(rig):
    rig.configure(cookies=Cookies(b"own").reply)
    for cookie in (CLIENT, bytes(8), CLIENT + bytes(8), CLIENT + bytes(32)):
        answer = await rig.ask(client=UDP, **with_cookie(cookie))
        assert answer.answer and cookie_of(answer)[:9] == cookie[:8] + b"\1"
    assert not cookie_of(await rig.ask(client=UDP)) and len(rig.resolved) == 1
    for length in (0, 7, 9, 15, 41):
        assert (await rig.ask(**with_cookie(bytes(length)))).rcode() == dns.rcode.FORMERR


@with_rig
async def test_forged_queries_do_not_use_up_the_rate_of_a_client_with_a_cookie(rig):
    rig.configure(cookies=Cookies(b"own").reply, limits={"queries_per_second": 3})
    answers = [await rig.ask(client=UDP, **with_cookie(CLIENT + bytes(16))) for _ in range(4)]
    assert answers[-1].flags & dns.flags.TC
    proven = [await rig.ask(client=UDP, **with_cookie(cookie_of(answers[-1]))) for _ in range(4)]
    assert [bool(answer.answer) for answer in proven] == [True, True, True, False]
    stranger = UDP._replace(address="203.0.113.9")
    refusal = await rig.ask(client=stranger, **with_cookie(CLIENT))
    assert (await rig.ask(client=stranger, **with_cookie(cookie_of(refusal)))).rcode() == dns.rcode.REFUSED


@with_rig
async def test_a_query_without_a_question_fetches_or_tests_a_cookie(rig):
    async def ask(cookie):
        query = dns.message.QueryMessage()
        query.use_edns(**with_cookie(cookie))
        return dns.message.from_wire((await rig.send(query.to_wire(), UDP))[0])

    rig.configure(cookies=Cookies(b"own").reply)
    first, wrong = await ask(CLIENT), await ask(CLIENT + bytes(16))
    rcodes = [answer.rcode() for answer in (first, wrong, await ask(cookie_of(wrong)))]
    assert rcodes == [dns.rcode.NOERROR, dns.rcode.BADCOOKIE, dns.rcode.NOERROR]


@with_rig
async def test_records_give_way_to_the_cookie(rig):
    rig.configure(cookies=Cookies(b"own").reply)
    rig.script = lambda question: Result(0, [rrset(f"{question.name} 60 TXT {'a' * 250} {'b' * 250}")])
    size = len((await rig.ask(rdtype="TXT", client=UDP)).to_wire()) + 28
    for payload, fits in {size: True, size - 1: False}.items():
        answer = await rig.ask(rdtype="TXT", client=UDP, payload=payload, **with_cookie(CLIENT))
        assert bool(answer.answer) == fits and len(cookie_of(answer)) == 24


async def test_dig_accepts_it_and_the_secret_comes_from_the_file(tmp_path):
    (tmp_path / "secret").write_text("ab" * 16)
    async with sheetbend.Server({"listen": ["udp://127.0.0.1:0"], "cookie_secret_file": tmp_path / "secret"}) as server:
        words = [need("dig", "bind9-dnsutils"), "@127.0.0.1", "-p", server.urls[0].split(":")[2], "localhost"]
        output = await asyncio.to_thread(subprocess.check_output, words, text=True, timeout=PATIENCE)
    cookie = bytes.fromhex(re.search(r"COOKIE: (\w+) \(good\)", output)[1])
    assert Cookies(b"", b"\xab" * 16).reply(cookie, "127.0.0.1", int(time.time()))[1]
