from collections import Counter

import pytest

from sheetbend.base.errors import ConfigError
from sheetbend.config.load import load
from sheetbend.node.wiring.resolution import build_resolver
from sheetbend.node.wiring.root_files import read_anchors, read_hints
from sheetbend.node.wiring.specs import read_specs

DS = f"DS 1 13 2 {'ab' * 32}"
ANCHORS = '[dnssec]\ntrust_anchors = "file"'
HINTS = '[recursion]\nroot_hints = "file"'
STUB = '[[stub]]\nzone = "corp.example"\nservers = ["192.0.2.1", "[2001:db8::1]:5300"]\n'


@pytest.fixture
def configured(tmp_path):
    def configured(tables, file=""):
        (tmp_path / "file").write_text(file)
        (tmp_path / "config").write_text(f'state_dir = "state"\n{tables}')
        return load(tmp_path / "config")

    return configured


def test_building_needs_no_loop_and_writes_nothing(configured, tmp_path):
    assert build_resolver(configured(STUB), {}, Counter()).cache_bytes == 0
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(
    ("read", "clean", "saved"),
    [
        (read_anchors, f"corp. 60 IN {DS}\n", f"\ufeff; ours\r\n\r\nCORP in {DS.lower()} ; note"),
        (read_hints, ". 60 NS a.\na. 60 A 192.0.2.1\n", "\ufeff$TTL 1d\r\n. NS A\r\n\r\na IN A 192.0.2.1"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, read, clean, saved):
    (tmp_path / "clean").write_text(clean)
    (tmp_path / "saved").write_bytes(saved.encode())
    assert read(tmp_path / "saved") == read(tmp_path / "clean")


@pytest.mark.parametrize(
    ("tables", "file", "message"),
    [
        (ANCHORS, f". {DS}\n\n. DS 1 13\n. {DS}\n", "file: line 3: "),
        (ANCHORS, f". {DS}\n. DS 1 13 2 xyz\n", "file: line 2: "),
        (ANCHORS, "$INCLUDE other\n", "file: line 1: "),
        (ANCHORS, "; nothing\n", "no DS or DNSKEY"),
        (ANCHORS, ". NS a.\n", "a trust anchor is a DS or DNSKEY"),
        (HINTS, ". NS a.\na. A 192.0.2\n", "file: line 2: "),
        (HINTS, ". NS a.\nb. A 192.0.2.1\n", "no root server"),
        (HINTS + "\nipv4 = false", ". NS a.\na. A 192.0.2.1\n", "recursion.ipv4 is off"),
        (HINTS.replace("file", "absent"), "", "absent: No such file"),
        ("[recursion]\nipv4 = false\nipv6 = false", "", "both off"),
        (STUB + STUB, "", "corp.example."),
        (STUB.replace("192.0.2.1", "ns.corp"), "", "must be an IP address"),
    ],
)
def test_a_mistake_gives_its_place_and_cause(configured, tables, file, message):
    with pytest.raises(ConfigError, match=message):
        build_resolver(configured(tables, file), {}, Counter())


def test_the_fingerprint_changes_exactly_with_trust(configured):
    groups = [
        [("",), ("[recursion]\nprime = false",)],
        [(STUB,)],
        [("[dnssec]\nvalidate = false",), ('[dnssec]\nvalidate = false\nnegative_anchors = ["a"]',)],
        [(STUB + "dnssec = false",)],
        [('[dnssec]\nnegative_anchors = ["a", "b"]',), ('[dnssec]\nnegative_anchors = ["B.", "a"]',)],
        [(ANCHORS, f". {DS}"), (ANCHORS, f"; a note\n. 60 IN {DS}\n")],
        [(ANCHORS, f"corp. {DS}")],
    ]
    prints = [{read_specs(configured(*each), []).provenance.fingerprint for each in group} for group in groups]
    assert [len(each) for each in prints] == [1] * len(groups)
    assert len(set.union(*prints)) == len(groups)
