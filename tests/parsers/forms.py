"""python -m tests.parsers.forms [--inputs N] [--seed N]: fuzzes the compiled form against the plain one.

It compiles the modules with AddressSanitizer. Two processes then draw the same inputs, and must get the same results.
"""

import argparse
import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

from sheetbend import compiled
from sheetbend.compiled import build

SANITIZED = Path("build/sanitized")
EDGES = [b"", b"\0", b"\1", b"\x3f", b"\x40", b"\x80", b"\xc0", b"\xc0\x0c", b"\xff", b"\xff" * 4, b"\x7f\xff\xff\xff"]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.parsers.forms")
    parser.add_argument("--inputs", type=int, default=20_000, help="for each target")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--here", metavar="FOLDER", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here is not None:
        return print_results(args.here, args.inputs, args.seed)
    build.build(SANITIZED, ("-O0", "-g1", "-fsanitize=address"))
    runtime = subprocess.check_output([os.environ.get("CC", "cc"), "-print-file-name=libasan.so"], text=True).strip()
    # Python's own allocator would hide the end of each object, and Python frees little at its exit.
    variables = {"LD_PRELOAD": runtime, "PYTHONMALLOC": "malloc", "ASAN_OPTIONS": "detect_leaks=0"}
    count, different = compare(SANITIZED, args.inputs, args.seed, variables)
    print(*different[:10], f"{len(different)} of {count} results differ", sep="\n")
    return bool(different)


def compare(folder, inputs, seed=0, variables=None):
    """The number of results, and the target and input of each that differs."""

    def results(folder, variables):
        command = [sys.executable, "-m", __spec__.name, f"--here={folder}", f"--inputs={inputs}", f"--seed={seed}"]
        environment = os.environ | {"SHEETBEND_PLAIN": "1", "PYTHONHASHSEED": "0"} | variables
        return subprocess.check_output(command, env=environment, text=True).splitlines()

    with ThreadPoolExecutor() as pool:
        plain, fast = pool.map(results, ("", folder), ({}, variables or {}))
    return len(plain), [ours for ours, theirs in zip(plain, fast, strict=True) if ours != theirs]


def print_results(folder, inputs, seed):
    assert not folder or compiled.use(folder) == compiled.COMPILED
    from tests.parsers.form_targets import TARGETS

    for name, (result_of, samples, share) in TARGETS.items():
        draw = Random(f"{seed} {name}")
        for _ in range(max(1, int(inputs * share))):
            data = damaged(draw, draw.choice(samples))
            print(name, data[:300].hex(), hashlib.sha256(repr(result_of(data)).encode()).hexdigest()[:16])


def damaged(draw, data):
    for _ in range(draw.randint(0, 3)):
        at = draw.randint(0, len(data))
        insert = draw.choice([draw.choice(EDGES), draw.randbytes(draw.randint(1, 4)), data[at:][: draw.randrange(40)]])
        data = data[:at] + insert + data[at + draw.choice([len(insert)] * 5 + [0, 1, len(data)]) :]
    return data * draw.choice([1] * 50 + [2, 300])


if __name__ == "__main__":
    sys.exit(main())
