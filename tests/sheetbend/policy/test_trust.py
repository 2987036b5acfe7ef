"""A list or a device gets no more than it was given."""

import pytest

from sheetbend.config.inert import inert_settings
from sheetbend.policy.lists.sources import all_lists
from sheetbend.policy.local import build_local
from tests.support.local import PUBLIC, SOA, Home, configured, data

URL = "https://lists.example/one"
REWRITES = [
    ("blocklists", "10.0.0.9 bank.example"),
    ("blocklists", "address=/bank.example/10.0.0.9"),
    ("blocklists", 'local-data: "bank.example A 10.0.0.9"'),
    ("blocklists", "||bank.example^$dnsrewrite=10.0.0.9,important"),
    ("blocklists", "/^bank/$dnsrewrite=thief.example"),
    ("blocklists", f"||{PUBLIC}^$dnsrewrite=10.0.0.9"),
    ("rpz", f"{SOA}bank.example A 10.0.0.9"),
    ("rpz", f"{SOA}*.example CNAME thief.example."),
    ("rpz", f"{SOA}32.1.0.18.198.rpz-ip A 10.0.0.9"),
]


def downloaded(folder, local, text, files=None):
    """The policy once the URL has given that text."""
    config = configured(folder, local, files)
    (copy,) = (source.path(config.state_dir) for source in all_lists(config.local) if source.place == URL)
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_text(text)
    build_local(config, []).lists.store()
    return Home(folder, local, files)


@pytest.mark.parametrize(("key", "text"), REWRITES)
def test_a_downloaded_list_rewrites_only_while_it_is_trusted(tmp_path, key, text):
    for trusted in (False, True, False):
        home = downloaded(tmp_path, f'{key} = ["{URL}"]\ntrusted_lists = {[URL] * trusted}', text)
        assert bool({"10.0.0.9", "thief.example."} & set(data(home.ask("bank.example")))) == trusted
        assert home.blocks("bank.example") != trusted
        assert ("1 rewrites block instead" in home.local.report()[0]) != trusted


@pytest.mark.parametrize(
    "text",
    ["@@||nas.example^$dnsrewrite", "|nas.example^$dnsrewrite=10.0.0.5,badfilter", "|nas.example^$dnsrewrite=REFUSED"],
)
def test_a_downloaded_list_leaves_the_users_rewrites_alone(tmp_path, text):
    home = downloaded(tmp_path, f'blocklists = ["{URL}", "own"]', text, {"own": "|nas.example^$dnsrewrite=10.0.0.5"})
    assert data(home.ask("nas.example")) == ["10.0.0.5"]


def test_trust_in_a_url_that_is_no_list_is_reported(tmp_path):
    config = configured(tmp_path, f'blocklists = ["{URL}"]\ntrusted_lists = ["{URL}2"]')
    assert inert_settings(config) == ["a URL in local.trusted_lists has no effect, since no list has exactly that URL"]


FILES = {"ads": "ads.example", "games": "games.example"}


def household(folder, group):
    kids = '{name = "kids", networks = ["10.0.0.0/8"], blocklists = ["games"]}'
    local = f'blocklists = ["ads"]\ngroups = [{kids}, {{name = "other"{group and ", "}{group}}}]'
    home = Home(folder, local, FILES, 'listen = ["https://127.0.0.1:8443"]')
    return lambda **client: [name for name in FILES if home.blocks(f"{name}.example", **client)]


@pytest.mark.parametrize(
    ("group", "kid", "anyone"),
    [
        ("", ["ads", "games"], []),
        ("by_path = true", [], []),
        ('networks = ["192.168.9.0/24"]', ["ads", "games"], ["ads"]),
        ('networks = ["192.168.9.0/24"], allowlists = ["ads"]', ["ads", "games"], ["ads"]),
        ('networks = ["192.168.9.0/24"], blocklists = ["games"]', ["ads", "games"], ["ads", "games"]),
        ('networks = ["192.168.9.0/24"], by_path = true', [], []),
    ],
)
def test_a_path_is_no_way_out_of_a_group(tmp_path, group, kid, anyone):
    blocked, path = household(tmp_path, group), "/dns-query/other"
    assert blocked(client="10.0.0.7", path=path) == blocked(group="kids", path=path) == kid
    assert blocked(path=path) == anyone


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        ("", []),
        ("inherit = true", ["ads"]),
        ("safe_search = true", ["ads"]),
        ('allowlists = ["games"]', ["ads"]),
        ('blocklists = ["games"]', ["ads", "games"]),
        ('blocklists = ["games"], inherit = false', ["games"]),
    ],
)
def test_a_group_that_filters_has_the_common_lists_too(tmp_path, group, expected):
    assert household(tmp_path, group)(group="other") == expected


def test_an_unknown_client_in_a_rule_is_reported(tmp_path):
    rules = "||a.example^$client=Phone|kids|10.0.0.0/8|fd00::1\n||b.example^$client=~Laptop|'Old TV'"
    top = '[[clients]]\nname = "phone"\nid = "k7x2m9qd4w"'
    home = Home(tmp_path, 'blocklists = ["b"]\ngroups = [{name = "Kids"}]', {"b": rules}, top)
    assert [line.partition("; ")[0] for line in home.local.report()[1:]] == [
        f"warning: {tmp_path}/b: $client names the unknown client {name!r}" for name in ("laptop", "old tv")
    ]
