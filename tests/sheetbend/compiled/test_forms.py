"""Which form runs: the compiled modules, but only if they were made from the sources that are here now."""

import ast
import errno
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sheetbend import compiled
from sheetbend.compiled import build
from tests.parsers.forms import compare
from tests.support.programs import PATIENCE
from tests.support.server import SHEETBEND


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """One source, and a build of it."""
    monkeypatch.setattr(compiled, "ROOT", str(tmp_path))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    for name in ("hot.py", "hot.pxd"):
        (tmp_path / name).write_text("")
    (tmp_path / compiled.MANIFEST).write_text("".join(f"{compiled.checksum(n)} {n}\n" for n in ("hot.py", "hot.pxd")))
    return tmp_path


def test_a_current_build_is_imported(checkout):
    assert compiled.use(str(checkout)) == "compiled"
    assert sys.meta_path[0].find_spec("hot").origin == str(checkout / f"modules1{compiled.SUFFIX}")


def test_modules_share_a_library_unless_their_entry_points_have_the_same_name():
    found = compiled.libraries(["wire.queries", "core", "recursion.queries", "wire.names"])
    assert found["core"] == found["wire.names"] == found["recursion.queries"] != found["wire.queries"]


@pytest.mark.parametrize("name", ["hot.py", "hot.pxd"])
def test_a_stale_build_never_hides_a_changed_source(checkout, name):
    finders = list(sys.meta_path)
    (checkout / name).write_text("# changed")
    assert compiled.use(str(checkout)) == f"plain Python: {name} has changed since it was compiled"
    assert sys.meta_path == finders


def test_without_a_compiler_the_plain_form_stays(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    assert not build.try_to_build(tmp_path / "built")
    assert "there is no C compiler" in capsys.readouterr().err
    assert compiled.use(str(tmp_path / "built")) == "plain Python"


def test_a_disk_that_fills_during_a_build_leaves_the_plain_form(tmp_path, monkeypatch):
    def write_half(path, text):
        path.write_bytes(text[: len(text) // 2].encode())
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(build, "_compiler", list)
    monkeypatch.setattr(build, "_cached", lambda source, _: source)
    monkeypatch.setattr(build, "_run", lambda *_: None)
    monkeypatch.setattr(Path, "write_text", write_half)
    assert not build.try_to_build(tmp_path / "built")
    assert compiled.use(str(tmp_path / "built")) == "plain Python"


@pytest.mark.parametrize(("variables", "form"), [({}, compiled.FORM), ({"SHEETBEND_PLAIN": "1"}, "plain Python")])
def test_the_version_names_the_form(variables, form):
    shown = subprocess.check_output([*SHEETBEND, "--version"], env=os.environ | variables, timeout=PATIENCE, text=True)
    assert " ".join(shown.split()).endswith(f" ({form})")


@pytest.mark.parametrize(
    "source", [path for path in build.sources() if path.suffix == ".py"], ids=lambda path: path.name
)
def test_a_pxd_declares_each_attribute_that_its_source_assigns(source):
    """Cython does not check this. The assignment would fail at run time, and only in the compiled form."""
    declared = dict(re.findall(r"^cdef class (\w+):\n((?: .*\n|\n)*)", source.with_suffix(".pxd").read_text(), re.M))
    for node in ast.parse(source.read_text()).body:
        if isinstance(node, ast.ClassDef) and "__dict__" not in declared.get(node.name, "__dict__"):
            stored = [
                each for each in ast.walk(node) if isinstance(each, ast.Attribute) and type(each.ctx) is ast.Store
            ]
            assigned = {each.attr for each in stored if ast.unparse(each.value) == "self"}
            assert assigned <= set(re.findall(r"\w+", declared[node.name]))


def test_no_compiled_coroutine_or_generator_keeps_a_function_of_its_own():
    """The two would make a cycle that the collector cannot break, so each call would leak all its locals."""
    functions, found = (ast.FunctionDef, ast.AsyncFunctionDef), []
    for source in [path for path in build.sources() if path.suffix == ".py"]:
        for outer in [node for node in ast.walk(ast.parse(source.read_text())) if isinstance(node, functions)]:
            inside = [each for each in ast.walk(outer) if each is not outer]
            yields = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in inside)
            for node in inside if yields or isinstance(outer, ast.AsyncFunctionDef) else ():
                is_kept_lambda = isinstance(node, ast.Assign | ast.NamedExpr) and isinstance(node.value, ast.Lambda)
                if isinstance(node, functions) or (is_kept_lambda):
                    found.append(f"{source.name}: {outer.name}")
    assert found == []


def test_a_pxd_has_the_fields_of_a_dataclass_in_their_order():
    """Cython takes the order of the constructor's arguments from the .pxd."""
    checked = 0
    for source in [path for path in build.sources() if path.suffix == ".py"]:
        types = source.with_suffix(".pxd").read_text()
        declared = dict(re.findall(r"^cdef class (\w+):\n((?: .*\n)*)", types, re.M))
        for node in ast.parse(source.read_text()).body:
            if isinstance(node, ast.ClassDef) and node.name in declared and "@dataclass" in ast.unparse(node):
                lines = re.findall(r"cdef (?:public|readonly) \w+(?:\[.*\])? (.*)", declared[node.name])
                fields = [each.target.id for each in node.body if isinstance(each, ast.AnnAssign)]
                assert ", ".join(lines).split(", ") == fields
                checked += 1
    assert checked > 10


@pytest.mark.skipif(compiled.FORM != compiled.COMPILED, reason="nothing is compiled")
def test_both_forms_make_the_same_of_damaged_input():
    count, different = compare(compiled.BUILT, 1000)
    assert (count > 2000, different) == (True, [])
