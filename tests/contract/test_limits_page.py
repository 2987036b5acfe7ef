"""docs/limits.md agrees with the settings and with the counters."""

import re
from functools import reduce
from pathlib import Path

from boundary.states import Ending
from resolver.settings import WorkLimits
from sheetbend.config.schema import Config

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "limits.md").read_text()
ROWS = {key: (default, text) for key, default, text in re.findall(r"^\| `([\w.]+)` \| ([^|]+) \| (.+) \|$", PAGE, re.M)}
UNITS = {"": 1, "s": 1, "KiB": 2**10, "MiB": 2**20}


def test_every_limit_and_deadline_has_a_row():
    config = Config()
    tables = {"limits": type(config.limits), "session": type(config.session), "recursion": WorkLimits}
    keys = {f"{name}.{key}" for name, table in tables.items() for key in table.model_fields}
    assert keys - ROWS.keys() == {"limits.exempt"}


def test_each_row_has_its_settings_default():
    for key in ROWS:
        number, _, unit = ROWS[key][0].partition(" ")
        assert float(number.replace(",", "")) * UNITS[unit] == reduce(getattr, key.split("."), Config()), key


def test_the_counters_are_those_in_the_source():
    source = "".join(
        path.read_text()
        for package in ("boundary", "transports", "resolver", "sheetbend")
        for path in (ROOT / package).rglob("*.py")
    )
    counted = set(re.findall(r'(?:(?:limits|acted)\[|_evict\(|\.spend\()"(\w+)"', source))
    documented = set(re.findall(r"[`.](\w+)`", PAGE))
    assert len(counted) > 20
    assert counted <= documented
    for key, (_, text) in ROWS.items():
        counters = re.findall(r"`(\w+)`", text) or [key.rpartition(".")[2]]
        assert all(f'"{name}"' in source or name in set(Ending) for name in counters), key
