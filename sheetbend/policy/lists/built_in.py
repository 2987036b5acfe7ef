"""The two lists that we bring along: the names by which programs ask whether to bypass us, and safe search."""

from collections.abc import Iterable
from functools import cache

from resolver.stages.blocking.filters import CANARIES
from resolver.stages.blocking.rules import Rank, Rules
from resolver.stages.blocking.tally import Tally
from sheetbend.policy.formats.lists import read_list
from sheetbend.policy.table import RuleTable

Lists = dict[Tally, Rules]

_GOOGLE_COUNTRIES = """
    ad ae al am as at az ba be bf bg bi bj bs bt by ca cat cd cf cg ch ci cl cm cn com cv cz de dj dk dm dz ee es fi fm
    fr ga ge gg gl gm gp gr gy hn hr ht hu ie im iq is it je jo kg ki kz la li lk lt lu lv md me mg mk ml mn ms mu mv mw
    ne nl no nr nu pl pn ps pt ro rs ru rw sc se sh si sk sm sn so sr st td tg tk tl tm tn to tt vg vu ws
    co.ao co.bw co.ck co.cr co.id co.il co.in co.jp co.ke co.kr co.ls co.ma co.mz co.nz co.th co.tz co.ug co.uk co.uz
    co.ve co.vi co.za co.zm co.zw com.af com.ag com.ai com.ar com.au com.bd com.bh com.bn com.bo com.br com.bz com.co
    com.cu com.cy com.do com.ec com.eg com.et com.fj com.gh com.gi com.gt com.hk com.jm com.kh com.kw com.lb com.ly
    com.mm com.mt com.mx com.my com.na com.nf com.ng com.ni com.np com.om com.pa com.pe com.pg com.ph com.pk com.pr
    com.py com.qa com.sa com.sb com.sg com.sl com.sv com.tj com.tr com.tw com.ua com.uy com.vc com.vn
"""
SAFE_SEARCH = {
    "forcesafesearch.google.com": [f"www.google.{suffix}" for suffix in _GOOGLE_COUNTRIES.split()],
    "restrictmoderate.youtube.com": [
        *("www.youtube.com", "m.youtube.com", "www.youtube-nocookie.com"),
        *("youtubei.googleapis.com", "youtube.googleapis.com"),
    ],
    "strict.bing.com": ["www.bing.com", "edgeservices.bing.com"],
    "safe.duckduckgo.com": ["duckduckgo.com", "www.duckduckgo.com", "start.duckduckgo.com"],
    "forcesafe.search.brave.com": ["search.brave.com"],
    "strict-safe-search.ecosia.org": ["www.ecosia.org"],
}
"""The alias that each engine publishes for networks to use, and the names that are to lead there."""


@cache
def canaries() -> Lists:
    return small_list("canary", "local.canaries", (f"|{name}^$dnsrewrite=NXDOMAIN" for name in CANARIES), Rank.BLOCK)


@cache
def safe_search() -> Lists:
    lines = (f"|{name}^$dnsrewrite={alias}" for alias, names in SAFE_SEARCH.items() for name in names)
    return small_list("safe_search", "local.safe_search", lines, Rank.SAFE_SEARCH)


def small_list(kind: str, label: str, rules: Iterable[str], rank: Rank | None = None) -> Lists:
    """Compiles a few rules into a table of their own, so that changing them compiles no other list again."""
    lines = [f"{rule}\n" for rule in rules]
    tally, table = Tally(kind, label), RuleTable(sum(map(len, lines)))
    read_list(lines, tally, table, rank)
    table.seal()
    return {tally: table}
