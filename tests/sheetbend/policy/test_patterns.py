import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sheetbend.policy import patterns
from sheetbend.policy.patterns import Patterns, size_of
from tests.support.local import Home

ITEMS = ["a", "b", "abc", "Ab", r"\.", "-", ".", r"\d", r"\w", r"\W", "[ab]", "[^a.]", r"[\d&]", "(a|bc)", "(?:abc)"]
pieces = st.builds(str.__add__, st.sampled_from(ITEMS), st.sampled_from(["", "", "", "?", "*", "+", "{2}", "{0,2}"]))
sources = st.lists(pieces | st.sampled_from(["^", "$", "|", r"\b", r"\x41"]), min_size=1, max_size=5).map("".join)
names = st.lists(st.sampled_from(["a", "b", "c", "abc", "ab", ".", "-", "1", "\xe9"]), min_size=1, max_size=8).map(
    "".join
)


@settings(max_examples=300)
@given(st.lists(sources, max_size=4), st.lists(names, min_size=4, max_size=4))
def test_the_index_finds_what_pythons_own_engine_does(listed, asked):
    assert all(map(size_of, listed))
    index = Patterns(listed)
    for name in asked:
        expected = [at for at, source in enumerate(listed) if re.search(source, name, re.ASCII | re.IGNORECASE)]
        assert sorted(index.of_names(name)) == expected


@pytest.mark.parametrize(
    "source",
    ["(a{50}){50}", "a{2,9999}", "a{999}{9}", "(?x)a b", r"\pL", r"[\p{Greek}]", "(?=a)", r"(a)\1", "a)(b", "(a", "*a"],
)
def test_a_pattern_that_is_too_large_or_not_linear_is_refused(source):
    assert size_of(source) is None


def test_the_patterns_of_all_lists_share_one_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(patterns, "LARGEST_TOTAL", 1000)
    home = Home(tmp_path, 'blocklists = ["a", "b"]', {"a": "/a{600}/", "b": "/b{600}/\n/^ads/"})
    assert home.local.report()[1].endswith("1 loaded, 1 skipped (1 unsupported, first on line 1)")
    assert home.blocks("ads.example")


@pytest.mark.parametrize("form", ["[ab]*a[ab]{%d}[cd]", "aaa[ab]*a[ab]{%d}[cd]"], ids=["bundled", "filed"])
def test_slow_patterns_are_given_up_and_quick_ones_never(form, monkeypatch, caplog):
    index, tried = Patterns([form % (size % 200 + 20) for size in range(400)] + ["[ab]$"]), itertools.count()
    name = "a" * 250
    monkeypatch.setattr(patterns.time, "thread_time", lambda: 1 + next(tried) / 1000)
    assert index.of_names(name) == [] and next(tried) < 6 and "take too long" in caplog.text
    monkeypatch.setattr(patterns.time, "thread_time", lambda: 1)
    assert index.of_names(name) == [400]
