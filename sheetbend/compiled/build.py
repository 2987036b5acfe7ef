"""`python -m sheetbend.compiled.build`: compiles each module that has a .pxd beside it, and each .pyx."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

from sheetbend import compiled

ROOT = Path(compiled.ROOT)
PACKAGES = ("boundary", "transports", "resolver")
CACHE = ROOT / "build" / "compiled"

CYTHON_OPTIONS = ("-3", "-Xannotation_typing=False,auto_pickle=False,binding=False,boundscheck=True,nonecheck=True")
"""Only a .pxd gives types: Cython would take an annotation to refuse subclasses, such as dnspython's enums."""
C_OPTIONS = ("-O2", "-fno-plt", "-g0", "-Werror=incompatible-pointer-types")
"""The code mostly calls into Python, and -fno-plt spares each call a jump. The warning is an error in newer compilers.
Cython causes it where a `cpdef` method of another module's class is passed on instead of called."""


class BuildError(Exception):
    pass


def sources() -> list[Path]:
    """Returns the modules to compile, the largest first, so that no core waits for that one at the end."""
    found = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py") if _types(path).exists()]
    if sys.platform == "linux":  # the .pyx modules make Linux system calls
        found += [path for package in PACKAGES for path in (ROOT / package).rglob("*.pyx")]
    return sorted(found, key=lambda path: -path.stat().st_size)


def build(folder: Path, options: Sequence[str] = C_OPTIONS) -> None:
    """Fills the folder, compiling only what the cache lacks. `options` are the C compiler's. Raises BuildError."""
    command = [*_compiler(), *options]
    modules = sources()
    inputs = sorted({path.relative_to(ROOT).as_posix() for source in modules for path in _inputs(source)})
    manifest = "".join(f"{compiled.checksum(path)} {path}\n" for path in inputs)
    if (folder / compiled.MANIFEST).exists() and (folder / compiled.MANIFEST).read_text() == manifest:
        return
    CACHE.mkdir(parents=True, exist_ok=True)
    objects = {source: _cached(source, command) for source in modules}
    if missing := {source: built for source, built in objects.items() if not built.exists()}:
        _compile(missing, command)
    shutil.rmtree(folder, ignore_errors=True)  # not overwritten, since a running server has them mapped
    folder.mkdir(parents=True)
    by_name = {_name(source): built for source, built in objects.items()}
    libraries = compiled.libraries(list(by_name))
    for library in set(libraries.values()):
        _run(folder, *command, *(by_name[name] for name in libraries if libraries[name] == library), "-o", library)
    (draft := folder / "draft").write_text(manifest)
    draft.replace(folder / compiled.MANIFEST)  # half a manifest, from a full disk, would mix the two forms


def _compiler() -> list[str]:
    linker = shlex.split(sysconfig.get_config_var("LDSHARED") or "cc -shared")
    program = shlex.split(os.environ.get("CC", "")) or linker[:1]
    headers = Path(sysconfig.get_path("include"))
    if not shutil.which(program[0]):
        raise BuildError(f"there is no C compiler ({program[0]})")
    if not (headers / "Python.h").exists():
        raise BuildError(f"Python's headers are not in {headers} (Debian has them in python3-dev)")
    return [*program, *linker[1:], "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-DNDEBUG", f"-I{headers}"]


def _types(source: Path) -> Path:
    return source.with_suffix(".pxd")


def _name(source: Path) -> str:
    return compiled.module_name(source.relative_to(ROOT).as_posix())


def _inputs(source: Path) -> list[Path]:
    """Returns the source, its .pxd, and each .pxd of ours that those import."""
    found = [path for path in (source, _types(source)) if path.exists()]
    for path in found:
        for module, name in re.findall(r"^from (\S+) cimport (\w+)", path.read_text("utf-8"), re.MULTILINE):
            stem = ROOT / module.replace(".", "/")
            if (other := _types(stem / name if stem.is_dir() else stem)).exists() and other not in found:
                found.append(other)
    return found


def _cached(source: Path, command: list[str]) -> Path:
    texts = [path.read_bytes() for path in _inputs(source)]
    recipe = command, CYTHON_OPTIONS, metadata.version("cython"), sys.version, texts
    return CACHE / f"{_name(source)}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]}.o"


def _compile(wanted: dict[Path, Path], command: list[str]) -> None:
    """Compiles each source to its place in the cache. Cython is slow to start, so one run translates them all."""
    print(f"compiling {len(wanted)} of the hot modules: first to C, and then one by one", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        for package in PACKAGES:  # Cython writes its output beside the sources
            shutil.copytree(ROOT / package, Path(scratch, package), ignore=shutil.ignore_patterns("__pycache__"))
        paths = [source.relative_to(ROOT) for source in wanted]
        _run(scratch, sys.executable, "-m", "cython", *CYTHON_OPTIONS, "-I.", *paths)

        def compile_one(source: Path) -> None:
            copy = Path(scratch, source.relative_to(ROOT))
            _run(scratch, *command, "-c", copy.with_suffix(".c"), "-o", copy.with_suffix(".o"))
            copy.with_suffix(".o").replace(wanted[source])

        for done, _ in enumerate(pool.map(compile_one, wanted), 1):
            print(f"compiled {done} of {len(wanted)}", file=sys.stderr, flush=True)


def _run(folder: str | Path, *command: str | Path) -> None:
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    if done.returncode:
        raise BuildError(f"this failed: {shlex.join(map(str, command))}\n{done.stdout.strip()}")


def try_to_build(folder: Path) -> bool:
    """Builds, and tells whether that worked. A failure is no error, since the plain form has every feature."""
    try:
        build(folder)
    except (BuildError, OSError) as error:
        print(f"sheetbend will run as plain Python, which is slower, since {error}", file=sys.stderr)
        return False
    return True


if __name__ == "__main__":
    try_to_build(Path(compiled.BUILT))
