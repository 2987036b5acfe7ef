"""CONTRIBUTING.md cites only what exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "CONTRIBUTING.md").read_text()


def cited(text):
    """The paths and the Python names in backticks."""
    words = re.findall(r"`([\w./]+)`", text)
    paths = [word for word in words if "/" in word or word.endswith((".toml", ".py", ".md"))]
    return paths, [word for word in words if word not in paths]


def has(source, name):
    """For `Class.member`, the member must be in that class."""
    owner, _, member = name.rpartition(".")
    if not owner:
        return bool(re.search(rf"\b{member}\b", source))
    bodies = re.findall(rf"^class {owner}\b.*?(?=^\S|\Z)", source, re.M | re.S)
    return any(re.search(rf"(def |self\.){member}\b", body) for body in bodies)


def test_its_files_exist():
    paths = cited(PAGE)[0] + re.findall(r"\]\(([\w./]+)", PAGE)
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("section", PAGE.split("\n## ")[1:], ids=lambda section: section.partition("\n")[0])
def test_its_names_are_in_the_files_that_it_gives(section):
    """Those of a table's row are in the row's file. Others are in a file of their section."""
    for text in (section, *re.findall(r"^\|.*", section, re.M)):
        paths, names = cited(text)
        source = "".join((ROOT / path).read_text() for path in paths if (ROOT / path).is_file())
        if text is not section:
            names = cited(text.rsplit("|", 2)[0])[1]  # the last column is prose
        assert [name for name in names if paths and not has(source, name)] == [], paths
