"""python -m tests.parsers.fuzz [--seconds N] [--jobs N] [TARGET...]: coverage-guided fuzzing, with atheris."""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.parsers.targets import all_targets

CORPUS = Path("build/fuzz")
"""Kept between runs. An input that fails is saved beside it."""
HANG_SECONDS = 20


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.parsers.fuzz")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="default: all")
    parser.add_argument("--seconds", type=int, default=30, help="for each target")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--replay", type=Path, metavar="FILE", help="check one saved input, without atheris")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        return fuzz(args.targets[0], args.seconds)
    targets = all_targets()
    if unknown := set(args.targets) - set(targets):
        parser.error(f"no target {unknown.pop()}; there are {', '.join(targets)}")
    if args.replay:
        return targets[args.targets[0]].check(args.replay.read_bytes())
    with ThreadPoolExecutor(args.jobs) as pool:
        return not all(list(pool.map(lambda name: _in_a_process(name, args.seconds), args.targets or targets)))


def _in_a_process(name, seconds):
    """libFuzzer ends its process, so each target has one."""
    command = [sys.executable, "-m", __spec__.name, "--here", f"--seconds={seconds}", name]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    if not run.returncode:
        print(f"{name}: no fault in {re.findall(r'Done ([0-9]+) runs', run.stdout)[-1]} inputs", flush=True)
        return True
    report = [line for line in run.stdout.splitlines() if not line.startswith(("#", "INFO", "WARNING", '"'))]
    print(f"{name}: FAILED", *report[-40:], sep="\n  ", flush=True)
    for saved in re.findall(r"written to (\S+)", run.stdout):
        print(f"Replay with:\n.venv/bin/python -m {__spec__.name} {name} --replay {saved}", flush=True)
    return False


def fuzz(name, seconds):
    import atheris

    with atheris.instrument_imports(include=["boundary", "transports", "resolver"]):
        check, samples = all_targets()[name]
    corpus = CORPUS / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(samples):
        (corpus / f"sample-{number}").write_bytes(sample)
    options = [f"-max_total_time={seconds}", f"-timeout={HANG_SECONDS}", f"-artifact_prefix={corpus}-"]
    atheris.Setup([sys.argv[0], *options, str(corpus)], check)
    atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(main())
