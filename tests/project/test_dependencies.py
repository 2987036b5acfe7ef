"""A library that we import is declared, even if another one would bring it along."""

import ast
import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PACKAGES = ("boundary", "transports", "resolver", "sheetbend")


def normalised(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def imports(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]
        elif isinstance(node, ast.Call) and (late := re.fullmatch(r"import_module\('(\w+).*'\)", ast.unparse(node))):
            yield late[1]


def test_every_import_of_the_product_is_declared():
    extras = [each for name, extra in PROJECT["optional-dependencies"].items() if name != "dev" for each in extra]
    declared = set(map(normalised, PROJECT["dependencies"] + extras))
    providers = metadata.packages_distributions()
    used = {name: file for package in PACKAGES for file in (ROOT / package).rglob("*.py") for name in imports(file)}
    foreign = used.keys() - sys.stdlib_module_names - set(PACKAGES)
    assert {"dns", "OpenSSL", "hpack"} <= foreign
    missing = {name: used[name] for name in foreign if declared.isdisjoint(map(normalised, providers.get(name, [])))}
    assert missing == {}


def test_every_dependency_is_capped():
    needed = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["redis"]
    assert [each for each in needed if ",<" not in each] == []
